// Pools LANES channels of one window of NHWC images.
// `sliding` is the size, the stride and the padding, each as (y, x), then whether padding counts.

#ifdef AVERAGE
#define NOTHING 0.f
INLINE Channels combine(Channels one, Channels other) { return one + other; }
#else
#define NOTHING (-INFINITY)
// NaN wins, as in NumPy.
INLINE Channels combine(Channels one, Channels other) { return other != other ? other : MAX(one, other); }
#endif

kernel void pool(WINDOW, TENSOR(const float, source), TENSOR(float, result), const long8 source_images,
                 const long8 result_images, const int8 sliding) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Images in = images_of(source_images), out = images_of(result_images);
    const long vectors = (in.channels + LANES - 1) / LANES;
    const long pixel = LANES == 1 ? cell.x : cell.x / vectors, channel = (cell.x - pixel * vectors) * LANES;
    const long row = pixel / out.width, image = row / out.height, left = in.channels - channel;
    const int top = (row - image * out.height) * sliding.s2 - sliding.s4;
    const int first = (pixel - row * out.width) * sliding.s3 - sliding.s5;
    const int2 start = (int2)(MAX(top, 0), MAX(first, 0));
    const int2 end = (int2)(MIN(top + sliding.s0, in.height), MIN(first + sliding.s1, in.width));
    global const float *from = DATA(source, cell.job) + offset_of(in, image, channel, 0, 0);

    // Row by row, which keeps the rounding of a large sum small.
    Channels pooled = NOTHING;
#pragma unroll 1
    for (int y = start.s0; y < end.s0; y++) {
        Channels line = NOTHING;
#pragma unroll 1
        for (int x = start.s1; x < end.s1; x++)
            line = combine(line, load_channels(from + offset_of(in, 0, 0, y, x), 1, left));
        pooled = combine(pooled, line);
    }
#ifdef AVERAGE
    const int2 counted = sliding.s6 ? sliding.s01 : end - start;
    pooled /= (float)counted.s0 * counted.s1;
#endif
    store_channels(DATA(result, cell.job) + pixel * out.channels + channel, 1, left, pooled);
}
