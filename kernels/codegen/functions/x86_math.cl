// Elementary functions for a CPU with AVX2, within OpenCL's error bounds. Unlike PoCL's, they have no call
// and no branch, so that a loop over them is vectorised. A series is Taylor's unless it is said to be fitted.

// 2^n, for a whole n that gives a normal number. The sum has the biased exponent in its lowest bits.
INLINE T two_to_T(T n) { return as_T(as_UNSIGNED(n + ((1L << FRACTION) + BIAS)) << FRACTION); }

// a * 2^n, in two steps so that it can overflow or be subnormal. Multiplying by 0 is much faster than underflowing.
INLINE T scale_T(T a, T n) {
    const T part = rint_T(n * 0.5f);
    return a * two_to_T(part) * (n < -BIAS - FRACTION - 1 ? 0 : two_to_T(n - part));
}

INLINE T limit_T(T a, T bound) { return MIN(MAX(a, -bound), bound); }

// Beyond these limits, e^a is 0 or infinite.
INLINE T limit_for_exp_T(T a) { return limit_T(a, 0.75f * (BIAS + FRACTION)); }

// (e^r - 1 - r) / r^2, for |r| up to ln(2) / 2.
INLINE float exp_series_float(float r) {
    #pragma OPENCL FP_CONTRACT ON
    return 1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)))));
}

INLINE double exp_series_double(double r) {
    #pragma OPENCL FP_CONTRACT ON
    const double high = 1 / 3628800. + r * (1 / 39916800. + r * (1 / 479001600. + r * (1 / 6227020800.)));
    const double middle = 1 / 720. + r * (1 / 5040. + r * (1 / 40320. + r * (1 / 362880. + r * high)));
    return 1 / 2. + r * (1 / 6. + r * (1 / 24. + r * (1 / 120. + r * middle)));
}

INLINE T small_expm1_T(T r) { return fma_T(r * r, exp_series_T(r), r); }

// a + n ln(2). The constant is in two parts, of which the first is short enough for an exact product.
INLINE T add_ln2_T(T a, T n) { return fma_T(n, 0x1.7f7d1cf79abcap-20, fma_T(n, 0x1.62e4p-1, a)); }

// e^a * 2^shift.
INLINE T shifted_exp_T(T a, int shift) {
    const T x = limit_for_exp_T(a), n = rint_T(x * M_LOG2E_T);
    return scale_T(1 + small_expm1_T(add_ln2_T(x, -n)), shift == 0 ? n : n + shift);
}

INLINE T exp_T(T a) { return shifted_exp_T(a, 0); }

INLINE T exp2_T(T a) {
    const T x = limit_T(a, BIAS + FRACTION + 2), n = rint_T(x);
    return scale_T(1 + small_expm1_T((x - n) * M_LN2_T), n);
}

// This computes half of the result, since 2^n may overflow when the result does not.
INLINE T expm1_T(T a) {
    const T x = MIN(MAX(a, -40), (BIAS + 1.25f) * M_LN2_T), n = rint_T(x * M_LOG2E_T);
    const T series = small_expm1_T(add_ln2_T(x, -n)), scale = two_to_T(n - 1);
    return copysign_T(n == 0 ? series : 2 * fma_T(scale, series, scale - 0.5f), a);
}

// Beyond a half it is Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
INLINE float erf_float(float a) {
    #pragma OPENCL FP_CONTRACT ON
    const float s = a * a, t = 1 / (1 + 0.3275911f * fabs_float(a));
    const float near = 1 + s * (-1 / 3.f + s * (1 / 10.f + s * (-1 / 42.f + s * (1 / 216.f + s * (-1 / 1320.f)))));
    const float far = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    return s < 0.25f ? M_2_SQRTPI_F * a * near : copysign_float(1 - t * far * exp_float(-s), a);
}

INLINE T cosh_T(T a) {
    const T larger = shifted_exp_T(fabs_T(a), -1);
    return larger + 0.25f / larger;
}

INLINE T sinh_T(T a) {
    const T size = fabs_T(a), grown = expm1_T(size);
    return copysign_T(size > 20 ? shifted_exp_T(size, -1) : (grown + grown / (grown + 1)) / 2, a);
}

