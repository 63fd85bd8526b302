// Maximum or average pooling. A work-item takes LANES channels at one position of the sliding window.
// `sliding` is the size, the stride and the padding, each as (y, x), then whether padding counts.

#ifdef AVERAGE
#define NOTHING 0.f
INLINE Channels combine(Channels one, Channels other) { return one + other; }

// Kahan's summation: `excess` is how much too large rounding has made the total, and 0 once that is not finite.
INLINE Channels combine_run(Channels total, Channels run, Channels *excess) {
    const Channels added = run - *excess, sum = total + added, error = sum - total - added;
    *excess = error - error == 0 ? error : (Channels)0;
    return sum;
}
#else
#define NOTHING (-INFINITY)
// NaN wins, as in NumPy.
INLINE Channels combine(Channels one, Channels other) { return other != other ? other : MAX(one, other); }
INLINE Channels combine_run(Channels total, Channels run, Channels *excess) { return combine(total, run); }
#endif

#define RUN 64

// Splits the innermost axis off a flat index.
INLINE int take_axis(long *index, int size) {
    const long outer = *index / size, inner = *index - outer * size;
    *index = outer;
    return inner;
}

kernel void pool(WINDOW, TENSOR(const float, source), TENSOR(float, result), const long8 source_images,
                 const long8 result_images, const int8 sliding) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Images in = images_of(source_images), out = images_of(result_images);
    const int vectors = (in.channels + LANES - 1) / LANES;
    long image = cell.x;
    int channel = CHANNELS_LAST ? take_axis(&image, vectors) * LANES : 0;
    const int column = take_axis(&image, out.width), row = take_axis(&image, out.height);
    if (!CHANNELS_LAST) channel = take_axis(&image, vectors) * LANES;

    const int left = in.channels - channel;
    const int top = row * sliding.s2 - sliding.s4, first = column * sliding.s3 - sliding.s5;
    const int2 start = (int2)(MAX(top, 0), MAX(first, 0));
    const int2 end = (int2)(MIN(top + sliding.s0, in.height), MIN(first + sliding.s1, in.width));
    global const float *from = DATA(source, cell.job) + offset_of(in, image, channel, 0, 0);

    // Summed in short runs, since a large float total would round away elements that are added one by one.
    Channels pooled = NOTHING, excess = 0;
#pragma unroll 1
    for (int y = start.s0; y < end.s0; y++) {
#pragma unroll 1
        for (int x = start.s1; x < end.s1;) {
            Channels run = NOTHING;
#pragma unroll 1
            for (const int stop = MIN(x + RUN, end.s1); x < stop; x++)
                run = combine(run, load_channels(from + offset_of(in, 0, 0, y, x), in.channel_stride, left));
            pooled = combine_run(pooled, run, &excess);
        }
    }
#ifdef AVERAGE
    const int2 counted = sliding.s6 ? sliding.s01 : end - start;
    pooled /= (float)counted.s0 * counted.s1;
#endif
    global float *to = DATA(result, cell.job) + offset_of(out, image, channel, row, column);
    store_channels(to, out.channel_stride, left, pooled);
}
