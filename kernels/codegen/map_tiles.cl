// For transposes: the inputs are dense along the axis Y, and the outputs along X. It goes tile by tile of TILE x TILE.

INLINE Place corner_of(const Row row, const Index tile) {
    const Index across = (row.width + TILE - 1) / TILE, down = (row.height + TILE - 1) / TILE;
    Place place = place_at(row, (Place){0}, QUOTIENT(tile, across * down));
    place.Y = REMAINDER(QUOTIENT(tile, across), down) * TILE;
    place.X = REMAINDER(tile, across) * TILE;
    return place;
}

#ifdef TARGET_CPU

// A tile is one work-item's, and stays in the cache.
kernel void map(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Place corner = corner_of(row, ITEM);
    const Index bottom = MIN(corner.Y + TILE, row.height), right = MIN(corner.X + TILE, row.width);
    Place place = corner;
    for (; place.Y < bottom; place.Y++)
        for (place.X = corner.X; place.X < right; place.X++)
            store(tensors, output_offset(row, place), compute(row, tensors, place, NO_STREAMS, 0));
}

#else

#if LANES > 1
EACH_OUTPUT(DEFINE_STORE)
#endif

// A tile is one work-group's. It is read along Y and written along X, by way of local memory.
kernel void map(PARAMETERS) {
    local Results tile[TILE][TILE + PADDING];  // the padding spreads a column over the banks
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Place corner = corner_of(row, QUOTIENT(ITEM, GROUP));
    Place place = corner;
#pragma unroll UNROLL
    for (uint done = 0; done < TILE * TILE; done += GROUP * LANES) {
        const uint at = done + get_local_id(0) * LANES, x = at / TILE, y = at % TILE;
        const Index first = MIN(corner.Y + (Index)y, row.height - 1);
        place.X = MIN(corner.X + (Index)x, row.width - 1);
        place.Y = first;
        const Streams streams = load_streams(row, tensors, place, row.height - first);
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            place.Y = MIN(first + lane, row.height - 1);
            tile[x][y + lane] = compute(row, tensors, place, streams, lane);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll UNROLL
    for (uint done = 0; done < TILE * TILE; done += GROUP * LANES) {
        const uint at = done + get_local_id(0) * LANES, y = at / TILE, x = at % TILE;
        place.Y = corner.Y + y;
        place.X = corner.X + x;
        if (place.Y >= row.height || place.X >= row.width) continue;
        const Index offset = output_offset(row, place), count = row.width - place.X;
#if LANES > 1
        EACH_OUTPUT(VECTOR_MEMBER)
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            const Results results = tile[x + lane][y];
            EACH_OUTPUT(SET_RESULT)
        }
        EACH_OUTPUT(STORE_VECTOR)
#else
        store(tensors, offset, tile[x][y]);
#endif
    }
}

#endif
