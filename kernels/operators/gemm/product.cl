// What the kernels of the integer product share: their arguments, the order of their tiles, and the output stage,
// which turns int32 sums into outputs.
//
// The kernels multiply the elements as they are stored, and apply the offsets p and q at the end:
//     Σ (a + p)(b + q)  =  Σ ab  +  q Σ a  +  p Σ b  +  Kpq
// The terms may wrap around in 32 bits, since the total is known to fit.

#ifdef STAGE_INT32
#define OUT_T int
#else
#define OUT_T uchar  // int8 has the same bits
#endif
typedef VECTOR(OUT_T, 4) Outputs;

#ifdef STAGE_QUANTIZED
#define STAGE_TENSORS TENSOR(int, bias), TENSOR(int, scales),
#else
#define STAGE_TENSORS
#endif

// `sizes` are M, N and K, then the window's first matrix, row and column. `grid` counts the window's
// tiles in all, its matrices, and its tiles down and across. `terms` are p, q, Kpq and the bit that
// turns an element of A into uint8. The output stage gives `stage` and `addend` their meaning.
#define PRODUCT_ARGUMENTS(A_T)                                                                         \
    TENSOR(A_T, a), TENSOR(uint, b), TENSOR(uint, column_sums), STAGE_TENSORS TENSOR(OUT_T, out),      \
        const long8 sizes, const uint4 grid, const uint4 terms, const int4 stage, const long addend

#define ROWS sizes.s0
#define COLUMNS sizes.s1
#define DEPTH ((int)sizes.s2)
#define PADDED_COLUMNS STRIDES(column_sums).z
#define TILES grid.x
#define FLIP terms.w

typedef struct {
    long job, matrix, row, column;
} Tile;

// Tiles run down a band of BAND before they move across, so that those in flight share their operands.
// Small products skip most of the divisions, which would be a good part of their time.
INLINE Tile find_tile(uint index, long8 sizes, uint4 grid) {
    uint job = 0, matrix = 0, top = 0;
    if (index >= grid.z * grid.w) {
        const uint plane = index / (grid.z * grid.w);
        job = plane / grid.y, matrix = plane % grid.y, index -= plane * grid.z * grid.w;
    }
    if (index >= BAND * grid.w) top = index / (BAND * grid.w) * BAND, index -= top * grid.w;
    const uint height = MIN(grid.z - top, BAND);
    const Tile tile = {job, sizes.s3 + matrix, sizes.s4 + (long)(top + index % height) * TILE_ROWS,
                       sizes.s5 + (long)(index / height) * TILE_COLUMNS};
    return tile;
}
#define TILE(index) find_tile(index, sizes, grid)
#define MATRIX(name, tile) (DATA(name, (tile).job) + (tile).matrix * STRIDES(name).y)

// What the output stage needs to know of four neighbouring columns.
typedef struct {
    uint4 sums;
#ifdef STAGE_QUANTIZED
    int4 bias, multiplier, shift;
#endif
} Columns;

// COLUMNS_AT takes a multiple of four below PADDED_COLUMNS.
#ifdef STAGE_QUANTIZED
INLINE Columns load_columns(global const uint *sums, global const int *bias, global const int *scales, long column,
                            long columns) {
    const long last = columns - 1;
    global const int4 *scale = (global const int4 *)scales + column / 2;
    const Columns loaded = {
        *(global const uint4 *)(sums + column),
        (int4)(bias[MIN(column, last)], bias[MIN(column + 1, last)],
               bias[MIN(column + 2, last)], bias[MIN(column + 3, last)]),
        (int4)(scale[0].even, scale[1].even), (int4)(scale[0].odd, scale[1].odd)};
    return loaded;
}
#define COLUMNS_AT(tile, column) \
    load_columns(MATRIX(column_sums, tile), DATA(bias, (tile).job), DATA(scales, (tile).job), column, COLUMNS)
