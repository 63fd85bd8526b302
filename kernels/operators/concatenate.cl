// Copies up to four inputs, the parts, side by side into the result's rows, from its column `first` on.
// The parts' elements are numbered row by row, and a work-item moves STEP of them, LANES at a time.
// T is unsigned, since only the bits matter, and INDEX_T holds the result's size.

typedef INDEX_T Index;

typedef struct {
    global const T *a, *b, *c, *d, *tables;
    global T *result;
    VECTOR(INDEX_T, 4) ends;  // the column at which each part ends
    Index width, result_width;
} Parts;

typedef struct {
    Index row, column;
} Place;

// Contiguous elements: those from some place to the end of that part's row.
typedef struct {
    global const T *elements;
    Index length;
    Index width;  // of the part
    int part;
} Run;

INLINE Run find_run(Parts parts, Place place) {
    Run run = {parts.a};
    Index start = 0, end = parts.ends.s0;
    if (place.column >= parts.ends.s0) run.elements = parts.b, run.part = 1, start = end, end = parts.ends.s1;
    if (place.column >= parts.ends.s1) run.elements = parts.c, run.part = 2, start = end, end = parts.ends.s2;
    if (place.column >= parts.ends.s2) run.elements = parts.d, run.part = 3, start = end, end = parts.ends.s3;
    run.width = end - start;
    run.length = end - place.column;
    run.elements += place.row * run.width + place.column - start;
    return run;
}

INLINE global T *destination(Parts parts, Place place) {
    return parts.result + (place.row * parts.result_width + place.column);
}

INLINE Place advance(Parts parts, Place place, int elements) {
    place.column += elements;
    return place.column == parts.width ? (Place){place.row + 1, 0} : place;
}

INLINE T requantise(Parts parts, Run run, T element) {
#ifdef REQUANTISED
    return parts.tables[run.part * 256 + element];
#else
    return element;
#endif
}

INLINE void move_vector(Parts parts, Run run, int at, global T *to) {
    LANES_OF(T, LANES) elements = {LOAD(T, LANES, run.elements + at)};
#pragma unroll
    for (int i = 0; i < LANES; i++) elements.each[i] = requantise(parts, run, elements.each[i]);
    STORE(T, LANES, to + at, elements.all);
}

#ifdef TARGET_CPU

#define SHORT_ROW 32

// For short rows, such as a pixel's channels, where finding a run costs more than moving it.
INLINE void move_by_columns(Parts parts, Place place, int count) {
    for (int first = 0; first < MIN(parts.width, count); first++, place = advance(parts, place, 1)) {
        const Run run = find_run(parts, place);
        global T *to = destination(parts, place);
        for (Index row = 0; first + row * parts.width < count; row++)
            to[row * parts.result_width] = requantise(parts, run, run.elements[row * run.width]);
    }
}

INLINE void move_by_runs(Parts parts, Place place, int count) {
    while (count > 0) {
        const Run run = find_run(parts, place);
        global T *to = destination(parts, place);
        const int length = MIN(run.length, count);
        int done = 0;
        for (; done + LANES <= length; done += LANES) move_vector(parts, run, done, to);
#pragma unroll 1
        for (; done < length; done++) to[done] = requantise(parts, run, run.elements[done]);
        count -= length;
        place = advance(parts, place, length);
    }
}

INLINE void move(Parts parts, Place place, int count) {
    if (parts.width <= SHORT_ROW) move_by_columns(parts, place, count);
    else move_by_runs(parts, place, count);
}

#else

INLINE T read_element(Parts parts, Place place) {
    const Run run = find_run(parts, place);
    return requantise(parts, run, *run.elements);
}

INLINE void move(Parts parts, Place place, int count) {
    const Run run = find_run(parts, place);
    global T *to = destination(parts, place);
    if (run.length >= LANES) {
        move_vector(parts, run, 0, to);
    } else if (count == LANES && parts.width == parts.result_width) {
        // The result has no gaps between rows, so elements from several runs still make one wide store.
        LANES_OF(T, LANES) elements;
#pragma unroll
        for (int i = 0; i < LANES; i++, place = advance(parts, place, 1)) elements.each[i] = read_element(parts, place);
        STORE(T, LANES, to, elements.all);
    } else {
#pragma unroll 1
        for (int i = 0; i < count; i++, place = advance(parts, place, 1))
            *destination(parts, place) = read_element(parts, place);
    }
}

#endif

kernel void concatenate(WINDOW, TENSOR(const T, a), TENSOR(const T, b), TENSOR(const T, c), TENSOR(const T, d),
#ifdef REQUANTISED
                        TENSOR(const T, tables),
#endif
                        TENSOR(T, result), const long4 ends, const long rows, const long first,
                        const long result_width) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    Parts parts = {DATA(a, cell.job), DATA(b, cell.job), DATA(c, cell.job), DATA(d, cell.job)};
#ifdef REQUANTISED
    parts.tables = DATA(tables, 0);
#endif
    parts.result = DATA(result, cell.job) + first;
    parts.ends = CONVERT(VECTOR(INDEX_T, 4), ends);
    parts.width = ends.s3;
    parts.result_width = result_width;
    const Index start = cell.x;
    const Place place = {start / parts.width, start % parts.width};
    move(parts, place, MIN((Index)rows * parts.width - start, STEP));
}
