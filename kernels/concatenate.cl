// Lays the rows of up to four parts side by side in the result's rows, from its column `first` on.
// The parts' cells are counted row by row, and a work-item moves STEP of them, LANES at a time.
// T is unsigned: only the bits matter.

typedef struct {
    global const T *a, *b, *c, *d;
    long4 ends;  // the column at which each part ends
} Parts;

// The cells from some column to the end of their part's row.
typedef struct {
    global const T *cells;
    long length;
    long width;  // of the part
    int part;
} Run;

INLINE Run find_run(Parts parts, long row, long column) {
    const long4 ends = parts.ends;
    Run run = {parts.a};
    long start = 0, end = ends.s0;
    if (column >= ends.s0) run.cells = parts.b, run.part = 1, start = ends.s0, end = ends.s1;
    if (column >= ends.s1) run.cells = parts.c, run.part = 2, start = ends.s1, end = ends.s2;
    if (column >= ends.s2) run.cells = parts.d, run.part = 3, start = ends.s2, end = ends.s3;
    run.width = end - start;
    run.cells += row * run.width + column - start;
    run.length = end - column;
    return run;
}

#ifdef REQUANTISED
#define MAPPED(value, part) DATA(tables, 0)[(part) * 256 + (value)]
#else
#define MAPPED(value, part) (value)
#endif

#define SHORT_ROW 32
#define ADVANCE(count) \
    if ((column += (count)) == width) column = 0, row++

kernel void concatenate(WINDOW, TENSOR(const T, a), TENSOR(const T, b), TENSOR(const T, c), TENSOR(const T, d),
#ifdef REQUANTISED
                        TENSOR(const T, tables),
#endif
                        TENSOR(T, result), const long4 ends, const long rows, const long first,
                        const long result_width) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Parts parts = {DATA(a, cell.job), DATA(b, cell.job), DATA(c, cell.job), DATA(d, cell.job), ends};
    const long width = ends.s3;
    long row = cell.x / width, column = cell.x - row * width;
    int left = MIN(rows * width - cell.x, STEP);

#ifdef TARGET_CPU
    // Short rows, such as a pixel's channels, go column by column: finding a run costs more than moving it.
    if (width <= SHORT_ROW) {
        for (int i = 0; i < MIN(width, left); i++) {
            const Run run = find_run(parts, row, column);
            global T *to = DATA(result, cell.job) + row * result_width + first + column;
            for (long j = 0; i + j * width < left; j++) to[j * result_width] = MAPPED(run.cells[j * run.width], run.part);
            ADVANCE(1);
        }
        return;
    }
#endif

    while (left > 0) {
        global T *to = DATA(result, cell.job) + row * result_width + first + column;
        Run run = find_run(parts, row, column);
        const int count = MIN(run.length, left);
        LANES_OF(T, LANES) cells;
#ifndef TARGET_CPU
        // A GPU needs wide stores, so it gathers a vector from several runs where the result has no gaps.
        if (count < LANES && left == LANES && width == result_width) {
#pragma unroll
            for (int i = 0; i < LANES; i++) {
                run = find_run(parts, row, column);
                cells.each[i] = MAPPED(*run.cells, run.part);
                ADVANCE(1);
            }
            STORE(T, LANES, to, cells.all);
            return;
        }
#endif
        int done = 0;
        for (; done + LANES <= count; done += LANES) {
            cells.all = LOAD(T, LANES, run.cells + done);
#pragma unroll
            for (int i = 0; i < LANES; i++) cells.each[i] = MAPPED(cells.each[i], run.part);
            STORE(T, LANES, to + done, cells.all);
        }
#pragma unroll 1
        for (; done < count; done++) to[done] = MAPPED(run.cells[done], run.part);
        left -= count;
        ADVANCE(count);
    }
}
