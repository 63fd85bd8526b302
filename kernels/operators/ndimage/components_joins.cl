// Joins the runs that touch. A GPU's work-items share a forest, in local or global memory, and change it by atomics.

#ifdef IN_LOCAL_MEMORY
#define SPACE local
#define SLOT(run) ((run) + ((run) >> 5))  // or the first runs of all the words would lie in one bank
#else
#define SPACE global
#define SLOT(run) (run)
#endif

#ifdef TARGET_CPU
#define PARENT(run) parents[run]
#define RAISE(run, ancestor) (parents[run] = (ancestor))
#else
// A parent is only ever replaced by an earlier ancestor, so a stale one costs time and does no harm.
#ifdef PLAIN_LOADS
#define PARENT(run) ((volatile SPACE int *)parents)[SLOT(run)]
#else
#define PARENT(run) atomic_or(parents + SLOT(run), 0)
#endif
#define RAISE(run, ancestor) atomic_min(parents + SLOT(run), ancestor)
#endif

#ifdef SEEDS
#define PARENT_OR_SEEDED(run) ((run) == SEEDED ? SEEDED : PARENT(run))
#else
#define PARENT_OR_SEEDED(run) PARENT(run)
#endif

// Each run on the way is hung from its grandparent, which keeps the trees shallow.
INLINE int root_of(SPACE int *parents, int run) {
    int parent = PARENT_OR_SEEDED(run);
    for (;;) {
        const int grandparent = PARENT_OR_SEEDED(parent);
        if (grandparent == parent) return parent;
        RAISE(run, grandparent);
        run = parent, parent = grandparent;
    }
}

INLINE void join(SPACE int *parents, int a, int b) {
    for (;;) {
        a = root_of(parents, a), b = root_of(parents, b);
        const int early = MIN(a, b), late = MAX(a, b);
#ifndef TARGET_CPU
        if (early == late) return;
        // If another work-item came first, this goes on from an earlier run. So it ends, and waits for nobody.
        a = early, b = atomic_cmpxchg(parents + SLOT(late), late, early);
        if (b == late) return;
#else
        if (late != SEEDED) parents[late] = early;
        return;
#endif
    }
}

// The words that the runs may be joined to: from `low` to before `high`. Here they count from the start of `words`.
typedef struct {
    int low, high;
} Range;

#define BITS(index) ((index) >= range.low && (index) < range.high ? words[index].bits : 0)

// Joins each of the `touching` elements of a word to the one at its bit plus `place`.
INLINE void join_each(SPACE const Word *words, SPACE int *parents, const Word word, const int index, uint touching,
                      const int place) {
    for (; touching; touching &= touching - 1) {
        const int bit = POPCOUNT(~touching & (touching - 1)), other = place + bit;
        join(parents, RUN_AT(word, index, bit), RUN_AT(words[other >> 5], other >> 5, other & 31));
    }
}

// Joins the runs of `words[index]` to the earlier ones in `range`. `words` starts at the array's word `base`.
INLINE void join_word(const Row row, SPACE const Word *words, SPACE int *parents, const int base, const int index,
                      const uint column, const Range range) {
    const Word word = words[index];
    if (!word.bits) return;
    uint has_left = word.bits, has_right = word.bits;
    if (column == 0 || row.width - column <= 32) {
        has_left &= ~first_along((Axis){1, row.width}, column);
        has_right &= ~last_along((Axis){1, row.width}, column);
    }
    const uint continuing = word.bits & ~word.starts;
    if (row.joins_row) join_each(words, parents, word, index, has_left & BITS(index - 1) >> 31, index * 32 - 1);

    uint first[AXES], last[AXES];
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
        const uint phase = wrapped((base + index) * 32, row.axes[axis].period);
        first[axis] = first_along(row.axes[axis], phase);
        last[axis] = axis ? last_along(row.axes[axis], phase) : 0;  // no earlier row is further along axis 0
    }
#pragma unroll 1
    for (int earlier = 0; earlier < EARLIER_ROWS; earlier++) {
        const uint links = row.links >> 3 * earlier & 7;
        if (!links) continue;
        uint inside = word.bits, behind = 0;
#pragma unroll
        for (int axis = AXES - 1, digits = earlier; axis >= 0; axis--, digits /= 3) {
            const int step = digits % 3 - 1;
            inside &= ~(step < 0 ? first[axis] : step > 0 ? last[axis] : 0);
            behind -= step * row.axes[axis].stride;
        }
        if (!inside) continue;

        // The 34 elements of that row which lie beside this word's.
        const int place = index * 32 - (int)behind, at = (place - 1) >> 5;
        const long skipped = place - 1 - 32L * at;  // for `& 31`, LLVM makes a 5-bit integer, which Oclgrind gets wrong
        ulong beside = ((ulong)BITS(at + 1) << 32 | BITS(at)) >> skipped;
        if (skipped == 31) beside |= (ulong)BITS(at + 2) << 33;
        const uint above = beside >> 1;
        uint left = links & 1 ? inside & has_left & (uint)beside : 0;
        uint middle = links & 2 ? inside & above : 0;
        uint right = links & 4 ? inside & has_right & (uint)(beside >> 2) : 0;

        // Two runs need joining only once.
        middle &= ~(middle << 1 & continuing);
        if (row.joins_row && links & 2) left &= ~(above | continuing), right &= ~(above | continuing >> 1);
        join_each(words, parents, word, index, middle, place);
#pragma unroll 1
        for (int step = -1; left | right; step += 2, left = right, right = 0)
            join_each(words, parents, word, index, left, place + step);
    }
}

// The most words by which a run can precede one that it touches.
INLINE uint reach_of(const Row row) {
    ulong elements = 1;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) elements += row.axes[axis].stride;
    return (elements + 31) / 32;
}
