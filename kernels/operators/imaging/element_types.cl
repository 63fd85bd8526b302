// `decode` turns a stored IN_T into the VALUE_T that an expression sees, and ENCODE turns its result into an OUT_T.
// float16 is stored as ushort, since few devices compute in it.

INLINE VALUE_T decode(IN_T element) {
#ifdef IN_HALF
    return vload_half(0, (const half *)&element);
#else
    return element;
#endif
}

#if defined OUT_HALF
#ifdef IN_DOUBLE
#define HALF_SOURCE_T double  // going through float would round twice
#else
#define HALF_SOURCE_T float
#endif
INLINE ushort half_bits(HALF_SOURCE_T value) {
    ushort bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}
#define ENCODE(value) half_bits(value)
#elif defined OUT_BOOL
#define ENCODE(value) ((value) != 0)
#elif defined OUT_FLOATING
#define ENCODE(value) ((OUT_T)(value))
#else
// PoCL does not turn NaN into 0 by itself. The unary plus promotes a bool, which has no conversion.
#define ENCODE(value) ((value) == (value) ? SATURATE(OUT_T, +(value)) : 0)
#endif
