// The length and direction of LANES vectors (gx, gy) of type T for each work-item.

typedef VECTOR(T, LANES) Cells;
typedef VECTOR(float, LANES) Floats;
typedef VECTOR(int, LANES) Ints;

#define TO(type, value) CONVERT(VECTOR(type, LANES), value)
#define AS(type, value) JOIN(as_, VECTOR(type, LANES))(value)

DEFINE_LOAD_PART(load_cells, T, LANES)
DEFINE_STORE_PART(store_cells, T, LANES)
DEFINE_STORE_PART(store_bytes, uchar, LANES)

INLINE Floats absolute(Floats value) { return AS(float, AS(int, value) & INT_MAX); }

// The quick forms serve integers, whose results are corrected afterwards or rounded far more coarsely.
#if defined TARGET_CPU && defined __AVX__ && LANES == 8
#define SQRT(value) __builtin_ia32_sqrtps256(value)
#elif defined FLOATING
#define SQRT(value) sqrt(value)
#else
#define SQRT(value) native_sqrt(value)
#endif
#if defined TARGET_CPU || defined FLOATING
#define DIVIDE(a, b) ((a) / (b))
#else
#define DIVIDE(a, b) native_divide(a, b)
#endif

#ifdef FLOATING

INLINE Cells l1(Cells x, Cells y) { return absolute(x) + absolute(y); }

// Scaling by a power of two is exact, and keeps the squares from overflowing or vanishing.
INLINE Cells l2(Cells x, Cells y) {
    const Floats larger = MAX(absolute(x), absolute(y));
    const Floats scale = larger > 0x1p60f ? (Floats)0x1p-70f : larger < 0x1p-60f ? (Floats)0x1p90f : (Floats)1;
    const Floats unscale = larger > 0x1p60f ? (Floats)0x1p70f : larger < 0x1p-60f ? (Floats)0x1p-90f : (Floats)1;
    x *= scale;
    y *= scale;
    return larger == INFINITY ? larger : SQRT(x * x + y * y) * unscale;
}

#else

// WIDE_T is unsigned and twice as wide as T, so it holds the sum of two squares.
typedef VECTOR(WIDE_T, LANES) Wide;

INLINE Wide distance_from_zero(Cells value) {
    const VECTOR(SIGNED_WIDE_T, LANES) wide = TO(SIGNED_WIDE_T, value);
    return AS(WIDE_T, MAX(wide, -wide));
}

INLINE Cells narrow(Wide value) { return TO(T, MIN(value, (Wide)LARGEST)); }
INLINE Cells l1(Cells x, Cells y) { return narrow(distance_from_zero(x) + distance_from_zero(y)); }

INLINE Cells l2(Cells x, Cells y) {
    const Wide wide_x = TO(WIDE_T, x), wide_y = TO(WIDE_T, y), sum = wide_x * wide_x + wide_y * wide_y;
    const Floats fx = TO(float, x), fy = TO(float, y), estimate = SQRT(fx * fx + fy * fy);
    Wide root = TO(WIDE_T, TO(SIGNED_WIDE_T, estimate + 0.5f));
#if LARGEST > 32767
    // A float holds only 24 bits of the root; a Newton step finds the rest.
    const Floats residue = TO(float, AS(long, sum - root * root));
    root += AS(ulong, TO(long, rint(residue / MAX(2 * estimate, (Floats)1))));
#endif
    // The nearest root r has r² - r < sum <= r² + r. A true comparison is -1.
    const VECTOR(SIGNED_WIDE_T, LANES) r = AS(SIGNED_WIDE_T, root), excess = AS(SIGNED_WIDE_T, sum - root * root);
    return narrow(AS(WIDE_T, r - (excess > r) + ((excess <= -r) & (r > 0))));
}

#endif

// atan2(|y|, x) in eighths of a turn, from 0 to 4: exact on the axes and diagonals.
INLINE Floats octants(Floats x, Floats y) {
    const Floats ax = absolute(x), ay = absolute(y);
    const Ints steep = ay > ax;
    const Floats low = steep ? ax : ay, high = steep ? ay : ax;
    const Floats t = DIVIDE(low, high);
    // An odd polynomial for atan(t) / (π/4) on [0, 1], good to 2e-5.
    const Floats t2 = t * t;
    Floats angle = t * (1.2730689f + t2 * (-0.4205504f + t2 * (0.2293626f + t2 * (-0.1084202f + t2 * 0.0265391f))));
    angle = low == high ? (Floats)1 : angle;
    angle = high == 0 ? (Floats)0 : angle;
    angle = steep ? 2 - angle : angle;
    return AS(int, x) < 0 ? 4 - angle : angle;
}

INLINE Ints signed_phase(Floats x, Floats y) {
    const Floats angle = octants(x, y);
    return TO(int, (AS(int, y) < 0 ? 8 - angle : angle) * 32 + 0.5f) & 255;
}

INLINE Ints unsigned_phase(Floats x, Floats y) {
    const Floats angle = octants(x, y);
    const Ints negative = (AS(int, y) < 0) & ((y != 0) | (angle != 0));
    return TO(int, (negative ? 4 - angle : angle) * 45);
}

kernel void magnitude_phase(WINDOW, TENSOR(const T, gx), TENSOR(const T, gy),
#ifdef MAGNITUDE
                            TENSOR(T, magnitude),
#endif
#ifdef PHASE
                            TENSOR(uchar, phase),
#endif
                            const long size) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const long left = size - cell.x;
    const Cells x = load_cells(DATA(gx, cell.job) + cell.x, left), y = load_cells(DATA(gy, cell.job) + cell.x, left);
#ifdef MAGNITUDE
    store_cells(DATA(magnitude, cell.job) + cell.x, MAGNITUDE(x, y), left);
#endif
#ifdef PHASE
    Ints direction = PHASE(TO(float, x), TO(float, y));
#ifdef FLOATING
    direction &= (x == x) & (y == y);  // NaN has no direction
#endif
    store_bytes(DATA(phase, cell.job) + cell.x, TO(uchar, direction), left);
#endif
}
