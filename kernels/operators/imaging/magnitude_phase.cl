// Computes the length and direction of the gradients (gx, gy), of type T: STEP for each work-item, LANES at a time.

typedef VECTOR(T, LANES) Elements;
typedef VECTOR(float, LANES) Floats;
typedef VECTOR(int, LANES) Ints;

#define TO(type, value) CONVERT(VECTOR(type, LANES), value)
#define AS(type, value) JOIN(as_, VECTOR(type, LANES))(value)

DEFINE_LOAD_PART(load_elements, T, LANES)
DEFINE_STORE_PART(store_elements, T, LANES)
DEFINE_STORE_PART(store_bytes, uchar, LANES)

INLINE Floats absolute(Floats value) { return AS(float, AS(int, value) & INT_MAX); }
INLINE Floats times_sign(Floats value, Floats of) { return AS(float, AS(int, value) ^ (AS(int, of) & INT_MIN)); }

// Integer results are corrected afterwards or rounded coarsely, so an error of a few ulps is harmless.
// OpenCL promises that for sqrt and /. Only NVIDIA promises it for the faster native_sqrt and native_divide.
#if defined TARGET_CPU && defined __AVX__ && LANES == 8
#define SQRT(value) __builtin_ia32_sqrtps256(value)
#elif defined FLOATING || !defined NVIDIA
#define SQRT(value) sqrt(value)
#else
#define SQRT(value) native_sqrt(value)
#endif
#if defined FLOATING || !defined NVIDIA
#define DIVIDE(a, b) ((a) / (b))
#else
#define DIVIDE(a, b) native_divide(a, b)
#endif

#ifdef FLOATING

#define EXPONENT_BITS 0x7f800000

INLINE Elements l1(Elements x, Elements y) { return absolute(x) + absolute(y); }

// Scaling by a power of two is exact, and keeps the squares from overflowing or vanishing.
INLINE Elements l2(Elements x, Elements y) {
    const Ints larger = MAX(AS(int, x) & EXPONENT_BITS, AS(int, y) & EXPONENT_BITS);
    const Ints power = MIN(MAX(larger, (Ints)as_int(0x1p-100f)), (Ints)as_int(0x1p100f));
    const Floats inverse = AS(float, 2 * as_int(1.0f) - power);
    x *= inverse;
    y *= inverse;
    return SQRT(x * x + y * y) * AS(float, power);
}

// (y - x) / (y + x), by way of a ratio that neither overflow nor infinity can spoil.
INLINE Floats tangent_from_diagonal(Floats x, Floats y) {
    const Floats ratio = x == y ? (y == 0 ? (Floats)0 : (Floats)1) : MIN(x, y) / MAX(x, y);
    const Floats tangent = (1 - ratio) / (1 + ratio);
    return y > x ? tangent : -tangent;
}

#else

// WIDE_T is unsigned and twice as wide as T, so it holds the sum of two squares.
typedef VECTOR(WIDE_T, LANES) Wide;

INLINE Wide distance_from_zero(Elements value) {
    const VECTOR(SIGNED_WIDE_T, LANES) wide = TO(SIGNED_WIDE_T, value);
    return AS(WIDE_T, MAX(wide, -wide));
}

INLINE Elements narrow(Wide value) { return TO(T, MIN(value, (Wide)LARGEST)); }
INLINE Elements l1(Elements x, Elements y) { return narrow(distance_from_zero(x) + distance_from_zero(y)); }

