// The integer product on any GPU. 64 work-items make a 64 x 64 tile through local memory, 8 x 8 elements each.
// A work-item's rows, and its columns, are two runs of four that lie 32 apart: no bank conflicts.
//
// With no instruction for the products of bytes, they are summed IN_FLOATS, at which GPUs are at least twice as fast as
// at integers. A float32 holds the sum of 256 exactly.

#ifdef IN_FLOATS
#define SLICES 32
typedef float Slice;
#else
#define SLICES 8
typedef uint Slice;
#endif

// Stores a word of a row or a column.
INLINE void store_word(local Slice *slices, int word, uint value) {
#ifdef IN_FLOATS
#pragma unroll
    for (int i = 0; i < 4; i++) slices[(4 * word + i) * 64] = as_float(0x4B000000 | (value >> 8 * i & 0xFF)) - 0x1p23f;
#else
    slices[word * 64] = value;
#endif
}

INLINE Slice multiply_add(Slice sum, Slice a, Slice b) {
#ifdef IN_FLOATS
    return a * b + sum;
#else
    return add_products(sum, a, b);
#endif
}

// The next 32 elements of a row and a column, which arrive while the ones before are multiplied.
INLINE void fetch(uint *a_words, uint *b_words, global const uchar *a, global const uint *b, int count, uint flip) {
    if (are_whole_chunks(a, count)) load_chunks(a_words, a, flip);
    else load_words(a_words, a, count, flip);
#pragma unroll
    for (int word = 0; word < 8; word++) b_words[word] = b[word * 16];
}

kernel __attribute__((reqd_work_group_size(64, 1, 1))) void product(PRODUCT_ARGUMENTS(uchar)) {
    local uint4 a_slices[SLICES][16], b_slices[SLICES][16], row_sums[16];
    const Tile tile = TILE(get_group_id(0));
    const int item = get_local_id(0), x = item % 8, y = item / 8;

    // Each work-item fetches one row and one column. Beyond the edge it repeats the last.
    global const uchar *a = MATRIX(a, tile) + MIN(tile.row + item, ROWS - 1) * DEPTH;
    const long fetched = MIN(tile.column + item, COLUMNS - 1);
    global const uint *b = MATRIX(b, tile) + fetched / 16 * STRIDES(b).z + fetched % 16;

    uint sums[8][8] = {0}, row_sum = 0;
    Slice recent[8][8] = {0};
    uint words[8], b_words[8];
    if (DEPTH) fetch(words, b_words, a, b, DEPTH, FLIP);
    for (int k = 0; k < DEPTH; k += 32) {
#pragma unroll
        for (int word = 0; word < 8; word++) {
            row_sum = add_products(row_sum, words[word], ONES);
            store_word((local Slice *)a_slices + item, word, words[word]);
            store_word((local Slice *)b_slices + item, word, b_words[word]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (k + 32 < DEPTH) fetch(words, b_words, a + k + 32, b + (k + 32) * 4L, DEPTH - k - 32, FLIP);
#pragma unroll 8
        for (int slice = 0; slice < SLICES; slice++) {
            const union { uint8 all; Slice each[8]; } rows = {(uint8)(a_slices[slice][y], a_slices[slice][y + 8])},
                                                      columns = {(uint8)(b_slices[slice][x], b_slices[slice][x + 8])};
#pragma unroll
            for (int i = 0; i < 8; i++)
#pragma unroll
                for (int j = 0; j < 8; j++) recent[i][j] = multiply_add(recent[i][j], rows.each[i], columns.each[j]);
        }
#ifdef IN_FLOATS
        if (k % 256 == 224) {
#pragma unroll
            for (int i = 0; i < 64; i++) sums[i / 8][i % 8] += (uint)recent[i / 8][i % 8], recent[i / 8][i % 8] = 0;
        }
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#pragma unroll
    for (int i = 0; i < 64; i++) sums[i / 8][i % 8] += (uint)recent[i / 8][i % 8];
    ((local uint *)row_sums)[item] = row_sum;
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll
    for (int j = 0; j < 8; j += 4) {
        const long column = tile.column + 4 * x + 8 * j;
        if (column >= COLUMNS) break;
        const Columns columns = COLUMNS_AT(tile, column);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int row = 4 * y + i / 4 * 32 + i % 4;
            if (tile.row + row >= ROWS) break;
            const uint4 products = (uint4)(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);
            store_outputs(MATRIX(out, tile) + (tile.row + row) * COLUMNS + column,
                          FINISH(products, ((local uint *)row_sums)[row], columns), COLUMNS - column);
        }
    }
}
