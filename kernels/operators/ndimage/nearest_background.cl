// The squared distance from each element to the nearest zero, one axis at a time. An axis is the middle one of
// (outer, length, inner), and its lines are cut into chunks. Among equally near zeros the earliest wins, as in SciPy.

#pragma OPENCL FP_CONTRACT OFF

#define FAR ((double)INFINITY)  // the squared distance until a zero is found
#define NONE (-1)

// A pass writes `squares`, and `with_indices` the flat index of each element's zero to `nearest`.
typedef struct {
    long begin, end, source, earlier, squares, nearest, work;
    double spacing;
    int length, inner, chunk, chunks, with_indices;
} Row;

#define WRITES TENSOR(double, squares), TENSOR(int, nearest), TENSOR(int, work)

INLINE double squared(const Row row, const int steps) {
    const double distance = steps * row.spacing;
    return distance * distance;
}

// A work-item's part of some neighbouring lines, from `start` to before `stop`. The first line begins at `line`.
typedef struct {
    int plane, column, lanes, number, start, stop, line;
} Chunk;

INLINE Chunk chunk_at(const Row row, const uint item, const int lanes) {
    const uint strips = ((uint)row.inner + lanes - 1) / lanes, rest = item / strips, plane = rest / row.chunks;
    const int column = (item - rest * strips) * lanes, number = rest - plane * row.chunks, start = number * row.chunk;
    const int stop = start + MIN(row.chunk, row.length - start), line = plane * row.length * row.inner + column;
    return (Chunk){plane, column, MIN(row.inner - column, lanes), number, start, stop, line};
}

#define AT(step) (chunk.line + (step) * row.inner)

// The first axis needs only the nearest zero on either side. Each chunk marks its last and first for the others.

#ifdef TARGET_CPU
#define EACH_LANE _Pragma("clang loop vectorize(assume_safety)") for (long lane = 0; lane < chunk.lanes; lane++)
#else
#define EACH_LANE for (int lane = 0; lane < 1; lane++)
#endif
#define MARKS(number, is_first) \
    (((2 * (long)chunk.plane + (is_first)) * row.chunks + (number)) * row.inner + chunk.column)

// Leaves the next zero within the chunk in `work`.
kernel void mark_zeros(JOB_TABLE, TENSOR(const uchar, source), TENSOR(int, earlier), WRITES, ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Chunk chunk = chunk_at(row, ITEM, LANES);
    int next[LANES], last[LANES];
    EACH_LANE next[lane] = last[lane] = NONE;
#pragma unroll 4
    for (int step = chunk.stop - 1; step >= chunk.start; step--) {
        global const uchar *x = JOB_DATA(source) + AT(step);
        global int *work = JOB_DATA(work) + AT(step);
        EACH_LANE {
            work[lane] = next[lane] = x[lane] ? next[lane] : step;
            last[lane] = MAX(last[lane], next[lane]);
        }
    }
    global int *marks = JOB_DATA(earlier);
    EACH_LANE marks[MARKS(chunk.number, 0) + lane] = last[lane], marks[MARKS(chunk.number, 1) + lane] = next[lane];
}

// Finds each lane's zero in the nearest chunk that has one, in the `direction` 1 or -1.
INLINE void look_beyond(const Row row, const Chunk chunk, global const int *marks, const int direction, int *found) {
    EACH_LANE found[lane] = NONE;
    int lowest = NONE;
    for (int number = chunk.number + direction; lowest == NONE && (uint)number < row.chunks; number += direction) {
        global const int *own = marks + MARKS(number, direction > 0);
        lowest = 0;
        EACH_LANE {
            const int mark = own[lane];
            found[lane] = found[lane] == NONE ? mark : found[lane];
            lowest = MIN(lowest, found[lane]);
        }
    }
}

