// Any filter. A work-item computes STEP elements, each from the `taps` of a table, so one program serves all windows.
// A tap is its weight's place, and then its distance from the element along each of the AXES.

INLINE VALUE_T neighbour(const Row row, const Tensors tensors, const Index *place, const Index tap) {
    const Index lengths[AXES] = LENGTHS, modes[AXES] = MODES;
    Index offset = 0;
    for (int axis = 0; axis < AXES; axis++) {
        const Index distance = tap_at(row, tensors, tap * (AXES + 1) + 1 + axis);
        const Index at = source_index(place[axis] + distance, lengths[axis], modes[axis]);
        if (at < 0) return border_value(row, tensors, 0);
        offset = offset * lengths[axis] + at;
    }
    return operand_at(row, tensors, offset);
}

#ifdef RANK

#define TOP_BIT ((KEY_T)1 << (8 * sizeof(KEY_T) - 1))

// Keys are unsigned, and in the order of their values. NaN comes last.
INLINE KEY_T key_of(const VALUE_T value) {
    const KEY_T bits = JOIN(as_, KEY_T)(value);
#ifdef IS_FLOAT
    return value != value ? ~(KEY_T)0 : bits & TOP_BIT ? ~bits : bits | TOP_BIT;
#else
    return (VALUE_T)-1 < 0 ? bits ^ TOP_BIT : bits;
#endif
}

// Finds the key bit by bit, and in one more pass the element that has it.
INLINE VALUE_T filter_at(const Row row, const Tensors tensors, const Index *place, const Index offset) {
    KEY_T key = 0;
    VALUE_T found = 0;
    for (int bit = 8 * sizeof(KEY_T); bit >= 0; bit--) {
        const KEY_T tried = key | (bit ? (KEY_T)1 << (bit - 1) : 0);
        Index below = 0;
        for (Index tap = 0; tap < row.taps; tap++) {
            const VALUE_T element = neighbour(row, tensors, place, tap);
            below += key_of(element) < tried;
            if (key_of(element) == tried) found = bit ? found : element;
        }
        if (below <= row.rank) key = tried;
    }
    return found;
}

#else

INLINE VALUE_T filter_at(const Row row, const Tensors tensors, const Index *place, const Index offset) {
    VALUE_T total = row.identity, base = 0;
#ifdef AVERAGE
    base = operand_at(row, tensors, offset);
    base = BASE_OF(VALUE_T, base);
#endif
    for (Index tap = 0; tap < row.taps; tap++) {
        const VALUE_T weight = weight_at(row, tensors, tap_at(row, tensors, tap * (AXES + 1)));
        total = take(total, neighbour(row, tensors, place, tap), weight, base);
    }
    return RESULT(total, base);
}

#endif

kernel void filter(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index lengths[AXES] = LENGTHS, first = ITEM * STEP;
    for (Index offset = first; offset < MIN(first + STEP, row.places); offset++) {
        Index place[AXES], rest = offset;
        for (int axis = AXES - 1; axis >= 0; axis--) {
            place[axis] = REMAINDER(rest, lengths[axis]);
            rest = QUOTIENT(rest, lengths[axis]);
        }
        deliver(row, tensors, offset, filter_at(row, tensors, place, offset));
    }
}
