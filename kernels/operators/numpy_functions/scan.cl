// Running sums or products along the middle axis of (outer, length, inner). Each line is cut into chunks that run side
// by side. If there are several, `total` first sums each, so that `scan` can start a chunk from those before it.

#pragma OPENCL FP_CONTRACT OFF

typedef struct {
    long begin, end, x, out, totals;
    long outer, length, inner, chunks, chunk_size, team;
} Row;

#define PARAMETERS JOB_TABLE, TENSOR(const IN_T, x), TENSOR(OUT_T, out), TENSOR(SUM_T, totals), ROW

// A COMPENSATED sum keeps what rounding has taken from it.
typedef struct {
    SUM_T value, error;
} Sum;

#define NOTHING ((Sum){IDENTITY, 0})
#define TOTALS ((global Sum *)JOB_DATA(totals))

#ifdef IS_BOOL
INLINE SUM_T decode(const IN_T element) { return element != 0; }
#else
INLINE SUM_T decode(const IN_T element) { return element; }
#endif

#ifdef COMPENSATED
INLINE Sum add(const Sum sum, const SUM_T value) {
    const SUM_T rounded = sum.value + value, added = rounded - sum.value;
    return (Sum){rounded, sum.error + ((sum.value - (rounded - added)) + (value - added))};
}
// The error is NaN once the sum is not finite. It is subtracted, since adding a zero would change the sign of -0.
INLINE OUT_T result(const Sum sum) { return sum.error == sum.error ? sum.value - (0 - sum.error) : sum.value; }
#else
INLINE Sum add(const Sum sum, const SUM_T value) { return (Sum){sum.value OPERATOR value, 0}; }
INLINE OUT_T result(const Sum sum) { return sum.value; }
#endif

INLINE Sum combine(const Sum a, const Sum b) { return add((Sum){a.value, a.error + b.error}, b.value); }

// A chunk of up to LANES neighbouring lines. `first` is the place of its first element, and `totals` that of its line's
// first total. Both go on in steps of `inner`.
typedef struct {
    long number, length, lanes, first, totals;
} Chunk;

INLINE Chunk chunk_at(const Row row, const long index) {
    const long strips = (row.inner + LANES - 1) / LANES, column = index % strips * LANES;
    const long number = index / strips % row.chunks, plane = index / strips / row.chunks;
    const long start = number * row.chunk_size;
    const long length = plane < row.outer ? MIN(row.length - start, row.chunk_size) : 0;
    const long first = (plane * row.length + start) * row.inner + column;
    return (Chunk){number, length, MIN(row.inner - column, LANES), first, plane * row.chunks * row.inner + column};
}

#ifdef TARGET_CPU

#define EACH_LANE _Pragma("clang loop vectorize(assume_safety)") for (long lane = 0; lane < chunk.lanes; lane++)
#define LANE ((Sum){values[lane], errors[lane]})
#define SET_LANE(sum) { const Sum updated = sum; values[lane] = updated.value; errors[lane] = updated.error; }

// Goes through a chunk. With `out`, it starts from the earlier chunks' totals, and otherwise it leaves its own.
INLINE void run(const Row row, global const IN_T *x, global OUT_T *out, global Sum *totals, const bool has_out) {
    const Chunk chunk = chunk_at(row, ITEM);
    SUM_T values[LANES], errors[LANES];
    EACH_LANE SET_LANE(NOTHING)
    for (long earlier = 0; has_out && earlier < chunk.number; earlier++)
        EACH_LANE SET_LANE(combine(LANE, totals[chunk.totals + earlier * row.inner + lane]))
    if (row.inner == 1) {
        // As one `Sum` these would share a vector register, and each addition would wait for the last one's error.
        SUM_T value = values[0], error = errors[0];
        for (long place = chunk.first; place < chunk.first + chunk.length; place++) {
            const Sum step = add((Sum){value, -0.0f}, decode(x[place]));
            value = step.value, error += step.error;
            if (has_out) out[place] = result((Sum){value, error});
        }
        values[0] = value, errors[0] = error;
    } else {
        for (long step = 0, place = chunk.first; step < chunk.length; step++, place += row.inner) EACH_LANE {
            SET_LANE(add(LANE, decode(x[place + lane])))
            if (has_out) out[place + lane] = result(LANE);
        }
    }
    if (!has_out) EACH_LANE totals[chunk.totals + chunk.number * row.inner + lane] = LANE;
}

kernel void total(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM < row.end) run(row, JOB_DATA(x), JOB_DATA(out), TOTALS, false);
}

kernel void scan(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM < row.end) run(row, JOB_DATA(x), JOB_DATA(out), TOTALS, true);
}

#else

// A chunk has a team of neighbouring work-items, whose number is a power of two.
#define MEMBER (get_local_id(0) & (uint)(row.team - 1))

typedef struct {
    Sum before, all;  // of the members before this one, and of the whole team
} Shared;

INLINE Shared share(const Row row, local Sum *sums, Sum own) {
    const uint item = get_local_id(0), team = row.team;
    for (uint distance = 1;; distance *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[item] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (distance == team) break;
        if (MEMBER >= distance) own = combine(sums[item - distance], own);
    }
    Shared shared = {NOTHING, sums[item | (team - 1)]};
    if (MEMBER > 0) shared.before = sums[item - 1];
    return shared;
}

kernel void total(PARAMETERS) {
    local Sum sums[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Chunk chunk = chunk_at(row, ITEM / row.team);
    global const IN_T *x = JOB_DATA(x);
    Sum own = NOTHING;
#pragma unroll 4
    for (long step = MEMBER; step < chunk.length; step += row.team)
        own = add(own, decode(x[chunk.first + step * row.inner]));
    const Sum all = share(row, sums, own).all;
    if (MEMBER == 0 && chunk.length > 0) TOTALS[chunk.totals + chunk.number * row.inner] = all;
}

kernel void scan(PARAMETERS) {
    local Sum sums[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Chunk chunk = chunk_at(row, ITEM / row.team);
    global const IN_T *x = JOB_DATA(x);
    global OUT_T *out = JOB_DATA(out);
    Sum carried = NOTHING;
    for (long earlier = MEMBER; earlier < chunk.number && chunk.length > 0; earlier += row.team)
        carried = combine(carried, TOTALS[chunk.totals + earlier * row.inner]);
    carried = share(row, sums, carried).all;

    // In each turn a member takes RUN elements. Every team takes as many turns, since they share the barriers.
    for (long turn = 0; turn < row.chunk_size; turn += row.team * RUN) {
        const long start = turn + MEMBER * RUN, place = chunk.first + start * row.inner;
        SUM_T values[RUN];
        Sum own = NOTHING;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            values[i] = start + i < chunk.length ? decode(x[place + i * row.inner]) : IDENTITY;
            own = add(own, values[i]);
        }
        const Shared shared = share(row, sums, own);
        own = combine(carried, shared.before);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            own = add(own, values[i]);
            if (start + i < chunk.length) out[place + i * row.inner] = result(own);
        }
        // A lone member's own sum keeps the order of the elements, which a product of floats needs.
        carried = row.team == 1 ? own : combine(carried, shared.all);
    }
}

#endif
