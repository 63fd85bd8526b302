// Winograd's input and output transforms for NCHW on GPUs. Images are contiguous along their rows, and transformed
// tiles along their channels, so a work-group of 32 channels by TILES tiles transposes them in local memory.
// Where it reads or writes the images, a work-item takes one column of one tile, for several channels.

#define STAGED __attribute__((reqd_work_group_size(32, TILES, 1)))

// Where a column's element lies in local memory, with tiles `span` columns wide. The XOR keeps both sides
// free of bank conflicts.
INLINE int slot(const int span, int y, int column, int channel) {
    return (y * TILES * span + column) * 32 + (channel ^ column);
}

// The part of the images that a work-item moves. Channels count from the work-group's first, `channel_origin`.
typedef struct {
    Tile tile;
    int column, first_channel, channels, channel_origin;
} Part;

INLINE Part find_part(WINDOW, TILING, int channels, const int span) {
    const int item = get_local_id(1) * 32 + get_local_id(0), channels_before = get_group_id(0) * 32;
    Part part;
    part.column = item % (TILES * span);
    part.first_channel = item / (TILES * span);
    const long tile = get_group_id(1) * TILES + part.column / span;
    part.tile = find_tile(tiling, window.s1 + tile, channels);
    part.channel_origin = window.s2 + channels_before;
    part.channels = tile < window.s7 ? MIN(window.s8 - channels_before, 32) : 0;
    return part;
}

#define SPAN (ALPHA == 4 ? 4 : 8)  // a power of two, so that the columns divide a warp

kernel STAGED void transform_input_staged(WINDOW, TENSOR(const float, source), TENSOR(float, points),
                                          const long8 source_images, TILING) {
    local float halfway[ALPHA * TILES * SPAN * 32];
    const Cell cell = locate(window);
    const Images in = images_of(source_images);
    const Part part = find_part(window, tiling, in.channels, SPAN);
    const int top = part.tile.y - tiling.s2, x = part.tile.x - tiling.s3 + part.column % SPAN;
    global const float *from = DATA(source, cell.job) + offset_of(in, part.tile.image, part.channel_origin, top, x);

    float line[ALPHA], transformed[ALPHA];
    if (part.column % SPAN < ALPHA) {
#pragma unroll
        for (int i = 0; i < SPAN; i++) {
            const int channel = part.first_channel + i * (32 / SPAN);
#pragma unroll
            for (int y = 0; y < ALPHA; y++) {
                const bool exists = channel < part.channels && is_inside(in, top + y, x);
                line[y] = exists ? from[offset_of(in, 0, channel, y, 0)] : 0;
            }
            apply_bt(line, transformed, 1);
#pragma unroll
            for (int y = 0; y < ALPHA; y++) halfway[slot(SPAN, y, part.column, channel)] = transformed[y];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (cell.outside) return;

    const Tile tile = find_tile(tiling, cell.y, in.channels);
    global float *to = DATA(points, cell.job) + tile.offset + cell.x;
    const int channel = get_local_id(0), first_column = get_local_id(1) * SPAN;
#pragma unroll
    for (int y = 0; y < ALPHA; y++) {
#pragma unroll
        for (int i = 0; i < ALPHA; i++) line[i] = halfway[slot(SPAN, y, first_column + i, channel)];
        apply_bt(line, transformed, 1);
#pragma unroll
        for (int i = 0; i < ALPHA; i++) to[(y * ALPHA + i) * tile.point_stride] = transformed[i];
    }
}

kernel STAGED void transform_output_staged(WINDOW, TENSOR(const float, points), TENSOR(const float, bias),
                                           TENSOR(const float, residual), TENSOR(float, result),
                                           const long8 result_images, TILING, EPILOGUE) {
    local float sums[TILE * TILES * TILE * 32];
    const Cell cell = locate(window);
    const Images out = images_of(result_images);
    if (!cell.outside) {
        const Tile tile = find_tile(tiling, cell.y, out.channels);
        float elements[TILE * TILE];
        output_elements(DATA(points, cell.job) + tile.offset + cell.x, tile.point_stride, DATA(bias, cell.job) + cell.x,
                        1, elements);
        const int channel = get_local_id(0), first_column = get_local_id(1) * TILE;
#pragma unroll
        for (int i = 0; i < TILE * TILE; i++)
            sums[slot(TILE, i / TILE, first_column + i % TILE, channel)] = elements[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const Part part = find_part(window, tiling, out.channels, TILE);
    const int top = part.tile.y, x = part.tile.x + part.column % TILE;
    const long start = offset_of(out, part.tile.image, part.channel_origin, top, x);
#pragma unroll
    for (int i = 0; i < TILE; i++) {
        const int channel = part.first_channel + i * (32 / TILE);
#pragma unroll
        for (int y = 0; y < TILE; y++) {
            if (channel >= part.channels || !is_inside(out, top + y, x)) continue;
            const long at = start + offset_of(out, 0, channel, y, 0);
            const float residual = load_residual(DATA(residual, cell.job) + at, 1, 1, epilogue);
            DATA(result, cell.job)[at] = finished(sums[slot(TILE, y, part.column, channel)] + residual, epilogue);
        }
    }
}
