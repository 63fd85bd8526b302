// Formulas for integers and booleans. Whatever can overflow is computed in WIDE, which is unsigned and so wraps.

INLINE T add_T(T a, T b) { return (WIDE)a + (WIDE)b; }
INLINE T subtract_T(T a, T b) { return (WIDE)a - (WIDE)b; }
INLINE T multiply_T(T a, T b) { return (WIDE)a * (WIDE)b; }
INLINE T negative_T(T a) { return -(WIDE)a; }
INLINE WIDE magnitude_T(T a) { return abs(a); }
INLINE T absolute_T(T a) { return magnitude_T(a); }
INLINE T sign_T(T a) { return (a > 0) - (a < 0); }

INLINE T floor_T(T a) { return a; }
INLINE T ceil_T(T a) { return a; }
INLINE T trunc_T(T a) { return a; }
INLINE uchar isinf_T(T a) { return 0; }
INLINE uchar isfinite_T(T a) { return 1; }

INLINE T bitwise_and_T(T a, T b) { return a & b; }
INLINE T bitwise_or_T(T a, T b) { return a | b; }
INLINE T bitwise_xor_T(T a, T b) { return a ^ b; }
INLINE T invert_T(T a) { return ~(WIDE)a; }
INLINE T left_shift_T(T a, T b) { return (UNSIGNED)b < BITS ? (WIDE)a << b : 0; }
INLINE T right_shift_T(T a, T b) { return (UNSIGNED)b < BITS ? a >> b : -(T)(a < 0); }
INLINE uchar bitwise_count_T(T a) { return popcount(magnitude_T(a)); }

INLINE uchar add_bool(uchar a, uchar b) { return a | b; }
INLINE uchar multiply_bool(uchar a, uchar b) { return a & b; }
INLINE uchar invert_bool(uchar a) { return !a; }

// Negative, zero or positive as a is less than, equal to or greater than b.
INLINE int compare_with_ulong(long a, ulong b) { return a < 0 ? -1 : ((ulong)a > b) - ((ulong)a < b); }

INLINE T quotient_T(T a, T b) { return a / b; }

// Rounds towards zero. It never divides by 0 or -1, which can trap.
INLINE T truncating_divide_T(T a, T b) {
    const bool negates = (b < 0) & (b == (T)-1);
    const T quotient = quotient_T(a, (b == 0) | negates ? 1 : b);
    return b == 0 ? 0 : negates ? negative_T(a) : quotient;
}

INLINE T fmod_T(T a, T b) { return b == 0 ? 0 : (WIDE)a - (WIDE)truncating_divide_T(a, b) * (WIDE)b; }

INLINE T floor_divide_T(T a, T b) {
    const T rest = fmod_T(a, b);
    return truncating_divide_T(a, b) - ((rest != 0) & ((rest < 0) != (b < 0)));
}

INLINE T remainder_T(T a, T b) {
    const T rest = fmod_T(a, b);
    return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
}

// NumPy leaves the reciprocal of 0 undefined. Here it is 0, like 1 // 0.
INLINE T reciprocal_T(T a) { return magnitude_T(a) == 1 ? a : 0; }

INLINE T power_T(T a, T b) {
    WIDE result = 1, factor = a;
    for (UNSIGNED rest = b; rest != 0; rest >>= 1) {
        result *= rest & 1 ? factor : 1;
        factor *= factor;
    }
    return result;
}

INLINE T gcd_T(T a, T b) {
    WIDE x = magnitude_T(a), y = magnitude_T(b);
    while (y != 0) {
        const WIDE rest = x % y;
        x = y;
        y = rest;
    }
    return x;
}

INLINE T lcm_T(T a, T b) {
    const WIDE divisor = (UNSIGNED)gcd_T(a, b);
    return magnitude_T(a) / (divisor == 0 ? 1 : divisor) * magnitude_T(b);
}
