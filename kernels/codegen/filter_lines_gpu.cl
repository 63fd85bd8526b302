// A filter along one axis, for GPUs. The array is (outer, length, inner). A work-item computes a *run* of RUN
// neighbours along the axis in its registers, so it loads each element of their windows only once.

DEFINE_TAKE(take_held, HELD_T)

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// A `Window` is all that a run reads. `load_elements` gives `count` of its elements, from the one at `first` on. They
// may go a few beyond its end.
#ifdef STAGED

typedef local const HELD_T *Window;

INLINE void load_elements(const Row row, const Tensors tensors, const Window window, const Index first, const int count,
                          HELD_T *to) {
    EACH(i, RUN) if (i < count) to[i] = window[(first + i) * INNER];
}

#else

// The offset of the axis's start, and the window's first place along it.
typedef struct {
    Index start, first;
} Window;

INLINE void load_elements(const Row row, const Tensors tensors, const Window window, const Index first, const int count,
                          HELD_T *to) {
    const Index place = window.first + first;
    if (place >= 0 && place + count <= row.length) {
        EACH(i, RUN) if (i < count) to[i] = operand_at(row, tensors, window.start + (place + i) * row.inner);
        return;
    }
    Index at[RUN];
    EACH(i, RUN) if (i < count) at[i] = source_index(place + i, row.length, row.mode);
    EACH(i, RUN) if (i < count) to[i] = operand_at(row, tensors, window.start + MAX(at[i], 0) * row.inner);
    EACH(i, RUN) if (i < count && at[i] < 0) to[i] = border_value(row, tensors, 0);
}

#endif

#ifdef HAS_CORE

// The windows are no shorter than the run, so they share a core. Each adds to it the end of the elements before the
// core, and the start of those after it.
INLINE void filter_run(const Row row, const Tensors tensors, const Window window, HELD_T *totals) {
    HELD_T elements[RUN], core = row.identity;
    load_elements(row, tensors, window, 0, RUN, totals);
    EACH(i, RUN - 1) totals[RUN - 2 - i] = COMBINE(totals[RUN - 2 - i], totals[RUN - 1 - i]);
    for (Index tap = RUN; tap < row.size; tap += CORE_TAPS) {
        load_elements(row, tensors, window, tap, CORE_TAPS, elements);
        EACH(i, CORE_TAPS) if (tap + i < row.size) core = COMBINE(core, elements[i]);
    }
    load_elements(row, tensors, window, row.size, RUN - 1, elements);
    EACH(i, RUN) {
        totals[i] = COMBINE(totals[i], core);
        if (i < RUN - 1) core = COMBINE(core, elements[i]);
    }
}

#else

// The elements slide through the registers, TAPS at a time.
INLINE void filter_run(const Row row, const Tensors tensors, const Window window, HELD_T *totals) {
    HELD_T elements[RUN - 1 + TAPS], bases[RUN], weights[TAPS];
    EACH(i, RUN) totals[i] = bases[i] = row.identity;
#ifdef AVERAGE
    load_elements(row, tensors, window, row.before, RUN, bases);
    EACH(i, RUN) bases[i] = BASE_OF(HELD_T, bases[i]);
#endif
    load_elements(row, tensors, window, 0, RUN - 1, elements);
    for (Index tap = 0; tap < row.size; tap += TAPS) {
        EACH(t, TAPS) weights[t] = weight_at(row, tensors, MIN(tap + t, row.size - 1));
        load_elements(row, tensors, window, tap + RUN - 1, TAPS, elements + RUN - 1);
        EACH(t, TAPS) if (tap + t < row.size) {
            EACH(i, RUN) totals[i] = take_held(totals[i], elements[i + t], weights[t], bases[i]);
        }
        EACH(i, RUN - 1) elements[i] = elements[i + TAPS];
    }
    EACH(i, RUN) totals[i] = RESULT(totals[i], bases[i]);
}

#endif

