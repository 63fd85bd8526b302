// Formulas for float and double on any device. Those not defined here, such as exp_T, are OpenCL's built-ins.

INLINE T add_T(T a, T b) { return a + b; }
INLINE T subtract_T(T a, T b) { return a - b; }
INLINE T multiply_T(T a, T b) { return a * b; }
INLINE T divide_T(T a, T b) { return a / b; }
INLINE T negative_T(T a) { return -a; }
INLINE T reciprocal_T(T a) { return divide_T(1, a); }
INLINE T absolute_T(T a) { return fabs_T(a); }
INLINE T float_power_T(T a, T b) { return power_T(a, b); }

// No NumPy function: like C's `a * b + c`, it rounds only once on a device that has the instruction.
INLINE T multiply_add_T(T a, T b, T c) {
#pragma OPENCL FP_CONTRACT ON
    return a * b + c;
}

INLINE T sign_T(T a) { return a != a ? a : (T)((a > 0) - (a < 0)); }
INLINE T heaviside_T(T a, T b) { return a != a ? a : a == 0 ? b : (T)(a > 0); }
INLINE uchar signbit_T(T a) { return as_UNSIGNED(a) >> (BITS - 1); }
INLINE uchar isinf_T(T a) { return fabs_T(a) == INFINITY; }
INLINE uchar isfinite_T(T a) { return fabs_T(a) < INFINITY; }

INLINE T deg2rad_T(T a) { return a * (M_PI_T / 180); }
INLINE T rad2deg_T(T a) { return a * (180 / M_PI_T); }
INLINE T radians_T(T a) { return deg2rad_T(a); }
INLINE T degrees_T(T a) { return rad2deg_T(a); }

// C leaves a cast undefined if the integer cannot hold the value. These give what x86 does: the lowest integer.
INLINE int to_int_T(T a) { return fabs_T(a) < 0x1p31f ? a : -0x1p31f; }
INLINE long to_long_T(T a) { return fabs_T(a) < 0x1p63f ? a : -0x1p63f; }

INLINE ulong to_ulong_T(T a) {
    const bool is_high = a >= 0x1p63f;
    return (ulong)to_long_T(is_high ? a - 0x1p63f : a) ^ (ulong)is_high << 63;
}

// Long division of the significands, 11 bits at a time. Rusticl's own is not exact, and PoCL's is slow.
INLINE double fmod_double(double a, double b) {
    if (fabs_double(a) < fabs_double(b)) return a;
    if (!isfinite_double(a) || b == 0 || b != b) return NAN;
    const long x = as_long(fabs_double(a)), x_exponent = MAX(x >> 52, 1);
    const long y = as_long(fabs_double(b)), y_exponent = MAX(y >> 52, 1);
    ulong rest = x - ((x_exponent - 1) << 52), divisor = y - ((y_exponent - 1) << 52);
    for (int gap = x_exponent - y_exponent; gap >= 0; gap -= 11) rest = (rest << MIN(gap, 11)) % divisor;
    return copysign_double(rest * 0x1p-52 * as_double(y_exponent << 52), a);
}

INLINE T remainder_T(T a, T b) {
    const T rest = fmod_T(a, b);
    return rest == 0 ? copysign_T((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// The steps of NumPy's divmod, so that this rounds as that does. floor(a / b) would not: 1 // 0.1 is 9.
INLINE T floor_divide_T(T a, T b) {
    const T rest = fmod_T(a, b), plain = divide_T(a, b);
    const T quotient = divide_T(a - rest, b) - (T)((rest != 0) & ((rest < 0) != (b < 0)));
    const T below = floor_T(quotient), nearest = quotient - below > 0.5f ? below + 1 : below;
    return b == 0 ? plain : quotient == 0 ? copysign_T((T)0, plain) : nearest;
}

INLINE T modf_fraction_T(T a) { return copysign_T(isinf_T(a) ? 0 : a - trunc_T(a), a); }

// Any larger exponent gives the same, and drivers overflow on the largest.
INLINE T ldexp_T(T a, long b) { return isfinite_T(a) ? ldexp(a, (int)MIN(MAX(b, -4096), 4096)) : a; }

INLINE T frexp_mantissa_T(T a) {
    int exponent;
    return isfinite_T(a) & (a != 0) ? frexp(a, &exponent) : a;
}

INLINE int frexp_exponent_T(T a) {
    int exponent;
    frexp(a, &exponent);
    return isfinite_T(a) & (a != 0) ? exponent : 0;
}

INLINE T nextafter_T(T a, T b) {
    const T next = a == 0 ? copysign_T(as_T((UNSIGNED)1), b) : as_T(as_UNSIGNED(a) + ((a < b) == (a > 0) ? 1 : -1));
    return (a != a) | (b != b) ? a + b : a == b ? b : next;
}

INLINE T spacing_T(T a) { return nextafter_T(a, a < 0 ? -INFINITY : INFINITY) - a; }

// Two equal infinities would give a difference of NaN.
INLINE T distance_T(T a, T b) { return a == b ? 0 : fabs_T(a - b); }

INLINE T logaddexp_T(T a, T b) { return maximum_T(a, b) + log1p_T(exp_T(-distance_T(a, b))); }
INLINE T logaddexp2_T(T a, T b) { return maximum_T(a, b) + M_LOG2E_T * log1p_T(exp2_T(-distance_T(a, b))); }
