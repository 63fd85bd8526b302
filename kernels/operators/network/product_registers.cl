// The float32 product on a CPU. One work-item makes a block, in tiles of 6 x 16 that fill 12 of AVX2's 16 registers.

#define TILE_ROWS 6

INLINE void multiply_tile(const Block block, const RowStart *starts, global const float *panel,
                          float8 tile[TILE_ROWS][2]) {
    float8 sums[TILE_ROWS][2];
#pragma unroll
    for (int i = 0; i < TILE_ROWS; i++) sums[i][0] = sums[i][1] = 0;

    for (uint run = 0; run < block.runs; run++) {
        global const float *rows[TILE_ROWS];
#pragma unroll
        for (int i = 0; i < TILE_ROWS; i++) rows[i] = block.a + starts[i].a + run * block.run_stride;
#pragma unroll 2
        for (long k = 0; k < block.run_length; k++, panel += PANEL) {
            const float8 left = LOAD(float, 8, panel), right = LOAD(float, 8, panel + 8);
#pragma unroll
            for (int i = 0; i < TILE_ROWS; i++) {
                const float8 element = rows[i][k];
                sums[i][0] = element * left + sums[i][0];
                sums[i][1] = element * right + sums[i][1];
            }
        }
    }
#pragma unroll
    for (int i = 0; i < TILE_ROWS; i++) tile[i][0] = sums[i][0], tile[i][1] = sums[i][1];
}

kernel void multiply(PRODUCT_ARGUMENTS) {
    const Block block = THIS_BLOCK;
    RowStart starts[ROWS];
#pragma unroll 1
    for (int row = 0; row < ROWS; row++) starts[row] = ROW_START(block, row);

    for (int column = 0; column < block.columns; column += PANEL) {
        const float8 left_bias = load_bias(block, column), right_bias = load_bias(block, column + 8);
        for (int row = 0; row < block.rows; row += TILE_ROWS) {
            float8 tile[TILE_ROWS][2];
            multiply_tile(block, starts + row, block.b + column / PANEL * block.panel_stride, tile);
#pragma unroll 1
            for (int i = 0; i < MIN(block.rows - row, TILE_ROWS); i++) {
                store_sums(block, starts[row + i].out, column, tile[i][0] + left_bias, lowest);
                store_sums(block, starts[row + i].out, column + 8, tile[i][1] + right_bias, lowest);
            }
        }
    }
}
