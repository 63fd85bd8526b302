// For GPUs, when the loop has one axis, X. A work-item moves LANES neighbours of each stream and output at once.

#define DEFINE_LOAD(type, name) DEFINE_LOAD_PART(load_##name, type, LANES)
#define DEFINE_STORE(type, name) DEFINE_STORE_PART(store_##name, type, LANES)
EACH_STREAM(DEFINE_LOAD)
EACH_OUTPUT(DEFINE_STORE)

#define LOAD_VECTOR(type, name) const LANES_OF(type, LANES) name = {load_##name(tensors.name + first, left)};
#define DECLARE_VECTOR(type, name) LANES_OF(type, LANES) name;
#define GET_LANE(type, name) name.each[lane],
#define SET_LANE(type, name) name.each[lane] = results.name;
#define STORE_VECTOR(type, name) store_##name(tensors.name + first, name.all, left);

kernel void map(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index first = ITEM * LANES, left = row.places - first;
    EACH_STREAM(LOAD_VECTOR)
    EACH_OUTPUT(DECLARE_VECTOR)
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        const Streams streams = {0, EACH_STREAM(GET_LANE)};
        const Results results = compute(row, tensors, streams, (Place){MIN(first + lane, row.places - 1)});
        EACH_OUTPUT(SET_LANE)
    }
    EACH_OUTPUT(STORE_VECTOR)
}
