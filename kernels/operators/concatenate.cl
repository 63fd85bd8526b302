// Copies up to four inputs, the parts, side by side into the result's rows, from its column `first` on.
// The parts' elements are numbered row by row, and a work-item moves STEP of them, LANES at a time.
// T is unsigned, since only the bits matter, and INDEX_T holds the result's size.

typedef INDEX_T Index;

typedef struct {
    long begin, end, a, b, c, d;
#ifdef REQUANTISED
    long tables;
#endif
    long result;
    Index ends[4], rows, first, result_width, first_part;
} Row;

typedef struct {
    global const T *a, *b, *c, *d, *tables;
    global T *result;
    VECTOR(INDEX_T, 4) ends;  // the column at which each part ends
    Index rows, width, result_width;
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

#ifdef TARGET_CPU

#define SHORT_ROW 32

INLINE void move_vector(Parts parts, Run run, int at, global T *to) {
    LANES_OF(T, LANES) elements = {LOAD(T, LANES, run.elements + at)};
#pragma unroll
    for (int i = 0; i < LANES; i++) elements.each[i] = requantise(parts, run, elements.each[i]);
    STORE(T, LANES, to + at, elements.all);
}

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

// A vector is handled as four words.
DEFINE_LOAD_SHIFTED(load_shifted, 4)

// The vector that starts this many elements `before` the run. It may read another vector's length beyond that.
INLINE uint4 load_words(Parts parts, Run run, int before) {
    global const T *from = run.elements - before;
    uint4 words = IS_ALIGNED(uint, 4, from) ? *(global const uint4 *)from : load_shifted(from, sizeof(T));
#ifdef REQUANTISED
    LANES_OF(T, LANES) bytes = {as_uchar16(words)};
#pragma unroll
    for (int i = 0; i < LANES; i++) bytes.each[i] = requantise(parts, run, bytes.each[i]);
    words = as_uint4(bytes.all);
#endif
    return words;
}

// `count` elements of `first`, and the rest from `second`.
INLINE uint4 blend(uint4 first, uint4 second, int count) {
    const int4 bits = count * 8 * (int)sizeof(T) - (int4)(0, 32, 64, 96);
    const uint4 mask = bits >= 32 ? (uint4)0 : (uint4)~0u << as_uint4(MAX(bits, (int4)0));
    return (first & ~mask) | (second & mask);
}

INLINE uint4 load_across_runs(Parts parts, Place place, Run run) {
    ulong2 halves = 0;
#pragma unroll
    for (int each = 0; each < 2; each++) {
        halves = (ulong2)(halves.y, 0);
#pragma unroll
        for (int i = 0; i < LANES / 2; i++, run.elements++, run.length--, place = advance(parts, place, 1)) {
            if (run.length == 0) run = find_run(parts, place);
            halves.y |= (ulong)requantise(parts, run, *run.elements) << i * 8 * sizeof(T);
        }
    }
    return as_uint4(halves);
}

// Work-items that run side by side wait for each other, so one that meets the end of a run must not take much longer.
INLINE uint4 load_vector(Parts parts, Place place, Run run) {
    const bool crosses = run.length < LANES, has_rows_around = place.row >= 1 && place.row + 1 < parts.rows;
    const Run next = crosses ? find_run(parts, advance(parts, place, run.length)) : run;
    if (run.length < 2 * LANES && !(has_rows_around && MIN(run.width, next.width) >= 2 * LANES))
        return load_across_runs(parts, place, run);
    const uint4 words = load_words(parts, run, 0);
    return crosses ? blend(words, load_words(parts, next, run.length), run.length) : words;
}

INLINE void move(Parts parts, Place place, int count) {
    const Run run = find_run(parts, place);
    // If the result has no gaps between rows, elements from several runs still make one wide store.
    if (count == LANES && (run.length >= LANES || parts.width == parts.result_width)) {
        global T *to = destination(parts, place);
        const uint4 words = load_vector(parts, place, run);
        if (IS_ALIGNED(uint, 4, to)) *(global uint4 *)to = words;
        else JOIN(vstore, LANES)(JOIN(as_, VECTOR(T, LANES))(words), 0, to);
        return;
    }
#pragma unroll 1
    for (int i = 0; i < count; i++, place = advance(parts, place, 1)) {
        const Run run = find_run(parts, place);
        *destination(parts, place) = requantise(parts, run, *run.elements);
    }
}

#endif

kernel void concatenate(JOB_TABLE, TENSOR(const T, a), TENSOR(const T, b), TENSOR(const T, c), TENSOR(const T, d),
#ifdef REQUANTISED
                        TENSOR(const T, tables),
#endif
                        TENSOR(T, result), ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    Parts parts = {JOB_DATA(a), JOB_DATA(b), JOB_DATA(c), JOB_DATA(d)};
#ifdef REQUANTISED
    parts.tables = JOB_DATA(tables) + row.first_part * 256;
#endif
    parts.result = JOB_DATA(result) + row.first;
    parts.ends = (VECTOR(INDEX_T, 4))(row.ends[0], row.ends[1], row.ends[2], row.ends[3]);
    parts.rows = row.rows;
    parts.width = row.ends[3];
    parts.result_width = row.result_width;
    // Each step but the first starts on an aligned vector of the result.
    const Index early = (size_t)parts.result / sizeof(T) % LANES, step = ITEM * STEP;
    const Index start = ITEM ? step - early : 0, end = MIN(step + STEP - early, row.rows * parts.width);
    if (start < end) move(parts, (Place){start / parts.width, start % parts.width}, end - start);
}
