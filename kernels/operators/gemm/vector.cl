// The integer product on a CPU. A work-item makes a tile, in blocks whose sums stay in vector registers.

// With six rows, the sums nearly fill the registers. Only VNNI, which needs none for its products, then does not spill.
#define BLOCK_ROWS (WORD_DEPTH == 4 ? 6 : 4)

// Adds the products of the elements in each word of `a` and `b`. Elements of A are signed if four share a word.
INLINE uint8 add_products(uint8 sums, uint8 a, uint8 b) {
#if WORD_DEPTH == 4
    // Assembly, because a compiler that is older than the processor does not offer the built-in.
    __asm__("vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(b), "x"(a));
    return sums;
#elif defined(AVX2) && defined(__AVX2__)
    // The instruction for 8-bit elements saturates at 16 bits, so the elements come widened.
    return sums + as_uint8(__builtin_ia32_pmaddwd256(as_short16(a), as_short16(b)));
#else
    // The product of two elements fits 16 bits.
    const uint8 products = as_uint8(as_ushort16(a) * as_ushort16(b));
    return sums + (products & 0xFFFF) + (products >> 16);
#endif
}

kernel void product(PRODUCT_ARGUMENTS(uint)) {
    const Tile tile = TILE(get_group_id(0));
    const long bottom = MIN(tile.row + TILE_ROWS, ROWS), right = MIN(tile.column + TILE_COLUMNS, COLUMNS);
    const long pitch = STRIDES(a).z;
    global OUT_T *out = MATRIX(out, tile);

    for (long column = tile.column; column < right; column += 16) {
        global const uint8 *panel = (global const uint8 *)(MATRIX(b, tile) + column / 16 * STRIDES(b).z);
        global const uint8 *column_sums = (global const uint8 *)(MATRIX(column_sums, tile) + column);

        for (long row = tile.row; row < bottom; row += BLOCK_ROWS) {
            global const uint *a[BLOCK_ROWS];
            uint8 sums[BLOCK_ROWS][2];
#pragma unroll
            for (int i = 0; i < BLOCK_ROWS; i++) {
                a[i] = MATRIX(a, tile) + MIN(row + i, bottom - 1) * pitch;
                // Signed elements of A are 128 too low.
                for (int j = 0; j < 2; j++) sums[i][j] = WORD_DEPTH == 4 ? column_sums[j] * 128 : 0;
            }

#pragma unroll 1
            for (long word = 0; word < pitch - 1; word++) {
                const uint8 low = panel[2 * word], high = panel[2 * word + 1];
#pragma unroll
                for (int i = 0; i < BLOCK_ROWS; i++) {
                    sums[i][0] = add_products(sums[i][0], (uint8)a[i][1 + word], low);
                    sums[i][1] = add_products(sums[i][1], (uint8)a[i][1 + word], high);
                }
            }

            // A copy that may be indexed at run time, so that the output stage is compiled only once.
            uint4 block[BLOCK_ROWS][4];
#pragma unroll
            for (int i = 0; i < BLOCK_ROWS; i++)
                for (int j = 0; j < 2; j++) block[i][2 * j] = sums[i][j].lo, block[i][2 * j + 1] = sums[i][j].hi;
            for (int j = 0; j < 4 && column + 4 * j < COLUMNS; j++) {
                // Loaded for each block, since Rusticl 25.0 miscompiles a private array of these.
                const Columns columns = COLUMNS_AT(tile, column + 4 * j);
                for (int i = 0; i < MIN(bottom - row, BLOCK_ROWS); i++) {
                    const uint row_sum = MATRIX(a, tile)[(row + i) * pitch];
                    store_outputs(out + (row + i) * COLUMNS + column + 4 * j, FINISH(block[i][j], row_sum, columns),
                                  COLUMNS - column - 4 * j);
                }
            }
        }
    }
}
