// 3x3 stencils. A work-item covers ROWS rows of STEP elements, in vectors of LANES.
// IN_T is the input's type, SUM_T holds a weighted sum of nine elements, and OUT_T is the output's.

typedef VECTOR(SUM_T, LANES) Sum;

typedef struct {
    Sum left, centre, right;
} Line;

#define NARROW(sum) CONVERT(VECTOR(OUT_T, LANES), sum)
DEFINE_STORE_PART(store_elements, OUT_T, LANES)

// AFTER shifts the lanes of `v` up and puts `first` before them. BEFORE shifts them down and appends `last`.
#if LANES == 16
#define AFTER(first, v) (Sum)(first, v.s012, v.s3456, v.s789abcde)
#define BEFORE(v, last) (Sum)(v.s12345678, v.s9abc, v.sdef, last)
#elif LANES == 8
#define AFTER(first, v) (Sum)(first, v.s012, v.s3456)
#define BEFORE(v, last) (Sum)(v.s1234, v.s567, last)
#else
#define AFTER(first, v) (Sum)(first, v.s012)
#define BEFORE(v, last) (Sum)(v.s123, last)
#endif

// Maps an index just outside an axis of `size` onto it, by the border mode. Gives -1 for the border's constant.
// An index further out is no output's neighbour, so any valid one will do.
INLINE long source_index(long index, long size, int mode) {
    if ((ulong)index < size) return index;
    const long inward = mode == REFLECT && size > 1;
    return mode == CONSTANT ? -1 : index < 0 ? inward : size - 1 - inward;
}

INLINE long source_column(Image image, long x) {
#ifdef CHANNELS_LAST
    if ((ulong)x < image.width) return x;
    if (image.mode == CONSTANT || x >= image.width + image.channels) return -1;
    const long inward = image.mode == REFLECT && image.width > image.channels ? 2 * image.channels : image.channels;
    return x < 0 ? x + inward : x - inward;
#else
    return source_index(x, image.width, image.mode);
#endif
}

INLINE IN_T read_column(Image image, long row, long column) {
    return column < 0 ? image.fill : image.elements[row * image.width + column];
}

INLINE Sum load_vector(global const IN_T *from) { return CONVERT(VECTOR(SUM_T, LANES), LOAD(IN_T, LANES, from)); }

INLINE Sum load_elements(Image image, long row, long x) {
    if (x >= 0 && x + LANES <= image.width) return load_vector(image.elements + row * image.width + x);
    LANES_OF(SUM_T, LANES) elements;
#pragma unroll 1
    for (int i = 0; i < LANES; i++) elements.each[i] = read_column(image, row, source_column(image, x + i));
    return elements.all;
}

INLINE Line load_row(Image image, long y, long x) {
    Line row;
    y = source_index(y, image.height, image.mode);
    if (y < 0) {
        row.left = row.centre = row.right = (Sum)image.fill;
        return row;
    }
    row.centre = load_elements(image, y, x);
#ifdef CHANNELS_LAST
    row.left = load_elements(image, y, x - image.channels);
    row.right = load_elements(image, y, x + image.channels);
#else
    // Shifting in registers spares two unaligned loads, which a GPU would do element by element.
    row.left = AFTER((SUM_T)read_column(image, y, source_column(image, x - 1)), row.centre);
    row.right = BEFORE(row.centre, (SUM_T)read_column(image, y, source_column(image, x + LANES)));
#endif
    return row;
}

INLINE Sum lower(Sum a, Sum b) { return MIN(a, b); }
INLINE Sum higher(Sum a, Sum b) { return MAX(a, b); }
INLINE Sum smooth(Sum a, Sum b, Sum c) { return a + b + b + c; }
INLINE Sum smooth_row(Line row) { return smooth(row.left, row.centre, row.right); }
INLINE Sum sum_row(Line row) { return row.left + row.centre + row.right; }
INLINE Sum lowest(Line row) { return lower(lower(row.left, row.centre), row.right); }
INLINE Sum highest(Line row) { return higher(higher(row.left, row.centre), row.right); }
INLINE Sum middle(Sum a, Sum b, Sum c) { return higher(lower(a, b), lower(higher(a, b), c)); }
INLINE Sum middle_row(Line row) { return middle(row.left, row.centre, row.right); }

#ifdef FLOATING
#define DIVIDE(sum, divisor) ((sum) * (1.0f / (divisor)))
#else
#define DIVIDE(sum, divisor) (((sum) + (Sum)((divisor) / 2)) / (Sum)(divisor))
#endif

