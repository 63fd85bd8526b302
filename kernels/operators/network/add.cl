// Adds two arrays with broadcasting: LANES elements of one row for each work-item.
// `sizes` and the strides list the output's axes innermost first, padded with axes of size 1.

// Signed integers are added as the unsigned SUM_T, whose overflow is defined.
#define AS(type, elements) JOIN(as_, VECTOR(type, LANES))(elements)

typedef VECTOR(T, LANES) Elements;
typedef LANES_OF(long, 8) Axes;

DEFINE_LOAD_PART(load_elements, T, LANES)
DEFINE_STORE_PART(store_elements, T, LANES)

INLINE VECTOR(SUM_T, LANES) operand(global const T *row, long stride, long x, long left) {
    const Elements elements = stride ? load_elements(row + x, left) : (Elements)*row;
    return AS(SUM_T, elements);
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

    Elements sum = AS(T, operand(a_row, a_strides.s0, x, left) + operand(b_row, b_strides.s0, x, left));
    if (relu) sum = MAX(sum, (Elements)0);
    store_elements(DATA(result, cell.job) + row * sizes.s0 + x, sum, left);
}
