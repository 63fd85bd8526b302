// Reductions. The `count` elements of each of the `outputs` are shared among `chunks` that run side by side. If there
// are several, `reduce` leaves their partial results in output1, and `finish` combines those into output0.

// COMPENSATED sums keep their rounding error in `extra`, and for ARG that is the place of the best element.
typedef struct {
    VALUE_T value;
    EXTRA_T extra;
} Partial;

#if defined COMPENSATED

#define NOTHING ((Partial){0, 0})
INLINE Partial accumulate(const Partial sum, const VALUE_T value, const Index place) {
    const VALUE_T rounded = sum.value + value, added = rounded - sum.value;
    return (Partial){rounded, sum.extra + ((sum.value - (rounded - added)) + (value - added))};
}
INLINE Partial combine(const Partial a, const Partial b) { return accumulate((Partial){a.value, a.extra + b.extra}, b.value, 0); }
// The error is NaN once the sum is not finite.
#define RESULT(sum) (sum.extra - sum.extra == 0 ? sum.value + sum.extra : sum.value)

#elif defined ARG

// As in NumPy, NaN beats every number, and of equals the first wins.
#define NOTHING ((Partial){row.identity, row.count})
INLINE Partial accumulate(const Partial best, const VALUE_T value, const Index place) {
    const bool is_nan = value != value, was_nan = best.value != best.value;
    const bool ties = (value == best.value) | (is_nan & was_nan);
    const bool wins = (value ARG best.value) | (is_nan & !was_nan) | (ties & (place < best.extra));
    return (Partial){wins ? value : best.value, wins ? place : best.extra};
}
INLINE Partial combine(const Partial a, const Partial b) { return accumulate(a, b.value, b.extra); }
#define RESULT(best) best.extra

#else

#define NOTHING ((Partial){row.identity, 0})
INLINE Partial accumulate(const Partial a, const VALUE_T value, const Index place) { return (Partial){apply(a.value, value), 0}; }
INLINE Partial combine(const Partial a, const Partial b) { return accumulate(a, b.value, 0); }
#define RESULT(total) total.value

#endif

#define PARTIALS ((global Partial *)tensors.output1)

INLINE void deliver(const Row row, const Tensors tensors, const Index chunk, const Index output, const Partial partial) {
    if (row.chunks > 1) PARTIALS[chunk * row.outputs + output] = partial;
    else tensors.output0[output] = encode(RESULT(partial));
}

#ifdef TARGET_CPU

// Both forms keep LANES partial results, and update them in a vectorised loop along the axis X.
#define LANE(lane) ((Partial){values[lane], extras[lane]})
#define SET_LANE(lane, partial)           \
    do {                                  \
        const Partial updated = partial;  \
        values[lane] = updated.value;     \
        extras[lane] = updated.extra;     \
    } while (0)
#define UPDATE_LANES(start, first, lanes)                                                                    \
    VECTORISED for (Index lane = 0; lane < lanes; lane++) {                                                  \
        Place place = start;                                                                                 \
        place.X = first + lane;                                                                              \
        SET_LANE(lane, accumulate(LANE(lane), compute(row, tensors, place), reduced_offset(row, place)));    \
    }

kernel void reduce(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index chunk = REMAINDER(ITEM, row.chunks), block = QUOTIENT(ITEM, row.chunks);
    const Index begin = chunk * row.chunk_size, end = MIN(begin + row.chunk_size, row.count);
    VALUE_T values[LANES];
    EXTRA_T extras[LANES];
#ifdef X_IS_REDUCED
    // The lanes share each output of the block, and are folded into one.
    const Index lanes = MIN(row.width, LANES);
    for (Index output = block * row.block_size; output < MIN((block + 1) * row.block_size, row.outputs); output++) {
        const Place kept = with_kept(row, (Place){0}, output);
        for (Index lane = 0; lane < LANES; lane++) SET_LANE(lane, NOTHING);
        for (Index line = QUOTIENT(begin, row.width), done = begin; done < end; line++) {
            const Place start = with_reduced(row, kept, line);
            const Index line_end = MIN((line + 1) * row.width, end);
            for (; done < line_end; done += LANES) {
                const Index first = done - line * row.width, count = MIN(line_end - done, LANES);
                UPDATE_LANES(start, first, count)
            }
            done = line_end;
        }
        for (Index left = lanes; left > 1; left -= left / 2) {
            VECTORISED for (Index lane = 0; lane < left / 2; lane++)
                SET_LANE(lane, combine(LANE(lane), LANE(lane + left - left / 2)));
        }
        deliver(row, tensors, chunk, output, LANE(0));
    }
#else
    // Each lane is an output, and the block is a strip of them.
    const Index strips = (row.width + LANES - 1) / LANES, first = REMAINDER(block, strips) * LANES;
    const Index lanes = MIN(row.width - first, LANES);
    Place kept = with_kept(row, (Place){0}, QUOTIENT(block, strips));
    for (Index lane = 0; lane < lanes; lane++) SET_LANE(lane, NOTHING);
    for (Index line = begin; line < end; line++) {
        const Place start = with_reduced(row, kept, line);
        UPDATE_LANES(start, first, lanes)
    }
    for (Index lane = 0; lane < lanes; lane++) {
        kept.X = first + lane;
        deliver(row, tensors, chunk, output_offset(row, kept), LANE(lane));
    }
#endif
}

