// What the variants of the float32 product share. product.py describes the arguments.

#define TENSORS \
    TENSOR(const float, a), TENSOR(const float, b), TENSOR(const float, bias), TENSOR(const float, residual), TENSOR(float, out)
#define PRODUCT_ARGUMENTS \
    TENSORS, const long4 row_sizes, const long4 a_strides, const long4 out_strides, const long16 shape, EPILOGUE

// The block of one work-group. `b` points to its first panel; `out`, `residual` and `bias` to its first column.
typedef struct {
    global const float *a, *b, *bias, *residual;
    global float *out;
    long first_row, panel_stride, column_stride, run_stride;
    int rows, columns;
    uint runs, run_length, depth;
    bool is_aligned;  // every run of a starts and ends on 16 bytes
} Block;

#define THIS_BLOCK                                                                                    \
    find_block(shape, a_buffer, a_layout, b_buffer, b_layout, bias_buffer, bias_layout, residual_buffer, \
               residual_layout, out_buffer, out_layout)

INLINE Block find_block(const long16 shape, TENSORS) {
    const uint planes = shape.s6, plane = (uint)get_group_id(1) % planes, job = (uint)get_group_id(1) / planes;
    // Neighbouring work-groups share their rows of a, which then come from the cache, or their columns if `down` of them
    // lie above each other.
    const uint across = (shape.s1 + COLUMNS - 1) / COLUMNS, down = shape.sb, group = get_group_id(0);
    const long first_column = (long)(down ? group / down : group % across) * COLUMNS;
    Block block;
    block.first_row = (down ? group % down : group / across) * shape.sa;
    block.rows = MIN(shape.s0 - block.first_row, shape.sa);
    block.columns = MIN(shape.s1 - first_column, COLUMNS);
    block.column_stride = shape.s2;
    block.runs = shape.s3;
    block.run_length = shape.s4;
    block.run_stride = shape.s5;
    block.depth = block.runs * block.run_length;
    block.is_aligned = shape.s9;
    block.panel_stride = STRIDES(b).s1;
    block.a = DATA(a, job) + plane * shape.s7;
    block.b = DATA(b, job) + plane * STRIDES(b).s0 + first_column / PANEL * block.panel_stride;
    block.bias = DATA(bias, job) + first_column;
    block.out = DATA(out, job) + plane * shape.s8 + first_column * block.column_stride;
    block.residual = DATA(residual, job) + plane * shape.s8 + first_column * block.column_stride;
    return block;
}

typedef struct {
    long a, out;
} RowStart;

// Rows past the block's end repeat its last, so that they can be read like any other.
#define ROW_START(block, row) \
    row_start((block).first_row + MIN(row, (block).rows - 1), row_sizes, a_strides, out_strides)

INLINE RowStart row_start(const ulong row, const long4 sizes, const long4 a_strides, const long4 out_strides) {
    if (row < sizes.s3) {  // as all rows are if they are evenly spaced, which spares the divisions
        const RowStart start = {row * a_strides.s3, row * out_strides.s3};
        return start;
    }
    const ulong third = row / sizes.s3, second = third / sizes.s2, first = second / sizes.s1;
    const long4 index = (long4)(first, second - first * sizes.s1, third - second * sizes.s2, row - third * sizes.s3);
    const long4 a = index * a_strides, out = index * out_strides;
    const RowStart start = {a.s0 + a.s1 + a.s2 + a.s3, out.s0 + out.s1 + out.s2 + out.s3};
    return start;
}

INLINE long depth_offset(const Block block, uint k) {
    const uint run = k / block.run_length;
    return run * block.run_stride + (k - run * block.run_length);
}

// Elements k to k + 3 of each of `count` rows of a, with zeros beyond the depth.
INLINE void load_rows(const Block block, global const float **rows, const int count, uint k, float4 *elements) {
    if (block.is_aligned) {
        const long offset = depth_offset(block, k);
#pragma unroll
        for (int i = 0; i < count; i++) elements[i] = k < block.depth ? *(global const float4 *)(rows[i] + offset) : 0;
        return;
    }
    const long4 offsets = (long4)(depth_offset(block, k), depth_offset(block, k + 1), depth_offset(block, k + 2),
                                  depth_offset(block, k + 3));
#pragma unroll
    for (int i = 0; i < count; i++) {
        elements[i].s0 = k < block.depth ? rows[i][offsets.s0] : 0;
        elements[i].s1 = k + 1 < block.depth ? rows[i][offsets.s1] : 0;
        elements[i].s2 = k + 2 < block.depth ? rows[i][offsets.s2] : 0;
        elements[i].s3 = k + 3 < block.depth ? rows[i][offsets.s3] : 0;
    }
}

// Read this and the residual before storing anything: the compiler does not move a load past a store, and each would wait.
INLINE Channels load_bias(const Block block, int column) {
    return column < block.columns ? load_channels(block.bias + column, 1, block.columns - column) : 0;
}

#define RESIDUAL(block, row_start, column)                                                                    \
    load_residual((block).residual + (row_start) + (column) * (block).column_stride, (block).column_stride, \
                  (block).columns - (column), epilogue)

// Stores LANES columns of one row, or as many as exist.
INLINE void store_sums(const Block block, long row_start, int column, Channels sums, EPILOGUE) {
    global float *to = block.out + row_start + column * block.column_stride;
    store_channels(to, block.column_stride, block.columns - column, finished(sums, epilogue));
}

#ifndef TENSOR_CORES
INLINE void pack_channels(global float *panel, long k, int column, Channels value) {
    STORE(float, LANES, panel + k * PANEL + column, value);
}
#endif