INLINE T tanh_T(T a) {
    const T size = fabs_T(a), grown = expm1_T(2 * MIN(size, 20));
    return copysign_T(grown / (grown + 2), a);
}

// The polynomial is fitted to artanh(erf(x)), up to where erf(x) rounds to 1.
INLINE float erf_float(float a) {
    #pragma OPENCL FP_CONTRACT ON
    const float x = limit_float(a, 4), z = x * x;
    const float high = -6.1978475e-4f + z * (8.763737e-5f + z * (-5.668481e-6f + z * 1.4185251e-7f));
    return tanh_float(x * (1.1283792f + z * (0.102769054f + z * (-1.9183065e-4f + z * high))));
}

// The logarithms split a into m * 2^n, with m from sqrt(1/2) to sqrt(2). These are a's bits, offset so that the
// exponent steps where n does. Small numbers are scaled up first, since a subnormal one has no exponent.
INLINE UNSIGNED log_bits_T(T a) {
    return as_UNSIGNED(a * (a < 1 ? 0x1p54f : 1)) + (as_UNSIGNED((T)1) - as_UNSIGNED(M_SQRT1_2_T));
}

// n. AVX2 cannot convert a long, so the exponent becomes the lowest bits of a large number.
INLINE T log_exponent_T(T a) {
    const T large = 1L << FRACTION;
    return as_T(log_bits_T(a) >> FRACTION | as_UNSIGNED(large)) - (large + BIAS) - (a < 1 ? 54 : 0);
}

// 2 artanh(s) / s - 2, of z = s * s.
INLINE float log_series_float(float z) {
    #pragma OPENCL FP_CONTRACT ON
    return z * (2 / 3.f + z * (2 / 5.f + z * (2 / 7.f + z * (2 / 9.f + z * (2 / 11.f)))));
}

INLINE double log_series_double(double z) {
    #pragma OPENCL FP_CONTRACT ON
    const double high = 2 / 13. + z * (2 / 15. + z * (2 / 17. + z * (2 / 19. + z * (2 / 21. + z * (2 / 23.)))));
    return z * (2 / 3. + z * (2 / 5. + z * (2 / 7. + z * (2 / 9. + z * (2 / 11. + z * high)))));
}

// m - 1.
INLINE T log_fraction_T(T a) {
    return as_T((log_bits_T(a) & (((UNSIGNED)1 << FRACTION) - 1)) + as_UNSIGNED(M_SQRT1_2_T)) - 1;
}

// ln(m), which is 2 artanh(s). Writing 2s as f - sf leaves the rounding errors to the smaller term.
INLINE T log_mantissa_T(T a) {
    const T f = log_fraction_T(a), s = f / (f + 2);
    return fma_T(s, log_series_T(s * s) - f, f);
}

// `usual` if a is positive and finite, and otherwise what any logarithm of a is.
INLINE T log_or_special_T(T a, T usual) { return a == 0 ? -INFINITY : a < 0 ? NAN : a < INFINITY ? usual : a; }

INLINE T log_T(T a) { return log_or_special_T(a, add_ln2_T(log_mantissa_T(a), log_exponent_T(a))); }
INLINE T log2_T(T a) { return log_or_special_T(a, fma_T(log_mantissa_T(a), M_LOG2E_T, log_exponent_T(a))); }

// With log10(2) in two parts, a power of ten gives a whole number.
INLINE T log10_T(T a) {
    const T n = log_exponent_T(a), small = fma_T(log_mantissa_T(a), M_LOG10E_T, n * (T)0x1.3509f79fef312p-18);
    return log_or_special_T(a, fma_T(n, 0x1.344p-2, small));
}

// The second term makes up for the rounding of the sum.
INLINE T log1p_T(T a) {
    const T sum = 1 + a;
    return copysign_T(log_or_special_T(sum, log_T(sum) + (a - (sum - 1)) / sum), a < -1 ? 1 : a);
}

