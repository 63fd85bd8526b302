// Rearranges the operands of an integer product, and sums them along K: product.cl applies the offsets by those sums.
// A word holds WORD_DEPTH elements that are neighbours along K. `flip` turns int8 into uint8, 128 higher.

DEFINE_LOAD_PART(load_elements, uchar, 8)

// The word at depth k of eight columns. Elements outside the matrix are zero.
INLINE uint8 gather_word(global const uchar *b, long columns, long column, int depth, int k, uchar flip, uint8 *sums) {
    uint8 word = 0;
#pragma unroll
    for (int i = 0; i < WORD_DEPTH; i++) {
        if (k + i >= depth) break;
        const uint8 elements = convert_uint8(load_elements(b + (k + i) * columns + column, columns - column) ^ flip);
        word |= elements << (i * 32 / WORD_DEPTH);
        *sums += elements;
    }
    return word;
}

#ifdef RUN
// For tensor cores: slabs of 128 elements of K, in which each column is a line of 128 bytes. A slab is copied
// to local memory as it is, so its 16-byte chunks are swizzled here, against bank conflicts. Within each
// group of 32, columns are ordered so that a lane's results are runs of RUN neighbours.
INLINE void store_words(global uint *packed, long pitch, long column, int chunk, const uint8 *words) {
    const LANES_OF(uint, 8) x = {words[0]}, y = {words[1]}, z = {words[2]}, w = {words[3]};
    global uint4 *group = (global uint4 *)(packed + chunk / 8 * pitch) + column / 32 * 32 * 8;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int place = column % 32 + i, lane = place / RUN % 4, result = place / (4 * RUN) * RUN + place % RUN;
        const int line = result / 2 * 8 + lane * 2 + result % 2;
        group[line * 8 + (chunk ^ line) % 8] = (uint4)(x.each[i], y.each[i], z.each[i], w.each[i]);
    }
}
#else
// Panels of 16 columns, in which the 16 words of each depth lie together.
INLINE void store_words(global uint *packed, long pitch, long column, int chunk, const uint8 *words) {
    global uint8 *panel = (global uint8 *)(packed + column / 16 * pitch + column % 16);
#pragma unroll
    for (int i = 0; i < 4; i++) panel[(chunk * 4 + i) * 2] = words[i];
}
#endif

// Packs eight columns. The SLICES work-items along a work-group's y axis share their depth, in chunks of four words.
kernel void pack_columns(WINDOW, TENSOR(uchar, b), TENSOR(uint, packed), TENSOR(uint, sums), const long columns,
                         const int depth, const int chunks, const uchar flip) {
    const Cell cell = locate(window);
    const bool inside = get_global_id(0) < window.s8;
    const int slice = get_local_id(1);
    global const uchar *b = DATA(b, cell.job) + cell.z * STRIDES(b).y;
    global uint *packed = DATA(packed, cell.job) + cell.z * STRIDES(packed).y;

    uint8 sums = 0;
    for (int chunk = slice; inside && chunk < chunks; chunk += SLICES) {
        uint8 words[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] = gather_word(b, columns, cell.x, depth, (chunk * 4 + i) * WORD_DEPTH, flip, &sums);
        store_words(packed, STRIDES(packed).z, cell.x, chunk, words);
    }

#if SLICES > 1
    local uint8 parts[SLICES][4];
    parts[slice][get_local_id(0)] = sums;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 1; slice == 0 && other < SLICES; other++) sums += parts[other][get_local_id(0)];
#endif
    if (inside && slice == 0) *(global uint8 *)(DATA(sums, cell.job) + cell.z * STRIDES(sums).y + cell.x) = sums;
}

// Each row becomes its sum, then its words. Elements beyond K meet zeros in B, so they may hold anything.
kernel void pack_rows(WINDOW, TENSOR(uchar, a), TENSOR(uint, packed), const uchar flip) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const int depth = STRIDES(a).z, words = STRIDES(packed).z - 1;
    global const uchar *row = DATA(a, cell.job) + cell.x * depth;
    global uint *packed = DATA(packed, cell.job) + cell.x * (words + 1);

    uint8 sums = 0;
    for (int k = 0; k < words * WORD_DEPTH; k += 8) {
        const uchar8 elements = load_elements(row + k, depth - k) ^ flip;
        sums += convert_uint8(elements);
#if WORD_DEPTH == 2
        STORE(ushort, 8, (global ushort *)(packed + 1) + k, convert_ushort8(elements));
#else
        STORE(uchar, 8, (global uchar *)(packed + 1) + k, elements ^ (uchar)0x80);  // signed, as vector.cl needs
#endif
    }
    const uint4 fours = sums.lo + sums.hi;
    packed[0] = fours.x + fours.y + fours.z + fours.w - flip * (words * WORD_DEPTH - depth);
}
