// The steps of reading an array between its elements. Each rounds as SciPy's does, since the last bit of a coordinate
// decides which element is the nearest. Several formulas of one program may each bring this file.
#ifndef SAMPLING
#define SAMPLING
#pragma OPENCL FP_CONTRACT OFF

// SAMPLE_BELOW is the integer at or below `at`, or if that is outside the array, any other on the same side.
#if HAS_BUILT_INS
#define SAMPLE_BELOW(type, at, length) ((type)((at) > -1 ? MIN(sample_floor(at), (double)(length)) : -1))
INLINE double sample_floor(const double at) { return __builtin_floor(at); }
INLINE double sample_trunc(const double at) { return __builtin_trunc(at); }
#else
#define SAMPLE_BELOW(type, at, length) MIN(convert_##type##_sat_rtn(at), length)
INLINE double sample_floor(const double at) { return floor(at); }
INLINE double sample_trunc(const double at) { return trunc(at); }
#endif

INLINE bool sample_is_within(const double at, const double length) { return (at >= 0) & (at <= length - 1); }
INLINE double sample_rest(const double at, const double period) { return at - period * sample_trunc(at / period); }

// For each mode that repeats the array: the place within one element of it that stands for `at`.
INLINE double sample_mirror(const double at, const double length) {
    if (!((at < 0) | (at > length - 1))) return at;
    const double period = 2 * length - 2, rest = sample_rest(at, period);
    const double before = rest <= 1 - length ? rest + period : -rest, after = rest >= length ? period - rest : rest;
    return length <= 1 ? 0 : at < 0 ? before : after;
}

INLINE double sample_reflect(const double at, const double length) {
    if (!((at < 0) | (at > length - 1))) return at;
    const double period = 2 * length, rest = at == -period ? at : sample_rest(at, period);
    const double before = rest < -length ? rest + period : MAX(-rest, 1e-15) - 1;
    return length <= 1 ? 0 : at < 0 ? before : rest >= length ? period - rest - 1 : rest;
}

// `lowest` is where the periods before the array are counted from.
INLINE double sample_periodic(const double at, const double length, const double period, const double lowest) {
    if (!((at < 0) | (at > length - 1))) return at;
    const double periods = sample_trunc((at < 0 ? lowest - at : at) / period);
    return length <= 1 ? 0 : at + period * (at < 0 ? periods + 1 : -periods);
}

INLINE double sample_wrap(const double at, const double length) { return sample_periodic(at, length, length - 1, 0); }
INLINE double sample_grid_wrap(const double at, const double length) { return sample_periodic(at, length, length, -1); }

// The index `step` after the element at or below `at`. It lies within the array whatever `at` is, NaN too. The element
// next to an end is that at the other end if the array `wraps`, the last but one if it `mirrors`, and else the end's.
#define DEFINE_SAMPLE_INDEX(type)                                                                                 \
    INLINE type sample_index_##type(const double at, const int step, const type length, const bool wraps,         \
                                    const bool mirrors) {                                                         \
        const type index = SAMPLE_BELOW(type, at, length) + step, last = length - 1;                              \
        if (index < 0) return wraps ? last : 0;                                                                   \
        if (index <= last) return index;                                                                          \
        return wraps ? MIN(index - length, last) : mirrors ? MAX(last - 1, 0) : last;                             \
    }
DEFINE_SAMPLE_INDEX(int)
DEFINE_SAMPLE_INDEX(long)

// The weight of the element at or below `at`, or with a `step` of the next.
INLINE double sample_weight(const double at, const int step) {
    const double lower = 1 - (at - sample_floor(at));
    return step ? 1 - lower : lower;
}

// Half away from zero, once a cast has dropped the fraction. NaN is 0 in an unsigned type.
INLINE double sample_rounded(const double value, const double lowest, const double highest) {
    const double moved = value > 0 ? value + 0.5 : lowest < 0 ? value - 0.5 : 0;
    return moved > highest ? highest : moved < lowest ? lowest : moved;
}

// The factor that stretches `new_span` over `span`.
INLINE double sample_scale(const double span, const double new_span) { return new_span == 0 ? 1 : span / new_span; }

// The offset of a row (a, b) of a matrix that takes the centre of `height` x `width` to that of `length`. NumPy's
// product of a matrix and a vector rounds the first term only once, on a CPU with an instruction for that.
INLINE double sample_centring(const double a, const double b, const long height, const long width, const long length) {
    const double second = b * ((width - 1) * 0.5), half_height = (height - 1) * 0.5, centre = (length - 1) * 0.5;
    double moved;
    {
#pragma OPENCL FP_CONTRACT ON
        moved = a * half_height + second;
    }
    return centre - moved;
}

#pragma OPENCL FP_CONTRACT DEFAULT
#endif