// Where a square might overflow, these two are ln(2a).
INLINE T arcsinh_T(T a) {
    const T size = fabs_T(a), usual = size + a * a / (1 + sqrt_T(fma_T(a, a, 1)));
    return copysign_T(log1p_T(size > 0x1p60f ? size : usual) + (size > 0x1p60f ? M_LN2_T : 0), a);
}

INLINE T arccosh_T(T a) {
    const T usual = a - 1 + sqrt_T(fma_T(a, a, -1));
    return a < 1 ? NAN : log1p_T(a > 0x1p60f ? a : usual) + (a > 0x1p60f ? M_LN2_T : 0);
}

INLINE T arctanh_T(T a) { return copysign_T(log1p_T(2 * fabs_T(a) / (1 - fabs_T(a))) / 2, a); }

// An estimate, and then one step of Newton's method.
INLINE T cbrt_T(T a) {
    const T root = copysign_T(exp2_T(log2_T(fabs_T(a)) * (1 / (T)3)), a);
    return (a == 0) | isinf_T(a) ? a : fma_T(a / (root * root) - root, 1 / (T)3, root);
}

// What the rounded a + b lacks, if a is 0 or the larger.
INLINE T sum_error_T(T a, T b) { return a - (a + b) + b; }

// e^(b ln(a)). The exponential magnifies errors, so each `_low` keeps what its number lost to rounding. That also
// makes small whole powers exact.
INLINE T positive_power_T(T a, T b) {
    const T f = log_fraction_T(a), s = f / (f + 2), z = s * s;
    const T s_low = fma_T(-s, f, f - 2 * s) * (1 - s) / 2, z_low = fma_T(s, s, -z);
    const T n = log_exponent_T(a), whole = n * (T)0x1.62e4p-1, head = whole + 2 * s;
    const T head_low = fma_T(n, 0x1.7f7d1cf79abcap-20, fma_T(2 * s_low, 1 + z, sum_error_T(whole, 2 * s)));
    const T first = 2 / (T)3, first_low = fma_T(first, -3, 2) / 3, series_low = fma_T(first, z_low, first_low * z);
    const T tail = fma_T(s, log_series_T(z), fma_T(s, series_low, head_low));
    const T ln = log_or_special_T(a, head + tail), ln_low = sum_error_T(head, tail);

    const T y = limit_for_exp_T(b * ln), y_low = y == b * ln ? fma_T(b, ln_low, fma_T(b, ln, -y)) : 0;
    const T k = rint_T(y * M_LOG2E_T), r_head = fma_T(k, -0x1.62e4p-1, y);
    const T r_tail = fma_T(k, -0x1.7f7d1cf79abcap-20, y_low), r = r_head + r_tail;
    const T low = fma_T(sum_error_T(r_head, r_tail), 1 + r, sum_error_T(1, r));
    return scale_T(1 + r + fma_T(r * r, exp_series_T(r), low), k);
}

INLINE T power_T(T a, T b) {
    const bool is_whole = rint_T(b) == b, is_odd = is_whole & (rint_T(b / 2) * 2 != b);
    const bool is_one = (b == 0) | (a == 1) | ((a == -1) & isinf_T(b));
    const bool is_complex = (a < 0) & (a > -INFINITY) & !is_whole;
    const T size = positive_power_T(fabs_T(a), b);
    return is_one ? 1 : is_complex ? NAN : is_odd ? copysign_T(size, a) : size;
}

INLINE float hypot_float(float a, float b) {
    return isinf_float(a) | isinf_float(b) ? INFINITY : (float)sqrt_double((double)a * a + (double)b * b);
}

// The scale keeps the squares from overflowing or underflowing.
INLINE double hypot_double(double a, double b) {
    const double size = fabs_double(a) + fabs_double(b);
    const double scale = size > 0x1p500 ? 0x1p-600 : size < 0x1p-500 ? 0x1p600 : 1;
    const double x = a * scale, y = b * scale;
    return isinf_double(a) | isinf_double(b) ? INFINITY : sqrt_double(fma_double(x, x, y * y)) / scale;
}

