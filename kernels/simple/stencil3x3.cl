// 3x3 stencils. A work-item slides down ROWS rows of LANES cells, so it loads each row once.
// IN_T is the input's type, SUM_T holds a weighted sum of nine cells, and OUT_T is the output's.

typedef VECTOR(SUM_T, LANES) Sum;

typedef struct {
    Sum left, centre, right;
} Row;

#define NARROW(sum) CONVERT(VECTOR(OUT_T, LANES), sum)
DEFINE_STORE_PART(store_cells, OUT_T, LANES)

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

// The index that stands for one just outside an axis of `size`, or -1 where the constant does.
// An index further out is no output's neighbour, so any valid one will do.
INLINE long fold_once(long index, long size, int mode) {
    if ((ulong)index < size) return index;
    const long inward = mode == REFLECT && size > 1;
    return mode == CONSTANT ? -1 : index < 0 ? inward : size - 1 - inward;
}

INLINE long fold_near(Image image, long x) {
#ifdef CHANNELS_LAST
    if ((ulong)x < image.width) return x;
    if (image.mode == CONSTANT || x >= image.width + image.channels) return -1;
    const long inward = image.mode == REFLECT && image.width > image.channels ? 2 * image.channels : image.channels;
    return x < 0 ? x + inward : x - inward;
#else
    return fold_once(x, image.width, image.mode);
#endif
}

INLINE IN_T read_column(Image image, long row, long column) {
    return column < 0 ? image.fill : image.cells[row * image.width + column];
}

INLINE Sum load_cells(Image image, long row, long x) {
    if (x >= 0 && x + LANES <= image.width)
        return CONVERT(VECTOR(SUM_T, LANES), LOAD(IN_T, LANES, image.cells + row * image.width + x));
    LANES_OF(SUM_T, LANES) cells;
#pragma unroll 1
    for (int i = 0; i < LANES; i++) cells.each[i] = read_column(image, row, fold_near(image, x + i));
    return cells.all;
}

INLINE Row load_row(Image image, long y, long x) {
    Row row;
    y = fold_once(y, image.height, image.mode);
    if (y < 0) {
        row.left = row.centre = row.right = (Sum)image.fill;
        return row;
    }
    row.centre = load_cells(image, y, x);
#ifdef CHANNELS_LAST
    row.left = load_cells(image, y, x - image.channels);
    row.right = load_cells(image, y, x + image.channels);
#else
    // Shifting in registers spares two unaligned loads, which a GPU would do cell by cell.
    row.left = AFTER((SUM_T)read_column(image, y, fold_near(image, x - 1)), row.centre);
    row.right = BEFORE(row.centre, (SUM_T)read_column(image, y, fold_near(image, x + LANES)));
#endif
    return row;
}

INLINE Sum lower(Sum a, Sum b) { return MIN(a, b); }
INLINE Sum higher(Sum a, Sum b) { return MAX(a, b); }
INLINE Sum smooth(Sum a, Sum b, Sum c) { return a + b + b + c; }
INLINE Sum smooth_row(Row row) { return smooth(row.left, row.centre, row.right); }
INLINE Sum sum_row(Row row) { return row.left + row.centre + row.right; }
INLINE Sum lowest(Row row) { return lower(lower(row.left, row.centre), row.right); }
INLINE Sum highest(Row row) { return higher(higher(row.left, row.centre), row.right); }
INLINE Sum middle(Sum a, Sum b, Sum c) { return higher(lower(a, b), lower(higher(a, b), c)); }
INLINE Sum middle_row(Row row) { return middle(row.left, row.centre, row.right); }

#ifdef FLOATING
#define DIVIDE(sum, divisor) ((sum) * (1.0f / (divisor)))
#else
#define DIVIDE(sum, divisor) (((sum) + (Sum)((divisor) / 2)) / (Sum)(divisor))
#endif

INLINE Sum gaussian(Row a, Row b, Row c) { return DIVIDE(smooth(smooth_row(a), smooth_row(b), smooth_row(c)), 16); }
INLINE Sum box(Row a, Row b, Row c) { return DIVIDE(sum_row(a) + sum_row(b) + sum_row(c), 9); }
INLINE Sum dilate(Row a, Row b, Row c) { return higher(higher(highest(a), highest(b)), highest(c)); }
INLINE Sum erode(Row a, Row b, Row c) { return lower(lower(lowest(a), lowest(b)), lowest(c)); }
INLINE Sum sobel_x(Row a, Row b, Row c) { return smooth(a.right - a.left, b.right - b.left, c.right - c.left); }
INLINE Sum sobel_y(Row a, Row b, Row c) { return smooth_row(c) - smooth_row(a); }

// With each row sorted, the median of nine is that of the largest low, the middle middle and the least high.
INLINE Sum median(Row a, Row b, Row c) {
    return middle(higher(higher(lowest(a), lowest(b)), lowest(c)),
                  middle(middle_row(a), middle_row(b), middle_row(c)),
                  lower(lower(highest(a), highest(b)), highest(c)));
}

kernel void stencil3x3(WINDOW, TENSOR(const IN_T, source), TENSOR(OUT_T, first),
#ifdef SECOND
                       TENSOR(OUT_T, second),
#endif
                       const long8 geometry, const IN_T fill) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Image image = open_image(DATA(source, cell.job), cell.z, geometry, fill);
    const long y = cell.y + image.crop, x = cell.x + image.crop * image.channels;
    const long columns = image.out_width - cell.x;
    const int rows = MIN(image.out_height - cell.y, ROWS);
    long out = (cell.z * image.out_height + cell.y) * image.out_width + cell.x;

    Row above = {0}, here = {0};
    for (int i = -2; i < rows; i++) {
        const Row below = load_row(image, y + i + 1, x);
        if (i >= 0) {
            store_cells(DATA(first, cell.job) + out, NARROW(FIRST(above, here, below)), columns);
#ifdef SECOND
            store_cells(DATA(second, cell.job) + out, NARROW(SECOND(above, here, below)), columns);
#endif
            out += image.out_width;
        }
        above = here;
        here = below;
    }
}
