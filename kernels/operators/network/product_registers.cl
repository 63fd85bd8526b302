// The float32 product on a CPU. One work-item makes a block, in tiles of 6 rows by one panel: 12 of AVX2's 16 registers,
// or 24 of AVX-512's 32.

#define TILE_ROWS 6
#define VECTORS (PANEL / LANES)

// `vectors` of the panel's columns exist. It is a constant, so that the sums stay in registers.
INLINE void multiply_tile(const Block block, const RowStart *starts, global const float *panel, const int vectors,
                          Channels tile[TILE_ROWS][VECTORS]) {
    Channels sums[TILE_ROWS][VECTORS];
#pragma unroll
    for (int i = 0; i < TILE_ROWS * VECTORS; i++) sums[i / VECTORS][i % VECTORS] = 0;

    for (uint run = 0; run < block.runs; run++) {
        global const float *rows[TILE_ROWS];
#pragma unroll
        for (int i = 0; i < TILE_ROWS; i++) rows[i] = block.a + starts[i].a + run * block.run_stride;
#pragma unroll 2
        for (long k = 0; k < block.run_length; k++, panel += PANEL) {
            Channels columns[VECTORS];
#pragma unroll
            for (int j = 0; j < VECTORS; j++)
                if (j < vectors) columns[j] = LOAD(float, LANES, panel + j * LANES);
#pragma unroll
            for (int i = 0; i < TILE_ROWS; i++) {
                const Channels element = rows[i][k];
#pragma unroll
                for (int j = 0; j < VECTORS; j++)
                    if (j < vectors) sums[i][j] = element * columns[j] + sums[i][j];
            }
        }
    }
#pragma unroll
    for (int i = 0; i < TILE_ROWS * VECTORS; i++) tile[i / VECTORS][i % VECTORS] = sums[i / VECTORS][i % VECTORS];
}

kernel void multiply(PRODUCT_ARGUMENTS) {
    const Block block = THIS_BLOCK;
    RowStart starts[ROWS];
#pragma unroll 1
    for (int row = 0; row < ROWS; row++) starts[row] = ROW_START(block, row);

    for (int column = 0; column < block.columns; column += PANEL) {
        const int vectors = MIN((block.columns - column + LANES - 1) / LANES, VECTORS);
        global const float *panel = block.b + column / PANEL * block.panel_stride;
        Channels bias[VECTORS];
#pragma unroll 1
        for (int j = 0; j < vectors; j++) bias[j] = load_bias(block, column + j * LANES);
        for (int row = 0; row < block.rows; row += TILE_ROWS) {
            Channels tile[TILE_ROWS][VECTORS];
            if (VECTORS > 2 && vectors <= 2) multiply_tile(block, starts + row, panel, 2, tile);
            else multiply_tile(block, starts + row, panel, VECTORS, tile);
#pragma unroll 1
            for (int i = 0; i < MIN(block.rows - row, TILE_ROWS); i++) {
#pragma unroll 1
                for (int j = 0; j < vectors; j++) {
                    const long start = starts[row + i].out;
                    const Channels residual = RESIDUAL(block, start, column + j * LANES);
                    store_sums(block, start, column + j * LANES, tile[i][j] + bias[j] + residual, epilogue);
                }
            }
        }
    }
}
