// Copies LANES channels of one pixel. `sampling` is the padding, then the stride, each as (y, x).

kernel void channels_last(WINDOW, TENSOR(const float, source), TENSOR(float, result), const long8 source_images,
                          const long8 result_images, const int4 sampling) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Images in = images_of(source_images), out = images_of(result_images);
    const long row = cell.y / out.width, image = row / out.height, left = in.channels - cell.x;
    const int y = (row - image * out.height) * sampling.s2 - sampling.s0;
    const int x = (cell.y - row * out.width) * sampling.s3 - sampling.s1;

    Channels value = 0;
    if (is_inside(in, y, x))
        value = load_channels(DATA(source, cell.job) + offset_of(in, image, cell.x, y, x), in.channel_stride, left);
    store_channels(DATA(result, cell.job) + cell.y * out.channels + cell.x, 1, left, value);
}
