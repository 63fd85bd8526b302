// Connected components on a CPU: the strips side by side, then one work-item for what crosses them, then the output.

#define WORDS ((global Word *)JOB_DATA(words))

INLINE Range strip_at(const Row row, const int first) { return (Range){first, MIN(first + row.strip, row.word_count)}; }

kernel void join_strips(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    global const uchar *x = JOB_DATA(x);
    global Word *words = WORDS;
    global int *parents = JOB_DATA(parents);
    const Range strip = strip_at(row, ITEM * row.strip);
    uint column = strip.low * 32 % row.width;
    for (int index = strip.low, run = index * 32; index < strip.high; index++) {
        const uint8 bytes = load_elements(x + index * 32, row.size - index * 32);
        const uint bits = mask_of(bytes);
        const Word word = {bits, bits ? starts_of(row, bits, column) : 0, run};
        words[index] = word;
        if (bits) {
            const uint seeds = seeds_of(bytes);
#pragma clang loop vectorize(disable) unroll(disable)
            for (uint starts = word.starts; starts; starts &= starts - 1, run++)
                parents[run] = lowest_run(bits, starts) & seeds ? SEEDED : run;
            join_word(row, words, parents, 0, index, column, strip);
        }
        column = wrapped(column + 32, row.width);
    }
}

// Afterwards `parents` has each run's label, or with SEEDS whether it is joined to one.
kernel void join_borders(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    global const Word *words = WORDS;
    global int *parents = JOB_DATA(parents);
    for (uint first = row.strip; first < row.word_count; first += row.strip) {
        const int end = MIN(strip_at(row, first).high, first + reach_of(row));
        for (int index = first; index < end; index++)
            join_word(row, words, parents, 0, index, index * 32 % row.width, (Range){0, first});
    }
    int count = 0;
    for (uint first = 0; first < row.word_count; first += row.strip) {
        const Word last = words[strip_at(row, first).high - 1];
        for (int run = first * 32; run < last.first_run + POPCOUNT(last.starts); run++) {
            const int parent = parents[run];
#ifdef SEEDS
            parents[run] = parent == SEEDED || (parent != run && parents[parent]);
#else
            const int inherited = parents[parent];
            count += parent == run;
            parents[run] = parent == run ? count : inherited;
#endif
        }
    }
#ifndef SEEDS
    *JOB_DATA(count) = count;
#endif
}

kernel void write_out(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    global const Word *words = WORDS;
    global const int *values = JOB_DATA(parents);
    const Range strip = strip_at(row, ITEM * row.strip);
    for (int index = strip.low; index < strip.high; index++) {
        const Word word = words[index];
        const uint count = row.size - index * 32;
#ifdef SEEDS
        global uchar *to = JOB_DATA(out) + index * 32;
        uint kept = 0;
        for (uint starts = word.starts, run = word.first_run; starts; starts &= starts - 1, run++)
            kept |= lowest_run(word.bits, starts) & -values[run];
        if (count >= 32) STORE(uint, 8, to, UNPACKED((uint8)kept >> QUADS, row.off, row.on));
        else for (uint bit = 0; bit < count; bit++) to[bit] = kept >> bit & 1 ? row.on : row.off;
#else
        global int *to = JOB_DATA(out) + index * 32;
        if (count < 32) {
            for (uint bit = 0; bit < count; bit++)
                to[bit] = word.bits >> bit & 1 ? values[RUN_AT(word, index, bit)] : 0;
            break;
        }
        int8 labels[4] = {0, 0, 0, 0};
        for (uint starts = word.starts, run = word.first_run; starts; starts &= starts - 1, run++) {
            const uint8 own = lowest_run(word.bits, starts), lanes = (uint8)(1, 2, 4, 8, 16, 32, 64, 128);
#pragma unroll
            for (int i = 0; i < 4; i++) labels[i] |= ((own & lanes << 8 * i) != 0) & values[run];
        }
#pragma unroll
        for (int i = 0; i < 4; i++) STORE(int, 8, to + 8 * i, labels[i]);
#endif
    }
}
