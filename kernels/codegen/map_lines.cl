// For CPUs. A work-item covers STEP places, run by run along the axis X, and at each all the CHANNELS of the axis C.

INLINE void map_run(const Row row, const Tensors tensors, const Place start, const Index end) {
    VECTORISED for (Index x = start.X; x < end; x++) {
        Place place = start;
        place.X = x;
#ifdef C
#pragma unroll
        for (place.C = 0; place.C < CHANNELS; place.C++)
#endif
            store(tensors, output_offset(row, place), compute(row, tensors, place, NO_STREAMS, 0));
    }
}

// A load under a condition is many times slower, and PoCL moves no branch out of a loop. So the usual results of the
// TESTS each get a loop without branches: one passed, as in a part of a concatenation, or all, or none.
INLINE void map_run_by_case(const Row row, const Tensors tensors, Place start, const Index end) {
    const Index passed = passed_tests(row, start);
    bool is_done = false;
#if TESTS
#pragma unroll
    for (int usual = 0; usual < TESTS + 2; usual++) {
        start.passed = usual < TESTS ? 1 << usual : usual == TESTS ? (1 << TESTS) - 1 : 0;
        if (is_done || start.passed != passed) continue;
        map_run(row, tensors, start, end);
        is_done = true;
    }
#endif
    start.passed = passed;
    if (!is_done) map_run(row, tensors, start, end);
}

kernel void map(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    Index line = QUOTIENT(ITEM * STEP, row.width), x = ITEM * STEP - line * row.width;
    for (Index left = MIN(row.places - ITEM * STEP, STEP); left > 0;) {
        Place start = place_at(row, (Place){0}, line);
        start.X = x;
        const Index length = run_length(row, start, MIN(row.width - x, left));
        map_run_by_case(row, tensors, start, x + length);
        left -= length;
        x += length;
        if (x == row.width) line++, x = 0;
    }
}