// Each step is exact, and takes 51 bits off a quotient that has at most 277.
INLINE float fmod_float(float a, float b) {
    const double size = fabs_float(a), divisor = fabs_float(b), inverse = 1 / divisor;
    double rest = size;
    #pragma unroll
    for (int step = 0; step < 6; step++) rest = fma_double(-rint_double(rest * inverse), divisor, rest);
    return size < divisor ? a : copysign_float(rest < 0 ? rest + divisor : rest, a);
}

// `turns` + a * `part`, less the nearest whole number.
INLINE double add_turns_double(double turns, double a, double part) {
    const double sum = fma_double(a, part, turns);
    return sum - rint_double(sum);
}

// |a| radians in turns, from -1/2 to 1/2. The parts of 1 / 2π are short enough for exact products, and there are
// enough of them for the largest float.
INLINE double turns_float(float a) {
    const double size = fabs_float(a);
    double turns = add_turns_double(0, size, 0x1.45f306cp-3);
    turns = add_turns_double(turns, size, 0x1.c9c882ap-31);
    turns = add_turns_double(turns, size, 0x1.4fe13aap-61);
    turns = add_turns_double(turns, size, 0x1.e8fa9a6p-89);
    turns = add_turns_double(turns, size, 0x1.dc0db62p-118);
    return fma_double(size, 0x1.2b3278872084p-147, turns);
}

// The sine of up to a quarter turn, precisely enough for a float.
INLINE double sin_series_double(double turns) {
    #pragma OPENCL FP_CONTRACT ON
    const double x = turns * (2 * M_PI), z = -x * x;
    const double high = 1 / 362880. + z * (1 / 39916800. + z * (1 / 6227020800.));
    return x * (1 + z * (1 / 6. + z * (1 / 120. + z * (1 / 5040. + z * high))));
}

INLINE float sin_float(float a) {
    const double turns = turns_float(a), mirrored = copysign_double(0.5, turns) - turns;
    return (float)sin_series_double(fabs_double(turns) > 0.25 ? mirrored : turns) * copysign_float(1, a);
}

INLINE float cos_float(float a) { return sin_series_double(0.25 - fabs_double(turns_float(a))); }
INLINE float tan_float(float a) { return sin_float(a) / cos_float(a); }

// (arctan(t) / t - 1) / z, of z = t * t up to 1. Both polynomials are fitted.
INLINE float arctan_series_float(float z) {
    #pragma OPENCL FP_CONTRACT ON
    const float high = -0.07552192f + z * (0.043211576f + z * (-0.016367735f + z * 0.0029206402f));
    return -0.33333153f + z * (0.19993773f + z * (-0.14211053f + z * (0.10665996f + z * high)));
}

INLINE double arctan_series_double(double z) {
    const double coefficients[20] = {
        -0.3333333333333333, 0.1999999999999753, -0.14285714285384132, 0.11111111093490827,
        -0.09090908590891934, 0.07692298971033217, -0.06666564699289104, 0.058815068777936574,
        -0.052579733342841155, 0.04737749579527793, -0.04260356632601684, 0.037494868125353034,
        -0.03127718906699715, 0.02369673158004942, -0.01553515247541482, 0.008368931178450558,
        -0.0034958859739164885, 0.0010496035084969079, -0.0001999618937790248, 1.8061954618613144e-05,
    };
    double sum = coefficients[19];
    #pragma unroll
    for (int i = 18; i >= 0; i--) sum = fma_double(sum, z, coefficients[i]);
    return sum;
}

// The series covers the first octant, and the others are its reflections.
INLINE T arctan2_T(T a, T b) {
    const T y = fabs_T(a), x = fabs_T(b), t = x == y ? (T)(x != 0) : (y > x ? x : y) / (y > x ? y : x);
    const T octant = fma_T(t * t * t, arctan_series_T(t * t), t), quadrant = y > x ? M_PI_2_T - octant : octant;
    return copysign_T(signbit_T(b) ? M_PI_T - quadrant : quadrant, a);
}

INLINE T arctan_T(T a) { return arctan2_T(a, 1); }
INLINE T arcsin_T(T a) { return arctan2_T(a, sqrt_T(fma_T(-a, a, 1))); }
INLINE T arccos_T(T a) { return arctan2_T(sqrt_T(fma_T(-a, a, 1)), a); }
