// float16, which is a ushort in memory and a float in a kernel. Formulas not defined here are float's, then rounded.
// vload_half and vstore_half are not used: PoCL does not inline them, and GPUs change a NaN's bits, which a view shows.

// A float's exponent has a bias that is larger by 112. That of infinity and NaN is larger by 224.
INLINE float decode_half(ushort bits) {
    const uint size = bits & 0x7fff;
    const uint normal = (size << 13) + (size < 0x7c00 ? 112 << 23 : 224 << 23);
    const uint subnormal = as_uint((int)size * 0x1p-24f);
    return as_float((size < 0x400 ? subnormal : normal) | (uint)(bits & 0x8000) << 16);
}

// The value is a float16 already, so nothing is rounded.
INLINE ushort encode_half(float a) {
    const uint size = as_uint(a) & 0x7fffffff;
    const uint normal = (size >> 13) - (size < 0x7f800000 ? 112 << 10 : 224 << 10);
    const uint subnormal = as_uint(as_float(size) + 0.5f) & 0x3ff;
    return (size < 113 << 23 ? subnormal : normal) | (as_uint(a) >> 16 & 0x8000);
}

// Adding a number 2^13 times as large drops the 13 bits that a float16 lacks, rounding half to even.
INLINE float round_to_half_float(float a) {
    const float size = fabs_float(a), large = as_float(as_uint(MAX(size, 0x1p-14f)) & 0x7f800000) * 0x1p13f;
    return copysign_float(size >= 65520 ? INFINITY : size + large - large, a);
}

// Rounds once, where going through a float would round twice.
INLINE float round_to_half_double(double a) {
    const double size = fabs_double(a), large = as_double(as_ulong(MAX(size, 0x1p-14)) >> 52 << 52) * 0x1p42;
    return copysign_double(size >= 65520 ? INFINITY : size + large - large, a);
}

// Of two zeros, NumPy gives the first for float16.
INLINE float maximum_half(float a, float b) { return maximum_float(b, a); }
INLINE float minimum_half(float a, float b) { return minimum_float(b, a); }
INLINE float fmax_half(float a, float b) { return fmax_float(b, a); }
INLINE float fmin_half(float a, float b) { return fmin_float(b, a); }

INLINE float nextafter_half(float a, float b) {
    const float next = decode_half(encode_half(a) + ((a < b) == (a > 0) ? 1 : -1));
    return (a != a) | (b != b) ? NAN : a == b ? a : a == 0 ? copysign_float(0x1p-24f, b) : next;
}

// For float16 alone, NumPy measures upwards rather than away from zero.
INLINE float spacing_half(float a) { return isfinite_float(a) ? nextafter_half(a, INFINITY) - a : NAN; }
