// For CPUs. A work-item covers STEP places, run by run along the axis X, and at each all the CHANNELS of the axis C.

kernel void map(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    Index line = QUOTIENT(ITEM * STEP, row.width), x = ITEM * STEP - line * row.width;
    for (Index left = MIN(row.places - ITEM * STEP, STEP); left > 0;) {
        Place start = place_at(row, (Place){0}, line);
        start.run = x;
        const Index end = x + run_length(row, start, MIN(row.width - x, left));
        left -= end - x;
        VECTORISED for (; x < end; x++) {
            Place place = start;
            place.X = x;
#ifdef C
#pragma unroll
            for (place.C = 0; place.C < CHANNELS; place.C++)
#endif
                store(tensors, output_offset(row, place), compute(row, tensors, place, NO_STREAMS, 0));
        }
        if (x == row.width) line++, x = 0;
    }
}
