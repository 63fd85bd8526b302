// For GPUs, with any axes. Neighbouring work-items take neighbouring elements, so no width or alignment is slower than
// another. Each takes STEP of them, and computes all before it stores any, so that their loads are in flight at once.

#define RUN 32  // the work-items that go through memory side by side

kernel void map(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index first = QUOTIENT(ITEM, RUN) * RUN * STEP + REMAINDER(ITEM, RUN);
    Results results[STEP];
#pragma unroll
    for (int i = 0; i < STEP; i++) {
        const Place place = place_at(row, (Place){0}, MIN(first + i * RUN, row.places - 1));
        results[i] = compute(row, tensors, place, NO_STREAMS, 0);
    }
#pragma unroll
    for (int i = 0; i < STEP; i++)
        if (first + i * RUN < row.places) store(tensors, first + i * RUN, results[i]);
}
