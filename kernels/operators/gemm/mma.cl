// The integer product with mma.sync, for NVIDIA's sm_80 and later. It fits the 48 KiB of local memory that all have.
// tensor_cores.cl explains slabs, lines and quads.
//
// A goes straight to registers. The order of K within a slab is free as long as A and B agree, so a lane
// takes 32 neighbouring elements of each, in wide loads.

typedef struct {
    uint upper[8], lower[8];
} Fragment;

// A lane's part of one slab of the 16 rows from `top` on. Beyond the edge it repeats the last row.
INLINE Fragment load_fragment(global const uchar *a, long top, long rows, int depth, int slab) {
    const int lane = get_local_id(0) % 32, k = slab * SLAB + lane % 4 * 32;
    global const uchar *upper = a + MIN(top + lane / 4, rows - 1) * depth + k;
    global const uchar *lower = a + MIN(top + lane / 4 + 8, rows - 1) * depth + k;
    Fragment fragment;
    if (are_whole_chunks(upper, depth - k) && are_whole_chunks(lower, depth - k))
        load_chunks(fragment.upper, upper, 0), load_chunks(fragment.lower, lower, 0);
    else load_words(fragment.upper, upper, depth - k, 0), load_words(fragment.lower, lower, depth - k, 0);
    return fragment;
}

INLINE void add_row_sums(uint *row_sums, const Fragment *a) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
        row_sums[0] = add_products(row_sums[0], a->upper[i], ONES);
        row_sums[1] = add_products(row_sums[1], a->lower[i], ONES);
    }
}

// A lane's part of the eight lines of a slab that start at `lines`: two chunks of its quad's line.
#define SWIZZLED(line, chunk) ((line) * 8 + ((chunk) ^ (line)))
#define LOAD_LINES(lines, lane) \
    (uint8)((lines)[SWIZZLED(lane / 4, lane % 4 * 2)], (lines)[SWIZZLED(lane / 4, lane % 4 * 2 + 1)])

// Adds one slab's products of 16 rows and 8 columns.
INLINE void multiply(uint *sums, const Fragment *a, uint8 lines) {
    const LANES_OF(uint, 8) b = {lines};
#pragma unroll
    for (int i = 0; i < 8; i += 2)
        asm("mma.sync.aligned.m16n8k32.row.col.s32." A_TYPE "8.u8.s32 "
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(a->upper[i]), "r"(a->lower[i]), "r"(a->upper[i + 1]), "r"(a->lower[i + 1]),
              "r"(b.each[i]), "r"(b.each[i + 1]));
}

#if TILE_ROWS == 16
// For few rows, where reading B is all the work: the warps share K, so that much of B is in flight at once.
#define WARPS (WORK_ITEMS / 32)

kernel __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) void product(PRODUCT_ARGUMENTS(uchar)) {
    local uint4 parts[WARPS][4][32];
    const Tile tile = TILE(get_group_id(0));
    const int warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    const long row = tile.row + lane / 4 + warp % 2 * 8, column = tile.column + column_of(lane, warp / 2 % 2);
    const Columns columns = COLUMNS_AT(tile, column);

    uint sums[16] = {0}, row_sums[2] = {0};
#pragma unroll 1
    for (int slab = warp; slab * SLAB < DEPTH; slab += WARPS) {
        global const uint4 *b = (global const uint4 *)(MATRIX(b, tile) + slab * STRIDES(b).z) + tile.column * 8;
        uint8 lines[4];
#pragma unroll
        for (int j = 0; j < 4; j++) lines[j] = LOAD_LINES(b + 64 * j, lane);
        const Fragment a = load_fragment(MATRIX(a, tile), tile.row, ROWS, DEPTH, slab);
        add_row_sums(row_sums, &a);
#pragma unroll
        for (int j = 0; j < 4; j++) multiply(sums + 4 * j, &a, lines[j]);
    }

    // The rows' term is linear, so each warp adds its own share. Then four warps total a quarter each.
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
        const uint term = sum_over_quad(row_sums[lower]) * terms.y;
        parts[warp][lower][lane] = four_of(sums, lower, 0) + term;
        parts[warp][lower + 2][lane] = four_of(sums, lower, 1) + term;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp >= 4 || row >= ROWS || column >= COLUMNS) return;
    uint4 total = 0;
#pragma unroll
    for (int other = 0; other < WARPS; other++) total += parts[other][warp][lane];
    store_outputs(MATRIX(out, tile) + row * COLUMNS + column, FINISH(total, 0, columns), COLUMNS - column);
}

#else
// Each of four warps has 32 rows of the tile. The next slab of both operands loads during this one's products.
#define CHUNKS (TILE_COLUMNS * SLAB / 16)

INLINE void copy_slab(local uint4 *to, global const uint4 *from, int chunks) {
#pragma unroll
    for (int first = 0; first < CHUNKS; first += WORK_ITEMS) {
        const int chunk = first + get_local_id(0);
        copy_chunk(SHARED(to + chunk), from + chunk, 16, chunk < chunks, false);
    }
}

kernel __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) void product(PRODUCT_ARGUMENTS(uchar)) {
    local uint4 slabs[2][CHUNKS];
    local Columns columns[TILE_COLUMNS / 4];
    local Outputs staging[4][STAGING];
    const Tile tile = TILE(get_group_id(0));
    const int item = get_local_id(0), warp = item / 32, lane = item % 32;
    const int width = MIN(PADDED_COLUMNS - tile.column, TILE_COLUMNS);
    global const uint4 *b = (global const uint4 *)MATRIX(b, tile) + tile.column * 8;

    copy_slab(slabs[0], b, width * 8);
    Fragment next[2];
#pragma unroll
    for (int i = 0; i < 2; i++) next[i] = load_fragment(MATRIX(a, tile), tile.row + 32 * warp + 16 * i, ROWS, DEPTH, 0);
    if (4 * item < width) columns[item] = COLUMNS_AT(tile, tile.column + 4 * item);

    uint sums[2][TILE_COLUMNS / 2] = {0}, row_sums[2][2] = {0};
    int slab = 0;
    do {
        AWAIT_COPIES();
        barrier(CLK_LOCAL_MEM_FENCE);
        const Fragment a[2] = {next[0], next[1]};
        local const uint4 *lines = slabs[slab++ % 2];
        if (slab * SLAB < DEPTH) {
            copy_slab(slabs[slab % 2], b + slab * (STRIDES(b).z / 4), width * 8);
#pragma unroll
            for (int i = 0; i < 2; i++)
                next[i] = load_fragment(MATRIX(a, tile), tile.row + 32 * warp + 16 * i, ROWS, DEPTH, slab);
        }
#pragma unroll
        for (int i = 0; i < 2; i++) add_row_sums(row_sums[i], a + i);
#pragma unroll
        for (int j = 0; j < TILE_COLUMNS / 8; j++) {
            const uint8 eight = LOAD_LINES(lines + 64 * j, lane);
#pragma unroll
            for (int i = 0; i < 2; i++) multiply(sums[i] + 4 * j, a + i, eight);
        }
    } while (slab * SLAB < DEPTH);

    FINISH_ROWS(tile, 32 * warp, 1, sums[0], row_sums[0], columns, staging[warp]);
    FINISH_ROWS(tile, 32 * warp + 16, 1, sums[1], row_sums[1], columns, staging[warp]);
}
#endif