kernel void finish(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    for (Index output = ITEM * LANES; output < MIN((ITEM + 1) * LANES, row.outputs); output++) {
        Partial total = NOTHING;
        for (Index chunk = 0; chunk < row.chunks; chunk++) total = combine(total, PARTIALS[chunk * row.outputs + output]);
        tensors.output0[output] = encode(RESULT(total));
    }
}

#else

// A work-group has teams of `size` work-items, a power of two, with one team for each output. Neighbouring work-items
// must read neighbouring elements. So if the last axis is reduced they are a team, and otherwise in different teams.
typedef struct {
    Index output, chunk;
    uint size, member, spacing;
} Team;

INLINE Team team_of(const Row row, const uint size, const bool is_side_by_side) {
    const uint teams = GROUP / size, item = get_local_id(0);
    const Index group = QUOTIENT(ITEM, GROUP), blocks = QUOTIENT(row.outputs + teams - 1, teams);
    Team team = {REMAINDER(group, blocks) * teams, QUOTIENT(group, blocks), size};
    team.output += is_side_by_side ? item / size : item % teams;
    team.member = is_side_by_side ? item % size : item / teams;
    team.spacing = is_side_by_side ? 1 : teams;
    return team;
}

// Gives the team's first member the whole team's result.
INLINE Partial fold(local Partial *shared, const Team team, Partial own) {
    const uint item = get_local_id(0);
    for (uint distance = team.size / 2; distance > 0; distance /= 2) {
        if (team.member >= distance && team.member < 2 * distance) shared[item] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (team.member < distance) own = combine(own, shared[item + distance * team.spacing]);
    }
    return own;
}

kernel void reduce(PARAMETERS) {
    local Partial shared[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Team team = team_of(row, row.team, LAST_IS_REDUCED);
    const Place kept = with_kept(row, (Place){0}, MIN(team.output, row.outputs - 1));
    const Index step = row.chunks * row.team;
    Index next = team.output < row.outputs ? team.chunk * row.team + team.member : row.count;
    Partial own = NOTHING;
    // All the loads of one turn are in flight at once.
    for (; next + (UNROLL - 1) * step < row.count; next += UNROLL * step) {
        VALUE_T values[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; i++) values[i] = compute(row, tensors, with_reduced(row, kept, next + i * step));
#pragma unroll
        for (int i = 0; i < UNROLL; i++) own = accumulate(own, values[i], next + i * step);
    }
    for (; next < row.count; next += step) own = accumulate(own, compute(row, tensors, with_reduced(row, kept, next)), next);
    own = fold(shared, team, own);
    if (team.member == 0 && team.output < row.outputs) deliver(row, tensors, team.chunk, team.output, own);
}

kernel void finish(PARAMETERS) {
    local Partial shared[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Team team = team_of(row, row.finishing_team, false);
    Partial own = NOTHING;
    for (Index chunk = team.member; chunk < row.chunks && team.output < row.outputs; chunk += team.size)
        own = combine(own, PARTIALS[chunk * row.outputs + team.output]);
    own = fold(shared, team, own);
    if (team.member == 0 && team.output < row.outputs) tensors.output0[team.output] = encode(RESULT(own));
}

#endif
