// Copies images to padded NHWC: LANES channels of PIXELS pixels for each work-item.
// `sampling` is the padding, then the stride, each as (y, x).

kernel void channels_last(WINDOW, TENSOR(const float, source), TENSOR(float, result), const long8 source_images,
                          const long8 result_images, const int4 sampling) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Images in = images_of(source_images), out = images_of(result_images);
    const int left = in.channels - cell.x;
    global const float *from = DATA(source, cell.job) + cell.x * in.channel_stride;
    global float *to = DATA(result, cell.job) + cell.y * out.channels + cell.x;

    const long row = cell.y / out.width;
    long image = row / out.height;
    int y = row - image * out.height, x = cell.y - row * out.width;
#pragma unroll 1
    for (int i = 0; i < PIXELS && image < in.batches; i++, to += out.channels) {
        const int2 at = (int2)(y, x) * sampling.s23 - sampling.s01;
        Channels value = 0;
        if (is_inside(in, at.s0, at.s1))
            value = load_channels(from + offset_of(in, image, 0, at.s0, at.s1), in.channel_stride, left);
        store_channels(to, 1, left, value);
        if (++x == out.width) x = 0, y++;
        if (y == out.height) y = 0, image++;
    }
}
