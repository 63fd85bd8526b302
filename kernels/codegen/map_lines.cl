// For CPUs. A work-item covers STEP places, line by line along the axis X, and at each all the CHANNELS of the axis C.

kernel void map(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    Index left = MIN(row.places - ITEM * STEP, STEP);
    for (Index line = QUOTIENT(ITEM * STEP, row.width), x = ITEM * STEP - line * row.width; left > 0; line++, x = 0) {
        const Place start = place_at(row, (Place){0}, line);
        const Index end = MIN(row.width, x + left);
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
    }
}
