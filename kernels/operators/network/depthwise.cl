// A convolution in which each channel has one filter of its own, on NHWC. A work-item makes LANES channels of PIXELS
// neighbours in a row, for each of its step's channels. `sliding` is the filter's size, the stride, the dilation and the
// padding before, each as (y, x).

#define PIXELS 4

// Neighbours share their loads. `stride` is a constant.
INLINE void add_three_by_three(const Images in, global const float *image, global const float *taps, int top, int first,
                               const int stride, Channels *sums) {
#pragma unroll
    for (int y = 0; y < 3; y++) {
        if ((uint)(top + y) >= (uint)in.height) continue;
        global const float *line = image + offset_of(in, 0, 0, top + y, first);
        Channels own[3];
#pragma unroll
        for (int x = 0; x < 3; x++) own[x] = LOAD(float, LANES, taps + (3L * y + x) * in.channels);
#pragma unroll
        for (int at = 0; at < 2 * PIXELS + 1; at++) {
            if (at >= (PIXELS - 1) * stride + 3 || (uint)(first + at) >= (uint)in.width) continue;
            const Channels element = LOAD(float, LANES, line + (long)at * in.channels);
#pragma unroll
            for (int i = 0; i < PIXELS; i++)
                if ((uint)(at - i * stride) < 3) sums[i] = own[at - i * stride] * element + sums[i];
        }
    }
}

INLINE void add_any(const Images in, global const float *image, global const float *taps, int top, int first,
                    const int8 sliding, int left, Channels *sums) {
    for (int y = 0; y < sliding.s0; y++) {
        if ((uint)(top + y * sliding.s4) >= (uint)in.height) continue;
        global const float *line = image + offset_of(in, 0, 0, top + y * sliding.s4, 0);
        for (int x = 0; x < sliding.s1; x++) {
            const Channels tap = load_channels(taps + ((long)y * sliding.s1 + x) * in.channels, 1, left);
#pragma unroll
            for (int i = 0; i < PIXELS; i++) {
                const long at = first + x * sliding.s5 + i * sliding.s3;
                if (at >= 0 && at < in.width) sums[i] = tap * load_channels(line + at * in.channels, 1, left) + sums[i];
            }
        }
    }
}

kernel void depthwise(WINDOW, TENSOR(const float, source), TENSOR(const float, weights), TENSOR(const float, bias),
                      TENSOR(const float, residual), TENSOR(float, result), const long8 source_images,
                      const long8 result_images, const int8 sliding, const uint across, EPILOGUE) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Images in = images_of(source_images), out = images_of(result_images);
    // `across` work-items share the channels of some pixels, and neighbours take neighbouring channels.
    const uint place = (uint)cell.x / across, places = (out.width + PIXELS - 1) / PIXELS, row = place / places;
    const int column = (place - row * places) * PIXELS;
    const int top = row * sliding.s2 - sliding.s6, first = column * sliding.s3 - sliding.s7;
    const bool is_usual = sliding.s0 == 3 && sliding.s1 == 3 && sliding.s4 == 1 && sliding.s5 == 1;

    for (int channel = ((uint)cell.x - place * across) * LANES; channel < in.channels; channel += across * LANES) {
        const int left = in.channels - channel;
        const long start = offset_of(out, cell.z, 0, row, column) + channel;
        const Channels added = load_channels(DATA(bias, cell.job) + channel, 1, left);
        Channels sums[PIXELS];
#pragma unroll
        for (int i = 0; i < PIXELS; i++) sums[i] = added;

        global const float *image = DATA(source, cell.job) + cell.z * in.image_stride + channel;
        global const float *taps = DATA(weights, cell.job) + channel;
        if (is_usual && left >= LANES && sliding.s3 == 1) add_three_by_three(in, image, taps, top, first, 1, sums);
        else if (is_usual && left >= LANES && sliding.s3 == 2) add_three_by_three(in, image, taps, top, first, 2, sums);
        else add_any(in, image, taps, top, first, sliding, left, sums);
#pragma unroll
        for (int i = 0; i < PIXELS; i++) {
            if (column + i >= out.width) break;
            const long at = start + (long)i * in.channels;
            const Channels sum = sums[i] + load_residual(DATA(residual, cell.job) + at, 1, left, epilogue);
            store_channels(DATA(result, cell.job) + at, 1, left, finished(sum, epilogue));
        }
    }
}