// Stores the first `count` totals, `step` apart. All results precede the stores, so their loads are in flight at once.
INLINE void deliver_run(const Row row, const Tensors tensors, const Index offset, const Index step, const Index count,
                        const HELD_T *totals) {
    Results results[RUN];
    EACH(i, RUN) results[i] = results_at(row, tensors, offset + MIN(i, count - 1) * step, totals[i]);
    EACH(i, RUN) if (i < count) store(tensors, offset + i * step, results[i]);
}

#ifdef STAGED

// The inner axis is short, so runs that lay side by side would not make a line of memory. A *team* of work-items
// therefore moves a tile, which is `span` places of the axis, to and from its own part of local memory.

// Copies `count` places from `first` on. `start` is the offset of the axis's start.
INLINE void load_tile(const Row row, const Tensors tensors, const Index start, const Index first, const Index count,
                      const Index member, local HELD_T *tile) {
    const Index low = MAX(-first, 0) * INNER, high = MIN(count, row.length - first) * INNER;
    const Index offset = start + first * INNER;
    for (Index done = low + member; done < high; done += LOADS * row.team) {
        HELD_T elements[LOADS];
        EACH(i, LOADS) elements[i] = operand_at(row, tensors, offset + MIN(done + i * row.team, high - 1));
        EACH(i, LOADS) if (done + i * row.team < high) tile[done + i * row.team] = elements[i];
    }
    for (Index outside = member; outside < low + count * INNER - high; outside += row.team) {
        const Index i = outside < low ? outside : outside - low + high;
        const Index at = source_index(first + QUOTIENT(i, INNER), row.length, row.mode);
        if (at < 0) tile[i] = border_value(row, tensors, 0);
        else tile[i] = operand_at(row, tensors, start + at * INNER + REMAINDER(i, INNER));
    }
}

kernel void filter(PARAMETERS) {
    local HELD_T tiles[CAPACITY];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index number = (Index)ITEM >> row.team_bits, member = (Index)ITEM & (row.team - 1);
    const Index line = QUOTIENT(MIN(number, row.tiles - 1), row.spans), start = line * row.length * INNER;
    const Index first = (MIN(number, row.tiles - 1) - line * row.spans) * row.span;
    const Index count = number < row.tiles ? MIN(row.length - first, row.span) : 0;
    local HELD_T *tile = tiles + ((Index)get_local_id(0) >> row.team_bits) * row.pitch;
    if (count) load_tile(row, tensors, start, first - row.before, count + row.size - 1, member, tile);
    barrier(CLK_LOCAL_MEM_FENCE);

    // RUN is odd, so that the runs start in different banks.
    const Index place = QUOTIENT(member, INNER) * RUN;
    local HELD_T *window = tile + place * INNER + REMAINDER(member, INNER);
    HELD_T totals[RUN];
    if (place < count) filter_run(row, tensors, window, totals);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (place < count) EACH(i, RUN) window[i * INNER] = totals[i];
    barrier(CLK_LOCAL_MEM_FENCE);

    const Index own = (count * INNER - member + row.team - 1) >> row.team_bits;
    EACH(i, RUN) totals[i] = tile[member + i * row.team];
    if (own > 0) deliver_run(row, tensors, start + first * INNER + member, row.team, own, totals);
}

#else

// A *team* of work-items has runs side by side, and reads global memory itself. The next team goes on along the axis.
kernel void filter(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index number = (Index)ITEM >> row.team_bits, strip = QUOTIENT(number, row.spans);
    const Index first = (number - strip * row.spans) * RUN, column = strip * row.team + ((Index)ITEM & (row.team - 1));
    if (column >= row.columns) return;
    const Index start = column + QUOTIENT(column, row.inner) * (row.length - 1) * row.inner;
    HELD_T totals[RUN];
    filter_run(row, tensors, (Window){start, first - row.before}, totals);
    deliver_run(row, tensors, start + first * row.inner, row.inner, row.length - first, totals);
}

#endif
