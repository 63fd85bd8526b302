// The elements that sorting would put at some ranks, along the middle axis of (outer, length, inner). Both kernels work
// on keys: unsigned integers of BITS bits that are ordered as the elements are, with NaN last.

typedef struct {
    long begin, end, x, ranks, out, partials, saved;
    long lines, length, inner, rank_count, ranks_per_line, chunks, first_pass, last_pass;
} Row;

#define PARAMETERS                                                                                        \
    JOB_TABLE, TENSOR(const Key, x), TENSOR(const long, ranks), TENSOR(Key, out), TENSOR(uint, partials), \
        TENSOR(ulong, saved), ROW

#define SIGN ((Key)((Key)1 << (BITS - 1)))
#define ONES ((Key)~(Key)0)

#if defined INFINITY_BITS
INLINE Key key_of(const Key bits) {
    return (Key)(bits & ~SIGN) > INFINITY_BITS ? ONES : bits ^ (bits & SIGN ? ONES : SIGN);
}
INLINE Key bits_of(const Key key) { return key ^ (key & SIGN ? SIGN : ONES); }
#elif defined IS_SIGNED
INLINE Key key_of(const Key bits) { return bits ^ SIGN; }
INLINE Key bits_of(const Key key) { return key ^ SIGN; }
#else
INLINE Key key_of(const Key bits) { return bits; }
INLINE Key bits_of(const Key key) { return key; }
#endif

#ifdef TARGET_CPU
#define VECTORISED _Pragma("clang loop vectorize(assume_safety)")
#define INCREMENT(counter) (counter)++
#define SYNCHRONISE
#else
#define VECTORISED _Pragma("unroll")
#define INCREMENT(counter) atomic_inc(&(counter))
#define SYNCHRONISE barrier(CLK_LOCAL_MEM_FENCE)
#endif

INLINE long start_of(const Row row, const long line) {
    return line / row.inner * row.length * row.inner + line % row.inner;
}

INLINE uint rank_of(const Row row, global const long *ranks, const long number, const long line) {
    const long rank = ranks[row.ranks_per_line ? number * row.lines + line : number];
    return MIN(MAX(rank, 0), row.length - 1);
}

// Lines of at most SHORT elements. A work-item takes LANES of them side by side. The key at a rank is the largest of
// those that have no more than that many below them.
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

kernel void select_in_short_lines(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const long first = ITEM * LANES;
    const int length = row.length, lanes = MIN(row.lines - first, LANES);
    global const Key *x = JOB_DATA(x);
    Key keys[SHORT][LANES], below[SHORT][LANES];

    if (first % row.inner + LANES <= row.inner) {
        const long start = start_of(row, first);
        for (int i = 0; i < length; i++) EACH_LANE keys[i][lane] = key_of(x[start + i * row.inner + lane]);
    } else {
        for (int lane = 0; lane < LANES; lane++) {
            const long start = start_of(row, first + MIN(lane, lanes - 1));
            for (int i = 0; i < length; i++) keys[i][lane] = key_of(x[start + i * row.inner]);
        }
    }
    for (int i = 0; i < length; i++) {
        Key count[LANES];
        EACH_LANE count[lane] = 0;
        for (int other = 0; other < length; other++) EACH_LANE count[lane] += keys[other][lane] < keys[i][lane];
        EACH_LANE below[i][lane] = count[lane];
    }
    for (long number = 0; number < row.rank_count; number++) {
        Key rank[LANES], found[LANES];
        EACH_LANE found[lane] = 0;
        EACH_LANE rank[lane] = rank_of(row, JOB_DATA(ranks), number, first + MIN(lane, lanes - 1));
        for (int i = 0; i < length; i++) EACH_LANE {
            const bool is_better = (below[i][lane] <= rank[lane]) & (keys[i][lane] > found[lane]);
            found[lane] = is_better ? keys[i][lane] : found[lane];
        }
        global Key *out = JOB_DATA(out) + number * row.lines + first;
        for (int lane = 0; lane < lanes; lane++) out[lane] = bits_of(found[lane]);
    }
}

// Longer lines. Each pass finds one more byte of a key, from the top, by counting the values of that byte among the
// keys that match so far. A work-group makes SEARCHES such searches at once, in one chunk of one line.
#define PASSES (BITS / 8)
#define SLOTS (SEARCHES * 256)  // the counters. One more takes the keys that match no search
#define COPIES 4                // of the counters, since neighbouring elements often meet the same one

typedef struct {
    ulong prefix, rank;  // the bytes found so far, and the rank among the keys that have them
} Search;

// Searches with the same prefix share the counters of the first.
INLINE uint slot_of(const Key key, const Key prefixes[SEARCHES], const int shift) {
    const Key prefix = key >> shift >> 8;
    uint slot = SLOTS;
#pragma unroll
    for (int i = SEARCHES - 1; i >= 0; i--)
        slot = prefix == prefixes[i] ? i * 256 + (uint)(key >> shift & 255) : slot;
    return slot;
}

