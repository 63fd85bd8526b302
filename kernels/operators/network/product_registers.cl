// The float32 product on a CPU. One work-item makes a block, in tiles of 6 rows by one panel: 12 of AVX2's 16 registers,
// or 24 of AVX-512's 32. All its tiles take one slab of the panel before any takes the next, so the slab stays in the
// nearest cache, and the next is fetched meanwhile.

#define TILE_ROWS 6
#define VECTORS (PANEL / LANES)
#define SLAB (6144 / PANEL)
#define EACH_SUM _Pragma("unroll") for (int i = 0; i < TILE_ROWS; i++) _Pragma("unroll") for (int j = 0; j < VECTORS; j++)

#ifdef __x86_64__
#define FETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define FETCH(address)
#endif

// A part of the depth: `runs` of `length` elements of a's rows, from `offset` on.
typedef struct {
    global const float *b;
    long offset, length, runs;
    bool is_first, is_last;
} Slab;

// `vectors` of the panel's columns are made. It is a constant, so that the sums stay in registers. Returns whether it has
// stored the results, which it does if they fill those vectors and the tile's rows. Otherwise they are left in `tile`.
INLINE bool multiply_tile(const Block block, const Slab slab, const RowStart *starts, const int row, const int column,
                          const int vectors, Channels tile[TILE_ROWS][VECTORS], EPILOGUE) {
    Channels sums[TILE_ROWS][VECTORS];
    EACH_SUM sums[i][j] = 0;
    if (!slab.is_first) EACH_SUM if (j < vectors) sums[i][j] = tile[i][j];

    // Each tile fetches its own share of what follows, a cache line for each step.
    global const float *panel = slab.b, *ahead = panel + slab.runs * slab.length * (PANEL + row / TILE_ROWS % 8 * 16);
#pragma unroll 1
    for (long run = 0; run < slab.runs; run++) {
        global const float *rows[TILE_ROWS];
#pragma unroll
        for (int i = 0; i < TILE_ROWS; i++) rows[i] = block.a + starts[row + i].a + slab.offset + run * block.run_stride;
#pragma unroll 2
        for (long k = 0; k < slab.length; k++, panel += PANEL, ahead += 16) {
            FETCH(ahead);
            EACH_SUM if (j < vectors)
                sums[i][j] = (Channels)rows[i][k] * LOAD(float, LANES, panel + j * LANES) + sums[i][j];
        }
    }

    const bool is_whole = block.column_stride == 1 && column + vectors * LANES <= block.columns;
    if (!(slab.is_last && is_whole && IS_PLAIN && row + TILE_ROWS <= block.rows)) {
        EACH_SUM if (j < vectors) tile[i][j] = sums[i][j];
        return false;
    }
    EACH_SUM if (j < vectors) sums[i][j] += LOAD(float, LANES, block.bias + column + j * LANES);
#define AT (starts[row + i].out + column + j * LANES)
    if (epilogue.w != 0) EACH_SUM if (j < vectors) sums[i][j] += LOAD(float, LANES, block.residual + AT);
    EACH_SUM if (j < vectors) STORE(float, LANES, block.out + AT, clamped(sums[i][j], epilogue));
    return true;
}

kernel void multiply(PRODUCT_ARGUMENTS) {
    const Block block = THIS_BLOCK;
    RowStart starts[ROWS];
#pragma unroll 1
    for (int row = 0; row < block.rows + TILE_ROWS - 1 && row < ROWS; row++) starts[row] = ROW_START(block, row);

    for (int column = 0; column < block.columns; column += PANEL) {
        const int vectors = MIN((block.columns - column + LANES - 1) / LANES, VECTORS);
        Channels tiles[ROWS][VECTORS];
        Slab slab = {block.b + column / PANEL * block.panel_stride, 0, 0, 0, true, false};
        for (uint run = 0, done = 0; !slab.is_last; slab.b += slab.runs * slab.length * PANEL, slab.is_first = false) {
            slab.offset = run * block.run_stride + done;
            slab.length = MIN(block.run_length - done, SLAB);
            slab.runs = MIN(block.runs - run, MAX(SLAB / MAX(block.run_length, 1), 1));
            done += slab.length;
            if (done == block.run_length) run += slab.runs, done = 0;
            slab.is_last = run >= block.runs;

            for (int row = 0; row < block.rows; row += TILE_ROWS) {
                const bool is_stored = VECTORS > 2 && vectors <= 2
                                           ? multiply_tile(block, slab, starts, row, column, 2, tiles + row, epilogue)
                                           : multiply_tile(block, slab, starts, row, column, VECTORS, tiles + row, epilogue);
                if (is_stored || !slab.is_last) continue;
#pragma unroll 1
                for (int j = 0; j < vectors; j++) {
                    const Channels bias = load_bias(block, column + j * LANES);
#pragma unroll 1
                    for (int i = row; i < MIN(block.rows, row + TILE_ROWS); i++) {
                        const Channels residual = RESIDUAL(block, starts[i].out, column + j * LANES);
                        store_sums(block, starts[i].out, column + j * LANES, tiles[i][j] + bias + residual, epilogue);
                    }
                }
            }
        }
    }
}