INLINE Sum gaussian(Line a, Line b, Line c) { return DIVIDE(smooth(smooth_row(a), smooth_row(b), smooth_row(c)), 16); }
INLINE Sum box(Line a, Line b, Line c) { return DIVIDE(sum_row(a) + sum_row(b) + sum_row(c), 9); }
INLINE Sum dilate(Line a, Line b, Line c) { return higher(higher(highest(a), highest(b)), highest(c)); }
INLINE Sum erode(Line a, Line b, Line c) { return lower(lower(lowest(a), lowest(b)), lowest(c)); }
INLINE Sum sobel_x(Line a, Line b, Line c) { return smooth(a.right - a.left, b.right - b.left, c.right - c.left); }
INLINE Sum sobel_y(Line a, Line b, Line c) { return smooth_row(c) - smooth_row(a); }

// The median of nine is the median of three: the largest of the rows' minima, the median of their medians, and the
// smallest of their maxima.
INLINE Sum median(Line a, Line b, Line c) {
    return middle(higher(higher(lowest(a), lowest(b)), lowest(c)),
                  middle(middle_row(a), middle_row(b), middle_row(c)),
                  lower(lower(highest(a), highest(b)), highest(c)));
}

// Where a row of each output goes.
typedef struct {
    global OUT_T *first, *second;
} Outputs;

INLINE void store_outputs(Outputs to, long at, Line above, Line here, Line below, long columns) {
    store_elements(to.first + at, NARROW(FIRST(above, here, below)), columns);
#ifdef SECOND
    store_elements(to.second + at, NARROW(SECOND(above, here, below)), columns);
#endif
}

#ifdef TARGET_CPU

INLINE Line load_inner_row(global const IN_T *elements, long channels) {
    return (Line){load_vector(elements - channels), load_vector(elements), load_vector(elements + channels)};
}

// Goes along the rows, to use each cache line fully. Between the edges, each neighbour is a plain unaligned load.
INLINE void filter_block(Image image, long top, long left, int rows, int columns, Outputs to) {
    const long width = image.width, channels = image.channels;
    const long inner_end = MIN(columns, width - channels - left) - LANES;
    for (int i = 0; i < rows; i++) {
        const long y = top + i, out = i * image.out_width;
        const long up = source_index(y - 1, image.height, image.mode),
                   down = source_index(y + 1, image.height, image.mode);
        for (long x = 0; x < columns; x += LANES) {
            if (up >= 0 && down >= 0 && left + x >= channels) {
                global const IN_T *elements = image.elements + left;
                for (; x <= inner_end; x += LANES)
                    store_outputs(to, out + x, load_inner_row(elements + up * width + x, channels),
                                  load_inner_row(elements + y * width + x, channels),
                                  load_inner_row(elements + down * width + x, channels), LANES);
                if (x == columns) break;
            }
            Line near[3];
#pragma unroll 1
            for (int j = 0; j < 3; j++) near[j] = load_row(image, y + j - 1, left + x);
            store_outputs(to, out + x, near[0], near[1], near[2], columns - x);
        }
    }
}

#else

// For an aligned block away from the top and bottom. With no branch between its loads, all are in flight at once.
INLINE void filter_aligned_block(Image image, long top, long left, Outputs to) {
    const long before = source_column(image, left - 1), after = source_column(image, left + LANES);
    Line near[ROWS + 2];
#pragma unroll
    for (int i = 0; i < ROWS + 2; i++) {
        global const IN_T *row = image.elements + (top + i - 1) * image.width;
        near[i].centre = CONVERT(VECTOR(SUM_T, LANES), *(global const VECTOR(IN_T, LANES) *)(row + left));
        near[i].left = AFTER((SUM_T)(before < 0 ? image.fill : row[before]), near[i].centre);
        near[i].right = BEFORE(near[i].centre, (SUM_T)(after < 0 ? image.fill : row[after]));
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) store_outputs(to, i * image.out_width, near[i], near[i + 1], near[i + 2], LANES);
}

// Slides one vector down the rows, and so loads each row once.
INLINE void filter_block(Image image, long top, long left, int rows, int columns, Outputs to) {
#ifndef CHANNELS_LAST
    const bool aligned = image.width % LANES == 0 && IS_ALIGNED(IN_T, LANES, image.elements + left);
    if (aligned && top >= 1 && top + ROWS < image.height && columns == LANES) {
        filter_aligned_block(image, top, left, to);
        return;
    }
#endif
    Line above = {0}, here = {0};
    for (int i = -2; i < rows; i++) {
        const Line below = load_row(image, top + i + 1, left);
        if (i >= 0) store_outputs(to, i * image.out_width, above, here, below, columns);
        above = here;
        here = below;
    }
}

#endif

kernel void stencil3x3(JOB_TABLE, TENSOR(const IN_T, source), TENSOR(OUT_T, first),
#ifdef SECOND
                       TENSOR(OUT_T, second),
#endif
                       ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Block block = find_block(JOB_DATA(source), row, ITEM);
    Outputs to = {JOB_DATA(first) + block.out};
#ifdef SECOND
    to.second = JOB_DATA(second) + block.out;
#endif
    filter_block(block.image, block.top, block.left, block.rows, block.columns, to);
}
