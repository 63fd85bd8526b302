// Winograd's input, filter and output transforms. A work-item takes LANES channels of one tile or filter, and applies
// the matrix first down the columns and then along the rows. The elements of a transformed tile are its points.

// GPUs keep an array in registers only if its loops are unrolled. CPUs gain little but compile time.
#ifdef TARGET_CPU
#define EACH_LINE _Pragma("unroll 1")
#else
#define EACH_LINE _Pragma("unroll")
#endif

// `tiling` is the tiles in a row and in an image, then the padding as (y, x).
#define TILING const long4 tiling

// A tile's image and first element, and where its first point lies in (batches, α², tiles, channels).
typedef struct {
    long image, offset, point_stride;
    int y, x;
} Tile;

INLINE Tile find_tile(TILING, long index, int channels) {
    const long image = index / tiling.s1, within = index - image * tiling.s1, row = within / tiling.s0;
    const long point_stride = tiling.s1 * channels;
    const Tile tile = {image, image * ALPHA * ALPHA * point_stride + within * channels, point_stride, row * TILE,
                       (within - row * tiling.s0) * TILE};
    return tile;
}

kernel void transform_input(WINDOW, TENSOR(const float, source), TENSOR(float, points), const long8 source_images,
                            TILING) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Images in = images_of(source_images);
    const Tile tile = find_tile(tiling, cell.y, in.channels);
    const long left = in.channels - cell.x;
    const int top = tile.y - tiling.s2, first = tile.x - tiling.s3;
    global const float *from = DATA(source, cell.job) + offset_of(in, tile.image, cell.x, top, first);
    global float *to = DATA(points, cell.job) + tile.offset + cell.x;

    Channels line[ALPHA], halfway[ALPHA * ALPHA];
    EACH_LINE for (int x = 0; x < ALPHA; x++) {
        EACH_LINE for (int y = 0; y < ALPHA; y++) {
            line[y] = 0;
            if (is_inside(in, top + y, first + x))
                line[y] = load_channels(from + offset_of(in, 0, 0, y, x), in.channel_stride, left);
        }
        apply_bt(line, halfway + x, ALPHA);
    }
    EACH_LINE for (int y = 0; y < ALPHA; y++) {
        apply_bt(halfway + y * ALPHA, line, 1);
        EACH_LINE for (int x = 0; x < ALPHA; x++)
            store_channels(to + (y * ALPHA + x) * tile.point_stride, 1, left, line[x]);
    }
}

kernel void transform_filter(WINDOW, TENSOR(const float, weights), TENSOR(float, points)) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const long point_stride = STRIDES(points).s1, out_channels = STRIDES(points).s2, left = out_channels - cell.x;
    const long filter_stride = STRIDES(weights).s0;
    global const float *from = DATA(weights, cell.job) + cell.x * filter_stride + cell.y * KERNEL * KERNEL;
    global float *to = DATA(points, cell.job) + cell.y * out_channels + cell.x;

    Channels line[ALPHA], halfway[ALPHA * KERNEL];
    EACH_LINE for (int x = 0; x < KERNEL; x++) {
        EACH_LINE for (int y = 0; y < KERNEL; y++) line[y] = load_channels(from + y * KERNEL + x, filter_stride, left);
        apply_g(line, halfway + x, KERNEL);
    }
    EACH_LINE for (int y = 0; y < ALPHA; y++) {
        apply_g(halfway + y * KERNEL, line, 1);
        EACH_LINE for (int x = 0; x < ALPHA; x++) store_channels(to + (y * ALPHA + x) * point_stride, 1, left, line[x]);
    }
}

// The elements of one tile with their bias, row by row.
INLINE void output_elements(global const float *from, long point_stride, global const float *bias, long left,
                            Channels *elements) {
    Channels line[ALPHA], halfway[TILE * ALPHA];
    EACH_LINE for (int x = 0; x < ALPHA; x++) {
        EACH_LINE for (int y = 0; y < ALPHA; y++)
            line[y] = load_channels(from + (y * ALPHA + x) * point_stride, 1, left);
        apply_at(line, halfway + x, ALPHA);
    }
    const Channels added = load_channels(bias, 1, left);
    EACH_LINE for (int y = 0; y < TILE; y++) {
        apply_at(halfway + y * ALPHA, line, 1);
#pragma unroll
        for (int x = 0; x < TILE; x++) elements[y * TILE + x] = line[x] + added;
    }
}

kernel void transform_output(WINDOW, TENSOR(const float, points), TENSOR(const float, bias),
                             TENSOR(const float, residual), TENSOR(float, result), const long8 result_images, TILING,
                             EPILOGUE) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Images out = images_of(result_images);
    const Tile tile = find_tile(tiling, cell.y, out.channels);
    const long left = out.channels - cell.x;
    Channels elements[TILE * TILE];
    output_elements(DATA(points, cell.job) + tile.offset + cell.x, tile.point_stride, DATA(bias, cell.job) + cell.x,
                    left, elements);

    const long start = offset_of(out, tile.image, cell.x, tile.y, tile.x);
    // All of the residual is read first: the compiler does not move a load past a store, and each would wait.
    if (epilogue.w != 0) {
        global const float *from = DATA(residual, cell.job) + start;
        EACH_LINE for (int i = 0; i < TILE * TILE; i++) {
            const int y = i / TILE, x = i % TILE;
            if (is_inside(out, tile.y + y, tile.x + x))
                elements[i] += load_channels(from + offset_of(out, 0, 0, y, x), out.channel_stride, left);
        }
    }
    global float *to = DATA(result, cell.job) + start;
    EACH_LINE for (int i = 0; i < TILE * TILE; i++) {
        const int y = i / TILE, x = i % TILE;
        if (is_inside(out, tile.y + y, tile.x + x))
            store_channels(to + offset_of(out, 0, 0, y, x), out.channel_stride, left, finished(elements[i], epilogue));
    }
}
