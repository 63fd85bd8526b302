// The expressions of Threshold, Convert and Activation, over the element `x` and the parameters `a` and `b`.

#define THRESHOLD_BINARY (x > a ? b : 0)
#define THRESHOLD_BINARY_INV (x > a ? 0 : b)
#define THRESHOLD_TRUNC (x > a ? a : x)
#define THRESHOLD_TOZERO (x > a ? x : 0)
#define THRESHOLD_TOZERO_INV (x > a ? 0 : x)

#define SCALED (x * a + b)

#ifdef ROUNDED_T
// Rounds half to even like rint, which PoCL does not inline. Adding and subtracting `whole` drops the fraction,
// since floats that large have none.
INLINE ROUNDED_T nearest(ROUNDED_T value) {
    const ROUNDED_T whole = sizeof(ROUNDED_T) == 4 ? 0x1p23f : 0x1p52f, shift = value < 0 ? -whole : whole;
    return (value > -whole) & (value < whole) ? value + shift - shift : value;
}

// For 8- and 16-bit outputs: PoCL vectorises saturation from an int, but not from a float.
INLINE int nearest_small(ROUNDED_T value) {
    const ROUNDED_T number = value == value ? value : 0, limit = 65536;
    return nearest(MIN(MAX(number, -limit), limit));
}
#endif

// Written so that NaN stays NaN.
#define ACTIVATION_RELU (x < 0 ? 0 : x)
#define ACTIVATION_BOUNDED_RELU (x < 0 ? 0 : x > a ? a : x)

#if defined TARGET_CPU && !defined IN_DOUBLE

// e^x is scale * (1 + rest). Plain arithmetic, because PoCL neither inlines nor vectorises exp and tanh.
typedef struct {
    float scale, rest;
} Exp;

INLINE Exp split_exp(float x) {
    const float shifted = x * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;  // n is also in the low bits
    const float r = x - n * 0x1.63p-1f + n * 0x1.bd0106p-13f;                  // x - n ln 2, in two parts
    const float series =
        1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)))));
    return (Exp){as_float((as_uint(shifted) + 127) << 23), r + r * r * series};
}

INLINE float logistic(float x) {
    const Exp e = split_exp(MIN(MAX(-x, -87), 89));  // from 89 the scale is infinite
    return 1 / (1 + e.scale * (1 + e.rest));
}

INLINE float hyperbolic_tangent(float x) {
    const Exp e = split_exp(MIN(MAX(2 * x, -20), 20));
    const float minus_one = e.scale * e.rest + (e.scale - 1);
    return minus_one / (minus_one + 2);
}

#define ACTIVATION_LOGISTIC logistic(x)
#define ACTIVATION_TANH hyperbolic_tangent(x)
#else
#define ACTIVATION_LOGISTIC (1 / (1 + exp(-x)))
#define ACTIVATION_TANH tanh(x)
#endif
