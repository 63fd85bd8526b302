// 3x3 stencils. A file for CPUs or one for GPUs follows, and defines `filter_block`.
// IN_T is the input's type, SUM_T holds a weighted sum of nine elements, and OUT_T is the output's.

typedef VECTOR(SUM_T, LANES) Sum;

typedef struct {
    Sum left, centre, right;
} Line;

#define NARROW(sum) CONVERT(VECTOR(OUT_T, LANES), sum)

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
INLINE Index source_index(Index index, Index size, int mode) {
    if ((Unsigned)index < size) return index;
    const Index inward = mode == REFLECT && size > 1;
    return mode == CONSTANT ? -1 : index < 0 ? inward : size - 1 - inward;
}

INLINE Index source_column(Image image, Index x) {
#ifdef CHANNELS_LAST
    if ((Unsigned)x < image.width) return x;
    if (image.mode == CONSTANT || x >= image.width + image.channels) return -1;
    const Index inward = image.mode == REFLECT && image.width > image.channels ? 2 * image.channels : image.channels;
    return x < 0 ? x + inward : x - inward;
#else
    return source_index(x, image.width, image.mode);
#endif
}

INLINE IN_T read_column(Image image, Index row, Index column) {
    return column < 0 ? image.fill : image.elements[row * image.width + column];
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

INLINE void filter_block(Block block, Outputs to);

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
    filter_block(block, to);
}
