// Applies EXPRESSION, over the cell `x`, to LANES cells for each work-item.

// Scalar, because vectors would change what the expression means: no promotion, and -1 for true.
// The compiler turns the unrolled calls back into vector instructions.
INLINE OUT_T evaluate(const VALUE_T x) { return ENCODE((EXPRESSION)); }

kernel void elementwise(WINDOW, TENSOR(const IN_T, source), TENSOR(OUT_T, result), const long size) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    global const IN_T *from = DATA(source, cell.job) + cell.x;
    global OUT_T *to = DATA(result, cell.job) + cell.x;

    if (cell.x + LANES > size) {
#pragma unroll 1
        for (int i = 0; i < size - cell.x; i++) to[i] = evaluate(decode(from[i]));
        return;
    }
    const LANES_OF(IN_T, LANES) in = {LOAD(IN_T, LANES, from)};
    LANES_OF(OUT_T, LANES) out;
#pragma unroll
    for (int i = 0; i < LANES; i++) out.each[i] = evaluate(decode(in.each[i]));
    STORE(OUT_T, LANES, to, out.all);
}
