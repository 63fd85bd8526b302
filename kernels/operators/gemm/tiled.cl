// The integer product on any GPU. 64 work-items make a 64 x 64 tile through local memory, 8 x 8 elements each.
// A work-item's rows, and its columns, are two runs of four that lie 32 apart: no bank conflicts.

kernel __attribute__((reqd_work_group_size(64, 1, 1))) void product(PRODUCT_ARGUMENTS(uchar)) {
    local uint4 a_words[8][16], b_words[8][16], row_sums[16];
    const Tile tile = TILE(get_group_id(0));
    const int item = get_local_id(0), x = item % 8, y = item / 8;

    // Each work-item fetches one row and one column. Beyond the edge it repeats the last.
    global const uchar *a = MATRIX(a, tile) + MIN(tile.row + item, ROWS - 1) * DEPTH;
    const long fetched = MIN(tile.column + item, COLUMNS - 1);
    global const uint *b = MATRIX(b, tile) + fetched / 16 * STRIDES(b).z + fetched % 16;

    uint sums[8][8] = {0}, row_sum = 0;
    for (int k = 0; k < DEPTH; k += 32) {
        uint words[8];
        if (are_whole_chunks(a + k, DEPTH - k)) load_chunks(words, a + k, FLIP);
        else load_words(words, a + k, DEPTH - k, FLIP);
#pragma unroll
        for (int word = 0; word < 8; word++) {
            row_sum = add_products(row_sum, words[word], ONES);
            ((local uint *)a_words[word])[item] = words[word];
            ((local uint *)b_words[word])[item] = b[(k / 4 + word) * 16];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
        for (int word = 0; word < 8; word++) {
            const LANES_OF(uint, 8) rows = {(uint8)(a_words[word][y], a_words[word][y + 8])};
            const LANES_OF(uint, 8) columns = {(uint8)(b_words[word][x], b_words[word][x + 8])};
#pragma unroll
            for (int i = 0; i < 8; i++)
#pragma unroll
                for (int j = 0; j < 8; j++) sums[i][j] = add_products(sums[i][j], rows.each[i], columns.each[j]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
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
