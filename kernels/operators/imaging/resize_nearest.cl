// Resize by the nearest pixel. A work-item copies up to PICKED pixels of one row, CHANNELS elements at a time.

kernel void pick(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Taps down = TAPS(false), across = TAPS(true);
    const INDEX width = row.x.size, height = row.y.size, channels = row.channels, runs = (width - 1) / PICKED + 1;
    const INDEX line = (INDEX)ITEM / runs, start = (INDEX)ITEM % runs * PICKED, y = line % height;
    global const T *from = JOB_DATA(image) + (line / height * row.y.length + FIRST(down, y)) * row.x.length * channels;
    global T *to = JOB_DATA(resized) + line * width * channels;
    const bool has_row = COUNT(down, y);

    for (INDEX x = start; x < MIN(start + PICKED, width); x++) {
        global const T *pixel = from + FIRST(across, x) * channels;
        const T mask = has_row & COUNT(across, x) ? ~(T)0 : 0;
        for (INDEX first = 0; first < channels; first += CHANNELS)
#pragma unroll
            for (int c = 0; c < CHANNELS; c++) to[x * channels + first + c] = pixel[first + c] & mask;
    }
}