kernel void first_axis(JOB_TABLE, TENSOR(const uchar, source), TENSOR(const int, earlier), WRITES, ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Chunk chunk = chunk_at(row, ITEM, LANES);
    int before[LANES], beyond[LANES], zeros[LANES];
    look_beyond(row, chunk, JOB_DATA(earlier), -1, before);
    look_beyond(row, chunk, JOB_DATA(earlier), 1, beyond);
#pragma unroll 4
    for (int step = chunk.start; step < chunk.stop; step++) {
        global const int *work = JOB_DATA(work) + AT(step);
        global double *squares = JOB_DATA(squares) + AT(step);
        global int *nearest = JOB_DATA(nearest) + (row.with_indices ? AT(step) : 0);
        EACH_LANE {
            const int within = work[lane], further = beyond[lane], after = within == NONE ? further : within;
            const int last = before[lane] = after == step ? step : before[lane];
            const bool is_after = (last == NONE) | ((after != NONE) & (after - step < step - last));
            const int zero = zeros[lane] = is_after ? after : last;
            squares[lane] = zero == NONE ? FAR : squared(row, zero - step);
        }
        if (row.with_indices) EACH_LANE nearest[lane] = AT(MAX(zeros[lane], 0)) + lane;
    }
}

// Along a later axis each element is a parabola: its cost so far plus the squared distance from it. The result is their
// lower envelope (Maurer, Qi and Raghavan, 2003). Nothing beyond a zero is nearer than that zero, so each run between
// two zeros has an envelope of its own, and a work-item takes the runs that start in its chunk.

typedef struct {
    int step;
    double cost;
} Site;

// Whether the parabola of `v` is nowhere the lowest of the three. SciPy's order of operations gives its roundings.
INLINE bool is_hidden(const Row row, const Site u, const Site v, const Site w) {
    const double a = (v.step - u.step) * row.spacing, b = (w.step - v.step) * row.spacing, c = a + b;
    return c * v.cost - b * u.cost - a * w.cost - a * b * c > 0;
}

// The envelope's sites, but for its last, lie in `work` at the run's own places, from the zero before it on.
#define STACKED(depth) work[AT(base + (depth))]

INLINE Site site_at(const Row row, const Chunk chunk, global const double *costs, const int step) {
    return (Site){step, costs[AT(step)]};
}

kernel void later_axis(JOB_TABLE, TENSOR(const double, source), TENSOR(const int, earlier), WRITES, ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Chunk chunk = chunk_at(row, ITEM, 1);
    global const double *costs = JOB_DATA(source);
    global const int *earlier = JOB_DATA(earlier);
    global double *squares = JOB_DATA(squares);
    global int *nearest = JOB_DATA(nearest), *work = JOB_DATA(work);

    int start = chunk.start;
    if (start > 0 && costs[AT(start - 1)] != 0)
        while (start < chunk.stop && costs[AT(start)] != 0) start++;
    for (;;) {
        for (; start < chunk.stop && costs[AT(start)] == 0; start++) {
            squares[AT(start)] = 0;
            if (row.with_indices) nearest[AT(start)] = AT(start);
        }
        if (start >= chunk.stop) return;

        const int base = MAX(start - 1, 0);
        int count = start > 0, stop = start;
        Site top = {base, 0}, below = top;
        for (; stop < row.length; stop++) {
            const Site site = site_at(row, chunk, costs, stop);
            if (site.cost == FAR) continue;
            while (count >= 2 && is_hidden(row, below, top, site)) {
                top = below;
                if (--count >= 2) below = site_at(row, chunk, costs, STACKED(count - 2));
            }
            if (count) STACKED(count - 1) = top.step;
            below = top, top = site, count++;
            if (site.cost == 0) break;
        }

        if (!count) top.cost = FAR;
#define SITE(depth) ((depth) < count - 1 ? site_at(row, chunk, costs, STACKED(depth)) : top)
        Site best = SITE(0), next = SITE(1);
        for (int step = start, depth = 1; step < stop; step++) {
            double least = best.cost + squared(row, best.step - step);
            while (depth < count) {
                const double other = next.cost + squared(row, next.step - step);
                if (least <= other) break;
                least = other, best = next, depth++;
                next = SITE(depth);
            }
            squares[AT(step)] = least;
            if (row.with_indices) nearest[AT(step)] = earlier[AT(best.step)];
        }
        start = stop;
    }
}
