// 3x3 stencils. A work-item covers ROWS rows of STEP cells, in vectors of LANES.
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

INLINE Sum load_vector(global const IN_T *cells) { return CONVERT(VECTOR(SUM_T, LANES), LOAD(IN_T, LANES, cells)); }

INLINE Sum load_cells(Image image, long row, long x) {
    if (x >= 0 && x + LANES <= image.width) return load_vector(image.cells + row * image.width + x);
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

// Where a row of each output goes.
typedef struct {
    global OUT_T *first, *second;
} Outputs;

INLINE void store_outputs(Outputs to, long at, Row above, Row here, Row below, long columns) {
    store_cells(to.first + at, NARROW(FIRST(above, here, below)), columns);
#ifdef SECOND
    store_cells(to.second + at, NARROW(SECOND(above, here, below)), columns);
#endif
}

#ifdef TARGET_CPU

INLINE Row load_inner_row(global const IN_T *cells, long channels) {
    return (Row){load_vector(cells - channels), load_vector(cells), load_vector(cells + channels)};
}

// Goes along the rows, as caches like it. Between the edges, each neighbour is a plain unaligned load.
INLINE void filter_block(Image image, long top, long left, int rows, int columns, Outputs to) {
    const long width = image.width, channels = image.channels;
    const long inner_end = MIN(columns, width - channels - left) - LANES;
    for (int i = 0; i < rows; i++) {
        const long y = top + i, out = i * image.out_width;
        const long up = fold_once(y - 1, image.height, image.mode), down = fold_once(y + 1, image.height, image.mode);
        for (long x = 0; x < columns; x += LANES) {
            if (up >= 0 && down >= 0 && left + x >= channels) {
                global const IN_T *cells = image.cells + left;
                for (; x <= inner_end; x += LANES)
                    store_outputs(to, out + x, load_inner_row(cells + up * width + x, channels),
                                  load_inner_row(cells + y * width + x, channels),
                                  load_inner_row(cells + down * width + x, channels), LANES);
                if (x == columns) break;
            }
            Row near[3];
#pragma unroll 1
            for (int j = 0; j < 3; j++) near[j] = load_row(image, y + j - 1, left + x);
            store_outputs(to, out + x, near[0], near[1], near[2], columns - x);
        }
    }
}

#else

// With no branch between them, all the loads are under way before the first is needed.
INLINE void filter_aligned_block(Image image, long top, long left, Outputs to) {
    const long before = fold_near(image, left - 1), after = fold_near(image, left + LANES);
    Row near[ROWS + 2];
#pragma unroll
    for (int i = 0; i < ROWS + 2; i++) {
        global const IN_T *row = image.cells + (top + i - 1) * image.width;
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
    const bool aligned = image.width % LANES == 0 && IS_ALIGNED(IN_T, LANES, image.cells + left);
    if (aligned && top >= 1 && top + ROWS < image.height && columns == LANES) {
        filter_aligned_block(image, top, left, to);
        return;
    }
#endif
    Row above = {0}, here = {0};
    for (int i = -2; i < rows; i++) {
        const Row below = load_row(image, top + i + 1, left);
        if (i >= 0) store_outputs(to, i * image.out_width, above, here, below, columns);
        above = here;
        here = below;
    }
}

#endif

kernel void stencil3x3(WINDOW, TENSOR(const IN_T, source), TENSOR(OUT_T, first),
#ifdef SECOND
                       TENSOR(OUT_T, second),
#endif
                       const long8 geometry, const IN_T fill) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const Image image = open_image(DATA(source, cell.job), cell.z, geometry, fill);
    const long out = (cell.z * image.out_height + cell.y) * image.out_width + cell.x;
    Outputs to = {DATA(first, cell.job) + out};
#ifdef SECOND
    to.second = DATA(second, cell.job) + out;
#endif
    filter_block(image, cell.y + image.crop, cell.x + image.crop * image.channels,
                 MIN(image.out_height - cell.y, ROWS), MIN(image.out_width - cell.x, STEP), to);
}
