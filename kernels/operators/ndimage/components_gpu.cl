// Connected components on a GPU. A work-group has a strip of GROUP words, one for each of its work-items.

#define WORDS ((global uint2 *)JOB_DATA(words))

INLINE Word as_word(const uint2 pair) { return (Word){pair.x, pair.y}; }

#ifdef IN_LOCAL_MEMORY

kernel void join_strips(PARAMETERS) {
    local Word words[GROUP];
    local int parents[33 * GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const int index = ITEM, own = get_local_id(0), base = index - own;
    const bool is_inside = index < row.word_count;
    const uint8 bytes = is_inside ? load_elements(JOB_DATA(x) + index * 32, row.size - index * 32) : 0;
    const uint bits = mask_of(bytes), seeds = seeds_of(bytes), column = index * 32 % row.width;
    const Word word = {bits, starts_of(row, bits, column)};
    words[own] = word;
    if (is_inside) WORDS[index] = (uint2)(word.bits, word.starts);
    for (uint starts = word.starts, run = own * 32; starts; starts &= starts - 1, run++)
        parents[SLOT(run)] = lowest_run(bits, starts) & seeds ? SEEDED : (int)run;
    barrier(CLK_LOCAL_MEM_FENCE);
    join_word(row, words, parents, base, own, column, (Range){0, GROUP});
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int run = own * 32; run < own * 32 + POPCOUNT(word.starts); run++) {
        const int root = root_of(parents, run);
        JOB_DATA(parents)[base * 32 + run] = root == SEEDED ? SEEDED : base * 32 + root;
    }
}

#else

kernel void join_borders(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.word_count || get_local_id(0) >= reach_of(row)) return;
    const Range before = {0, ITEM - get_local_id(0)};
    join_word(row, (global const Word *)WORDS, JOB_DATA(parents), 0, ITEM, (uint)ITEM * 32 % row.width, before);
}

#ifdef SEEDS

kernel void write_out(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.word_count) return;
    const uint index = ITEM, count = row.size - index * 32;
    const Word word = as_word(WORDS[index]);
    uint kept = 0;
    for (uint starts = word.starts, run = index * 32; starts; starts &= starts - 1, run++)
        if (root_of(JOB_DATA(parents), run) == SEEDED) kept |= lowest_run(word.bits, starts);
    global uchar *to = JOB_DATA(out) + index * 32;
    if (count >= 32 && (size_t)to % 16 == 0) {
        const uint8 bytes = UNPACKED((uint8)kept >> QUADS, row.off, row.on);
        ((global uint4 *)to)[0] = bytes.lo, ((global uint4 *)to)[1] = bytes.hi;
    } else for (uint bit = 0; bit < MIN(count, 32u); bit++) to[bit] = kept >> bit & 1 ? row.on : row.off;
}

#else

// For each word: a bit for each of its runs that is a root, and the count of the strip's earlier roots.
#define ROOTS ((global uint2 *)JOB_DATA(roots))

// Leaves the running sums of the work-items' values in `sums`.
INLINE void accumulate(local uint *sums, uint value) {
    const uint own = get_local_id(0);
    for (uint distance = 1;; distance *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[own] = value;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (distance == GROUP) break;
        if (own >= distance) value += sums[own - distance];
    }
}

// Also hangs each run from its root.
kernel void count_roots(PARAMETERS) {
    local uint sums[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    global int *parents = JOB_DATA(parents);
    const int index = ITEM, runs = index < row.word_count ? POPCOUNT(WORDS[index].y) : 0;
    uint roots = 0;
    for (int number = 0; number < runs; number++) {
        const int run = index * 32 + number, root = root_of(parents, run);
        if (root == run) roots |= 1u << number;
        else RAISE(run, root);
    }
    accumulate(sums, POPCOUNT(roots));
    if (roots) ROOTS[index] = (uint2)(roots, sums[get_local_id(0)] - POPCOUNT(roots));
    if (get_local_id(0) == 0) JOB_DATA(totals)[index / GROUP] = sums[GROUP - 1];
}

// One work-group replaces each strip's count of roots by that of all the earlier strips.
kernel void add_up_strips(PARAMETERS) {
    local uint sums[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    global uint *totals = JOB_DATA(totals);
    const uint strips = (row.word_count + GROUP - 1) / GROUP, share = (strips + GROUP - 1) / GROUP;
    const uint first = get_local_id(0) * share, end = MIN(first + share, strips);
    uint sum = 0;
    for (uint strip = first; strip < end; strip++) sum += totals[strip];
    accumulate(sums, sum);
    sum = sums[get_local_id(0)] - sum;
    for (uint strip = first; strip < end; strip++) {
        const uint total = totals[strip];
        totals[strip] = sum, sum += total;
    }
    if (get_local_id(0) == 0) *JOB_DATA(count) = sums[GROUP - 1];
}

// A work-item has four elements, so that neighbours store side by side.
kernel void write_out(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const uint place = ITEM * 4, index = place / 32;
    const Word word = as_word(WORDS[index]);
    LANES_OF(int, 4) labels = {(int4)0};
    int known = -1, label = 0;
#pragma unroll
    for (uint lane = 0; lane < 4; lane++) {
        const uint bit = place % 32 + lane;
        if (!(word.bits >> bit & 1)) continue;
        const int run = RUN_AT(word, index, bit);
        if (run != known) {
            const uint root = JOB_DATA(parents)[known = run];
            const uint2 roots = ROOTS[root / 32];
            label = JOB_DATA(totals)[root / 32 / GROUP] + roots.y + POPCOUNT(roots.x << (31 - root % 32));
        }
        labels.each[lane] = label;
    }
    global int *to = JOB_DATA(out) + place;
    if (row.size - place >= 4) STORE(int, 4, to, labels.all);
    else {
#pragma unroll
        for (uint lane = 0; lane < 3; lane++)
            if (lane < row.size - place) to[lane] = labels.each[lane];
    }
}

#endif
#endif
