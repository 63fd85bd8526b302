// Looks up STEP elements for each work-item, LANES at a time. Both types are unsigned: only the bits matter.

kernel void table_lookup(WINDOW, TENSOR(const IN_T, source), TENSOR(const OUT_T, table), TENSOR(OUT_T, result),
                         const long size) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    global const IN_T *from = DATA(source, cell.job) + cell.x;
    global const OUT_T *entries = DATA(table, 0);
    global OUT_T *to = DATA(result, cell.job) + cell.x;
    const int count = MIN(size - cell.x, STEP);

    int done = 0;
#ifndef TARGET_CPU  // on a CPU, moving elements in and out of vectors costs more than it saves
    if (count == LANES) {
        const LANES_OF(IN_T, LANES) in = {LOAD(IN_T, LANES, from)};
        LANES_OF(OUT_T, LANES) out;
#pragma unroll
        for (; done < LANES; done++) out.each[done] = entries[in.each[done]];
        STORE(OUT_T, LANES, to, out.all);
    }
#endif
    for (; done < count; done++) to[done] = entries[from[done]];
}
