// A convolution in which each channel has one filter of its own, on NHWC. A work-item makes LANES channels of PIXELS
// neighbours in a row, for each of its step's channels. `sliding` is the filter's size, the stride, the dilation and the
// padding before, each as (y, x).

#define PIXELS 4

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
    const bool is_clear = first >= 0 && first + (PIXELS - 1) * sliding.s3 + (sliding.s1 - 1) * sliding.s5 < in.width;

    for (int channel = ((uint)cell.x - place * across) * LANES; channel < in.channels; channel += across * LANES) {
        const int left = in.channels - channel;
        const long start = offset_of(out, cell.z, 0, row, column) + channel;
        const Channels added = load_channels(DATA(bias, cell.job) + channel, 1, left);
        Channels sums[PIXELS];
#pragma unroll
        for (int i = 0; i < PIXELS; i++) sums[i] = added;

        for (int y = 0; y < sliding.s0; y++) {
            const int own_row = top + y * sliding.s4;
            if ((uint)own_row >= (uint)in.height) continue;
            global const float *line = DATA(source, cell.job) + offset_of(in, cell.z, 0, own_row, 0) + channel;
            global const float *taps = DATA(weights, cell.job) + (long)y * sliding.s1 * in.channels + channel;
            for (int x = 0; x < sliding.s1; x++, taps += in.channels) {
                const long own = first + x * sliding.s5;
                if (is_clear && left >= LANES) {
                    const Channels tap = LOAD(float, LANES, taps);
#pragma unroll
                    for (int i = 0; i < PIXELS; i++)
                        sums[i] = tap * LOAD(float, LANES, line + (own + i * sliding.s3) * in.channels) + sums[i];
                    continue;
                }
                const Channels tap = load_channels(taps, 1, left);
#pragma unroll
                for (int i = 0; i < PIXELS; i++)
                    if ((ulong)(own + i * sliding.s3) < (ulong)in.width)
                        sums[i] = tap * load_channels(line + (own + i * sliding.s3) * in.channels, 1, left) + sums[i];
            }
        }
#pragma unroll
        for (int i = 0; i < PIXELS; i++) {
            if (column + i >= out.width) break;
            const long at = start + (long)i * in.channels;
            const Channels sum = sums[i] + load_residual(DATA(residual, cell.job) + at, 1, left, epilogue);
            store_channels(DATA(result, cell.job) + at, 1, left, finished(sum, epilogue));
        }
    }
}