INLINE void count(local uint counters[COPIES][SLOTS + 1], global const Key *line, const long stride, long next,
                  const long end, const Key prefixes[SEARCHES], const int shift) {
    const uint item = get_local_id(0);
    for (next += item; next + (BLOCK - 1) * GROUP < end; next += BLOCK * GROUP) {
        uint slots[BLOCK], matches = 0;
        VECTORISED for (int i = 0; i < BLOCK; i++) {
            slots[i] = slot_of(key_of(line[(next + i * GROUP) * stride]), prefixes, shift);
            matches |= slots[i] ^ SLOTS;
        }
        if (!matches) continue;
#pragma unroll
        for (int i = 0; i < BLOCK; i++)  // a CPU would mispredict the branch
            if (GROUP == 1 || slots[i] < SLOTS) INCREMENT(counters[(item + i) % COPIES][slots[i]]);
    }
    for (; next < end; next += GROUP)
        INCREMENT(counters[item % COPIES][slot_of(key_of(line[next * stride]), prefixes, shift)]);
}

// With one chunk, one launch makes all the passes. With more, each pass is a launch, which leaves its counts in
// `partials` and its searches in `saved` for the next. Both have two halves, which the passes take in turn.
kernel void select_in_long_lines(PARAMETERS) {
    local uint counters[COPIES][SLOTS + 1];
    local Search searches[SEARCHES];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const uint item = get_local_id(0);
    const long task = ITEM / GROUP / row.chunks, chunk = ITEM / GROUP % row.chunks;
    const long line = task % row.lines, first_rank = task / row.lines * SEARCHES;
    const long chunk_size = (row.length + row.chunks - 1) / row.chunks, begin = chunk * chunk_size;
    const long end = MIN(begin + chunk_size, row.length);
    global const Key *x = JOB_DATA(x) + start_of(row, line);
#define PARTIALS(pass, chunk) (JOB_DATA(partials) + ((task * 2 + (pass) % 2) * row.chunks + (chunk)) * SLOTS)
#define SAVED(pass) ((global Search *)JOB_DATA(saved) + (task * 2 + (pass) % 2) * SEARCHES)

    for (uint i = item; i < SEARCHES; i += GROUP) {
        if (row.first_pass > 0) searches[i] = SAVED(row.first_pass - 1)[i];
        else searches[i] = (Search){0, rank_of(row, JOB_DATA(ranks), MIN(first_rank + i, row.rank_count - 1), line)};
    }
    for (uint slot = item; row.first_pass > 0 && slot < SLOTS; slot += GROUP) {
        uint total = 0;
#pragma unroll 8
        for (int other = 0; other < (int)row.chunks; other++) total += PARTIALS(row.first_pass - 1, other)[slot];
        counters[0][slot] = total;
    }

    for (int pass = row.first_pass; pass <= row.last_pass; pass++) {
        Key prefixes[SEARCHES];
        SYNCHRONISE;
        for (int i = 0; i < SEARCHES; i++) prefixes[i] = searches[i].prefix;
        SYNCHRONISE;
        for (uint i = item; pass > 0 && i < SEARCHES; i += GROUP) {
            uint first = 0, byte = 0, rank = searches[i].rank;
            for (int other = SEARCHES - 1; other >= 0; other--)
                first = prefixes[other] == searches[i].prefix ? other * 256 : first;
            while (byte < 255 && rank >= counters[0][first + byte]) rank -= counters[0][first + byte++];
            searches[i] = (Search){searches[i].prefix << 8 | byte, rank};
        }
        SYNCHRONISE;
        if (pass == PASSES) break;

        for (int i = 0; i < SEARCHES; i++) prefixes[i] = searches[i].prefix;
        for (int copy = 0; copy < COPIES; copy++)
            for (uint slot = item; slot <= SLOTS; slot += GROUP) counters[copy][slot] = 0;
        SYNCHRONISE;
        const int shift = BITS - 8 - 8 * pass;
        if (GROUP == 1 && row.inner == 1) count(counters, x, 1, begin, end, prefixes, shift);  // vectorised
        else count(counters, x, row.inner, begin, end, prefixes, shift);
        SYNCHRONISE;
        for (uint slot = item; slot < SLOTS; slot += GROUP) {
            uint total = 0;
            for (int copy = 0; copy < COPIES; copy++) total += counters[copy][slot];
            counters[0][slot] = total;
        }
        for (uint slot = item; row.chunks > 1 && slot < SLOTS; slot += GROUP)
            PARTIALS(pass, chunk)[slot] = counters[0][slot];
    }

    for (uint i = item; chunk == 0 && i < SEARCHES; i += GROUP) {
        if (row.last_pass < PASSES) SAVED(row.last_pass)[i] = searches[i];
        else if (first_rank + i < row.rank_count)
            JOB_DATA(out)[(first_rank + i) * row.lines + line] = bits_of(searches[i].prefix);
    }
}
