// The kernels of reduce.cl for GPUs. X is the last axis, and a *line* is a place along the other reduced axes.

// A work-group has teams of `size` work-items, a power of two, with one team for each of `count` things. Neighbouring
// work-items must read neighbouring elements: if those go into one result they are a team, and otherwise not.
typedef struct {
    Index number, chunk;
    uint size, member, spacing;
} Team;

INLINE Team team_of(const Row row, const Index count, const uint size, const bool is_side_by_side) {
    const uint teams = GROUP / size, item = get_local_id(0);
    const Index group = QUOTIENT(ITEM, GROUP), blocks = QUOTIENT(count + teams - 1, teams);
    Team team = {REMAINDER(group, blocks) * teams, QUOTIENT(group, blocks), size};
    team.number += is_side_by_side ? item / size : item % teams;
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

// Takes in the `count` elements from `start` on along X, or LANES of them: into `own[0]` if X is reduced, else each
// into its own.
INLINE void take_vector(const Row row, const Tensors tensors, const Place start, const Index count, Partial *own) {
    const Streams streams = load_streams(row, tensors, start, count);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        if (lane >= count) break;
        Place place = start;
        place.X += lane;
        const int which = X_IS_REDUCED ? 0 : lane;
        own[which] = accumulate(own[which], compute(row, tensors, place, streams, lane), reduced_offset(row, place));
    }
}

#if X_IS_REDUCED

// A team has one output. Its members take the lines' whole vectors in turn, and then the lines' tails.
kernel void reduce(PARAMETERS) {
    local Partial shared[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Team team = team_of(row, row.outputs, row.team, true);
    const Index step = row.chunks * row.team, first = team.chunk * row.team + team.member;
    const Index vectors = QUOTIENT(row.width, LANES), tail = REMAINDER(row.width, LANES);
    Partial own = NOTHING;
    if (team.number < row.outputs) {
        const Place kept = with_kept(row, (Place){0}, team.number);
#pragma unroll UNROLL
        for (Index next = first; next < row.lines * vectors; next += step) {
            const Index line = HAS_LINES ? QUOTIENT(next, vectors) : 0;
            Place start = with_reduced(row, kept, line);
            start.X = (next - line * vectors) * LANES;
            take_vector(row, tensors, start, LANES, &own);
        }
        for (Index line = first; tail && line < row.lines; line += step) {
            Place start = with_reduced(row, kept, line);
            start.X = vectors * LANES;
            take_vector(row, tensors, start, tail, &own);
        }
    }
    own = fold(shared, team, own);
    if (team.member == 0 && team.number < row.outputs) deliver(row, tensors, team.chunk, team.number, own);
}

#else

// A team has a vector of outputs, and its members take the lines in turn.
kernel void reduce(PARAMETERS) {
    local Partial shared[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Team team = team_of(row, row.teams, row.team, false);
    const Index step = row.chunks * row.team, first = team.chunk * row.team + team.member;
    const Index vectors = QUOTIENT(row.width + LANES - 1, LANES);
    Place kept = with_kept(row, (Place){0}, QUOTIENT(team.number, vectors));
    kept.X = REMAINDER(team.number, vectors) * LANES;
    const Index count = team.number < row.teams ? row.width - kept.X : 0;
    Partial own[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) own[lane] = NOTHING;
    if (count - LANES >= 0) {
#pragma unroll UNROLL
        for (Index line = first; line < row.lines; line += step)
            take_vector(row, tensors, with_reduced(row, kept, line), LANES, own);
    } else if (count) {
        for (Index line = first; line < row.lines; line += step)
            take_vector(row, tensors, with_reduced(row, kept, line), count, own);
    }
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        const Partial total = fold(shared, team, own[lane]);
        if (team.member == 0 && lane < count) deliver(row, tensors, team.chunk, output_offset(row, kept) + lane, total);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

#endif

kernel void finish(PARAMETERS) {
    local Partial shared[GROUP];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Team team = team_of(row, row.outputs, row.finishing_team, false);
    Partial own = NOTHING;
    if (team.number < row.outputs) {
#pragma unroll 4
        for (Index chunk = team.member; chunk < row.chunks; chunk += team.size)
            own = combine(own, PARTIALS[chunk * row.outputs + team.number]);
    }
    own = fold(shared, team, own);
    if (team.member == 0 && team.number < row.outputs) tensors.output0[team.number] = encode(RESULT(own));
}
