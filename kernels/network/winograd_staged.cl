// The input and output transforms for NCHW on GPUs. Images are contiguous along their rows and points
// along their channels, so a work-group of 32 channels by TILES tiles turns its cells round in local memory.
// On the images' side, a work-item takes one column of one tile, for several channels.

#define STAGED __attribute__((reqd_work_group_size(32, TILES, 1)))

// Where a column's cell lies in local memory. The XOR keeps both sides free of bank conflicts.
#define SLOT(y, column, channel) (((y) * TILES * SPAN + (column)) * 32 + ((channel) ^ ((column) & 31)))

// This work-item's part on the images' side, where tiles are SPAN cells wide.
typedef struct {
    Tile tile;
    int column, first_channel, channels;
    long channel_origin;
} Part;

INLINE Part find_part(WINDOW, TILING, const Cell cell, int channels, const int padded_span) {
    const int item = get_local_id(1) * 32 + get_local_id(0), column = item % (TILES * padded_span);
    const int tile = column / padded_span, first_channel = item / (TILES * padded_span);
    const long row = get_group_id(1) * TILES + tile;
    Part part;
    part.tile = find_tile(tiling, window.s1 + row, channels);
    part.column = column;
    part.first_channel = first_channel;
    part.channel_origin = cell.x - get_local_id(0);
    part.channels = row < window.s7 ? MIN(window.s8 - (long)get_group_id(0) * 32, 32) : 0;
    return part;
}

#define SPAN (ALPHA == 4 ? 4 : 8)

kernel STAGED void transform_input_staged(WINDOW, TENSOR(const float, source), TENSOR(float, points),
                                          const long8 source_images, TILING) {
    local float halfway[ALPHA * TILES * SPAN * 32];
    const Cell cell = locate(window);
    const Images in = images_of(source_images);
    const Part part = find_part(window, tiling, cell, in.channels, SPAN);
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
            for (int y = 0; y < ALPHA; y++) halfway[SLOT(y, part.column, channel)] = transformed[y];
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
        for (int i = 0; i < ALPHA; i++) line[i] = halfway[SLOT(y, first_column + i, channel)];
        apply_bt(line, transformed, 1);
#pragma unroll
        for (int i = 0; i < ALPHA; i++) to[(y * ALPHA + i) * tile.point_stride] = transformed[i];
    }
}

#undef SPAN
#define SPAN TILE

kernel STAGED void transform_output_staged(WINDOW, TENSOR(const float, points), TENSOR(const float, bias),
                                           TENSOR(float, result), const long8 result_images, TILING,
                                           const float lowest) {
    local float finished[TILE * TILES * SPAN * 32];
    const Cell cell = locate(window);
    const Images out = images_of(result_images);
    if (!cell.outside) {
        const Tile tile = find_tile(tiling, cell.y, out.channels);
        float cells[TILE * TILE];
        output_cells(DATA(points, cell.job) + tile.offset + cell.x, tile.point_stride, DATA(bias, cell.job) + cell.x, 1,
                     lowest, cells);
        const int channel = get_local_id(0), first_column = get_local_id(1) * SPAN;
#pragma unroll
        for (int i = 0; i < TILE * TILE; i++) finished[SLOT(i / TILE, first_column + i % TILE, channel)] = cells[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const Part part = find_part(window, tiling, cell, out.channels, SPAN);
    const int top = part.tile.y, x = part.tile.x + part.column % SPAN;
    global float *to = DATA(result, cell.job) + offset_of(out, part.tile.image, part.channel_origin, top, x);
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
        const int channel = part.first_channel + i * (32 / SPAN);
#pragma unroll
        for (int y = 0; y < TILE; y++)
            if (channel < part.channels && is_inside(out, top + y, x))
                to[offset_of(out, 0, channel, y, 0)] = finished[SLOT(y, part.column, channel)];
    }
}
