// Where a quantile lies in a line: `last * q`, rounded as float64 rounds it, for devices that are slow at that or lack
// it. `last` is under 2^32, and `q` holds the bits of a float64 from 0 to 1. The fraction counts in units of 2^-61.
INLINE long NAME(const long last, const ulong q) {
    const int exponent = q >> 52 & 2047;
    const ulong significand = (q & (1UL << 52) - 1) | (ulong)(exponent > 0) << 52;
    const ulong high = mul_hi(significand, (ulong)last), low = significand * last;

    // Keep 53 bits, rounding half to even. The product is then kept * 2^-point.
    const int dropped = MAX((high ? 128 - (int)clz(high) : 64 - (int)clz(low)) - 53, 0);
    const int point = 1075 - exponent - dropped;
    const ulong twice_rest = (low & (1UL << dropped) - 1) * 2;
    ulong kept = high << 1 << (63 - dropped) | low >> dropped;
    kept += twice_rest + (kept & 1) > 1UL << dropped;

    const long whole = kept >> MIN(point, 63);
    const long fraction =
        point <= 61 ? kept << (61 - point) & (1UL << 61) - 1 : MAX(kept >> MIN(point - 61, 63), kept > 0);
    return PART;
}
