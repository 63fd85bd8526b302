// Applies EXPRESSION to STEP elements for each work-item, LANES at a time. The expression sees the element as `x`
// and, if PARAMETER_T is defined, two parameters `a` and `b` of that type.

#ifdef PARAMETER_T
#define PARAMETERS , const PARAMETER_T a, const PARAMETER_T b
#define EVALUATE(element) evaluate(decode(element), a, b)
#else
#define PARAMETERS
#define EVALUATE(element) evaluate(decode(element))
#endif

// Scalar, because vectors would change what the expression means: no promotion, and -1 for true.
// The compiler turns the unrolled calls back into vector instructions.
INLINE OUT_T evaluate(const VALUE_T x PARAMETERS) { return ENCODE((EXPRESSION)); }

kernel void elementwise(WINDOW, TENSOR(const IN_T, source), TENSOR(OUT_T, result), const long size PARAMETERS) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    global const IN_T *from = DATA(source, cell.job) + cell.x;
    global OUT_T *to = DATA(result, cell.job) + cell.x;
    const int count = MIN(size - cell.x, STEP);

    int done = 0;
#pragma unroll 1
    for (; done + LANES <= count; done += LANES) {
        const LANES_OF(IN_T, LANES) in = {LOAD(IN_T, LANES, from + done)};
        LANES_OF(OUT_T, LANES) out;
#pragma unroll
        for (int i = 0; i < LANES; i++) out.each[i] = EVALUATE(in.each[i]);
        STORE(OUT_T, LANES, to + done, out.all);
    }
#pragma unroll 1
    for (; done < count; done++) to[done] = EVALUATE(from[done]);
}
