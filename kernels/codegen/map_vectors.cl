// For GPUs, when the loop has one axis. A work-item moves LANES neighbours of each stream and output at once.

EACH_OUTPUT(DEFINE_STORE)

kernel void map(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index offset = ITEM * LANES, count = row.places - offset;
    const Streams streams = load_streams(row, tensors, (Place){offset}, count);
    EACH_OUTPUT(VECTOR_MEMBER)
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        const Results results = compute(row, tensors, (Place){MIN(offset + lane, row.places - 1)}, streams, lane);
        EACH_OUTPUT(SET_RESULT)
    }
    EACH_OUTPUT(STORE_VECTOR)
}
