// Adds LANES cells of one row. The axes come innermost first, and those of size 1 end the list.

// Signed integers are added as the unsigned SUM_T, whose overflow is defined.
#define AS(type, cells) JOIN(as_, VECTOR(type, LANES))(cells)

typedef VECTOR(T, LANES) Cells;
typedef LANES_OF(long, 8) Axes;

DEFINE_LOAD_PART(load_cells, T, LANES)
DEFINE_STORE_PART(store_cells, T, LANES)

INLINE VECTOR(SUM_T, LANES) operand(global const T *row, long stride, long x, long left) {
    const Cells cells = stride ? load_cells(row + x, left) : (Cells)*row;
    return AS(SUM_T, cells);
}

kernel void add(WINDOW, TENSOR(const T, a), TENSOR(const T, b), TENSOR(T, result), const long8 sizes,
                const long8 a_strides, const long8 b_strides, const int relu) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const long vectors = (sizes.s0 + LANES - 1) / LANES, row = sizes.s1 > 1 ? cell.x / vectors : 0;
    const long x = (cell.x - row * vectors) * LANES, left = sizes.s0 - x;

    global const T *a_row = DATA(a, cell.job), *b_row = DATA(b, cell.job);
    const Axes size = {sizes}, a_stride = {a_strides}, b_stride = {b_strides};
    long rest = row;
#pragma unroll
    for (int axis = 1; axis < 8; axis++) {
        if (rest == 0) continue;
        const long above = rest / size.each[axis], index = rest - above * size.each[axis];
        a_row += index * a_stride.each[axis];
        b_row += index * b_stride.each[axis];
        rest = above;
    }

    Cells sum = AS(T, operand(a_row, a_strides.s0, x, left) + operand(b_row, b_strides.s0, x, left));
    if (relu) sum = MAX(sum, (Cells)0);
    store_cells(DATA(result, cell.job) + row * sizes.s0 + x, sum, left);
}