INLINE Elements l2(Elements x, Elements y) {
    const Wide wide_x = TO(WIDE_T, x), wide_y = TO(WIDE_T, y), sum = wide_x * wide_x + wide_y * wide_y;
    const Floats fx = TO(float, x), fy = TO(float, y), estimate = SQRT(fx * fx + fy * fy);
    Wide root = AS(WIDE_T, TO(SIGNED_WIDE_T, estimate));
#if LARGEST > 32767
    // A float holds only 24 bits of the root; a Newton step finds the rest.
    const Floats residue = TO(float, AS(long, sum - root * root));
    root += AS(ulong, TO(long, floor(DIVIDE(residue, MAX(2 * estimate, (Floats)1)))));
#endif
    // The nearest root is `root` or the next integer. It is the next if root² + root - sum is negative.
    return narrow(root + ((root * (root + 1) - sum) >> (WIDE_T)(8 * sizeof(WIDE_T) - 1)));
}

// (y - x) / (y + x). The tiny addend gives (0, 0) the angle 0, and is rounded away for any other x.
INLINE Floats tangent_from_diagonal(Floats x, Floats y) {
    x += 0x1p-40f;
    return DIVIDE(y - x, y + x);
}

#endif

// atan2(|y|, x) in eighths of a turn, from 0 to 4. Measuring from the diagonal spares a branch for each octant.
INLINE Floats octants(Floats x, Floats y) {
    const Floats t = tangent_from_diagonal(absolute(x), absolute(y)), t2 = t * t;
    // An odd polynomial for atan(t) / (π/4) on [-1, 1], good to 2e-5 and right at the ends.
    const Floats slope = 1.2730689f + t2 * (-0.4205504f + t2 * (0.2293626f + t2 * (-0.1084202f + t2 * 0.0265391f)));
    return 2 - times_sign(1 - t * slope, x);
}

// Adding 1.5 * 2^23 rounds a float to an integer, and leaves that in its low bits.
INLINE Ints signed_phase(Floats x, Floats y) { return AS(int, times_sign(octants(x, y), y) * 32 + 0x1.8p23f) & 255; }

INLINE Ints unsigned_phase(Floats x, Floats y) {
    const Floats angle = octants(x, y);
    const Ints negative = (y < 0) | ((AS(int, y) & AS(int, x)) < 0);
    // The margin keeps a rounding error from truncating 90 to 89.
    return TO(int, (negative ? 4 - angle : angle) * 45 + 1e-4f);
}

typedef struct {
    global const T *gx, *gy;
    global T *magnitude;
    global uchar *phase;
} Arrays;

INLINE void to_polar(Arrays arrays, int at, int count) {
    const Elements x = load_elements(arrays.gx + at, count), y = load_elements(arrays.gy + at, count);
#ifdef MAGNITUDE
    store_elements(arrays.magnitude + at, MAGNITUDE(x, y), count);
#endif
#ifdef PHASE
    Ints direction = PHASE(TO(float, x), TO(float, y));
#ifdef FLOATING
    direction = (x == x) & (y == y) ? direction : (Ints)0;  // NaN has no direction
#endif
    store_bytes(arrays.phase + at, TO(uchar, direction), count);
#endif
}

typedef struct {
    long begin, end, gx, gy;
#ifdef MAGNITUDE
    long magnitude;
#endif
#ifdef PHASE
    long phase;
#endif
    long size;
} Row;

kernel void magnitude_phase(JOB_TABLE, TENSOR(const T, gx), TENSOR(const T, gy),
#ifdef MAGNITUDE
                            TENSOR(T, magnitude),
#endif
#ifdef PHASE
                            TENSOR(uchar, phase),
#endif
                            ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const long start = ITEM * STEP;
    Arrays arrays = {JOB_DATA(gx) + start, JOB_DATA(gy) + start};
#ifdef MAGNITUDE
    arrays.magnitude = JOB_DATA(magnitude) + start;
#endif
#ifdef PHASE
    arrays.phase = JOB_DATA(phase) + start;
#endif
    const int count = MIN(row.size - start, STEP);
#if STEP == LANES
    to_polar(arrays, 0, count);
#else
    int done = 0;
    for (; done + LANES <= count; done += LANES) to_polar(arrays, done, LANES);
    if (done < count) to_polar(arrays, done, count - done);
#endif
}