#else
INLINE Columns load_columns(global const uint *sums) {
    const Columns loaded = {*(global const uint4 *)sums};
    return loaded;
}
#define COLUMNS_AT(tile, column) load_columns(MATRIX(column_sums, tile) + (column))
#endif

INLINE uchar4 clamp_to_bytes(long4 value, long low, long high) {
    value = MAX(value, (long4)low);
    return convert_uchar4(MIN(value, (long4)high));
}

#if defined(STAGE_INT32)
INLINE Outputs output_stage(int4 sums, Columns columns, int4 stage, long addend) { return sums; }

#elif defined(STAGE_LOWP)
// `stage` holds the multiplier and the shift. `addend` is the scaled output offset, plus any rounding.
#ifdef SCALED_FITS_INT32  // set only for tensor cores
// Tensor cores idle during the output stage, and 64-bit arithmetic would be most of it.
INLINE int scale(int sum, int4 stage, long addend) {
    long scaled;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(scaled) : "r"(sum), "r"(stage.x), "l"(addend));
    return scaled >> stage.y;
}

INLINE Outputs output_stage(int4 sums, Columns columns, int4 stage, long addend) {
    uint bytes;
    asm("{ .reg .b32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0; cvt.pack.sat.u8.s32.b32 %0, %2, %1, high; }"
        : "=r"(bytes)
        : "r"(scale(sums.x, stage, addend)), "r"(scale(sums.y, stage, addend)), "r"(scale(sums.z, stage, addend)),
          "r"(scale(sums.w, stage, addend)));
    return as_uchar4(bytes);
}
#else
INLINE Outputs output_stage(int4 sums, Columns columns, int4 stage, long addend) {
    return clamp_to_bytes((convert_long4(sums) * (long)stage.x + addend) >> stage.y, 0, 255);
}
#endif

#elif defined(FLOAT_SCALES)
// `stage` holds the output's lowest and highest value in y and z. A column's `shift` is its zero point.
INLINE Outputs output_stage(int4 sums, Columns columns, int4 stage, long addend) {
#pragma OPENCL FP_CONTRACT OFF
    float4 scaled = convert_float4(as_int4(as_uint4(sums) + as_uint4(columns.bias))) * as_float4(columns.multiplier);
    scaled = scaled > -512 ? scaled : (float4)-512;
    // Adding 1.5 * 2^23 rounds to the nearest even, and leaves the integer in the lowest bits.
    const int4 whole = as_int4(MIN(scaled, (float4)512) + 0x1.8p23f) - as_int(0x1.8p23f) + columns.shift;
    const int4 above = MAX(whole, (int4)stage.y);
    return convert_uchar4(MIN(above, (int4)stage.z));
}

#elif defined(STAGE_QUANTIZED)
// `stage` holds the output's zero point, lowest value and highest value.
INLINE Outputs output_stage(int4 sums, Columns columns, int4 stage, long addend) {
    const long4 shift = convert_long4(columns.shift), zero = 0, one = 1;
    // Shifting the product right by less equals shifting the sum left, and cannot overflow.
    const long4 first = 31 + MIN(shift, zero), second = MAX(shift, zero);
    const long4 total = convert_long4(sums) + convert_long4(columns.bias);
    const long4 product = total * convert_long4(as_uint4(columns.multiplier));
    const long4 high = (product + (one << first >> 1)) >> first;
    const long4 ties_away = (high >> 63) & (second > zero);
    return clamp_to_bytes(((high + (one << second >> 1) + ties_away) >> second) + stage.x, stage.y, stage.z);
}
#endif

// The outputs for four sums of products without offsets, in a row whose elements add up to `row_sum`.
#define FINISH(products, row_sum, columns)                                                                  \
    output_stage(as_int4((products) + ((row_sum) * terms.y + terms.z) + (columns).sums * terms.x), columns, \
                 stage, addend)

DEFINE_STORE_PART(store_outputs, OUT_T, 4)
