// The kernels of reduce.cl for CPUs.

// Both forms keep LANES partial results, and update them in a vectorised loop along the axis X.
#define LANE(lane) ((Partial){values[lane], extras[lane]})
#define SET_LANE(lane, partial)           \
    do {                                  \
        const Partial updated = partial;  \
        values[lane] = updated.value;     \
        extras[lane] = updated.extra;     \
    } while (0)
#define UPDATE_LANES(start, first, lanes)                                          \
    VECTORISED for (Index lane = 0; lane < lanes; lane++) {                        \
        Place place = start;                                                       \
        place.X = first + lane;                                                    \
        const VALUE_T value = compute(row, tensors, place, NO_STREAMS, 0);         \
        SET_LANE(lane, accumulate(LANE(lane), value, reduced_offset(row, place))); \
    }

kernel void reduce(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index chunk = REMAINDER(ITEM, row.chunks), block = QUOTIENT(ITEM, row.chunks);
    const Index begin = chunk * row.chunk_size, end = MIN(begin + row.chunk_size, row.count);
    VALUE_T values[LANES];
    EXTRA_T extras[LANES];
#if X_IS_REDUCED
    // The lanes share each output of the block, and are folded into one.
    const Index lanes = MIN(row.width, LANES);
    for (Index output = block * row.block_size; output < MIN((block + 1) * row.block_size, row.outputs); output++) {
        const Place kept = with_kept(row, (Place){0}, output);
        for (Index lane = 0; lane < LANES; lane++) SET_LANE(lane, NOTHING);
        for (Index line = QUOTIENT(begin, row.width), done = begin; done < end; line++) {
            const Place start = with_reduced(row, kept, line);
            const Index line_end = MIN((line + 1) * row.width, end);
            for (; done < line_end; done += LANES) {
                const Index first = done - line * row.width, count = MIN(line_end - done, LANES);
                UPDATE_LANES(start, first, count)
            }
            done = line_end;
        }
        for (Index left = lanes; left > 1; left -= left / 2) {
            VECTORISED for (Index lane = 0; lane < left / 2; lane++)
                SET_LANE(lane, combine(LANE(lane), LANE(lane + left - left / 2)));
        }
        deliver(row, tensors, chunk, output, LANE(0));
    }
#else
    // Each lane is an output, and the block is a strip of them.
    const Index strips = (row.width + LANES - 1) / LANES, first = REMAINDER(block, strips) * LANES;
    const Index lanes = MIN(row.width - first, LANES);
    Place kept = with_kept(row, (Place){0}, QUOTIENT(block, strips));
    for (Index lane = 0; lane < lanes; lane++) SET_LANE(lane, NOTHING);
    for (Index line = begin; line < end; line++) {
        const Place start = with_reduced(row, kept, line);
        UPDATE_LANES(start, first, lanes)
    }
    for (Index lane = 0; lane < lanes; lane++) {
        kept.X = first + lane;
        deliver(row, tensors, chunk, output_offset(row, kept), LANE(lane));
    }
#endif
}

kernel void finish(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    for (Index output = ITEM * LANES; output < MIN((ITEM + 1) * LANES, row.outputs); output++) {
        Partial total = NOTHING;
        for (Index chunk = 0; chunk < row.chunks; chunk++)
            total = combine(total, PARTIALS[chunk * row.outputs + output]);
        tensors.output0[output] = encode(RESULT(total));
    }
}
