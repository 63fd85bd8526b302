// What the skeletons of filters share. filter_source.py lists the generated functions that precede this file.

#define REFLECT 0
#define MIRROR 1
#define NEAREST 2
#define WRAP 3
#define CONSTANT 4

// The place along an axis whose element stands at `at`, however far outside that is. It is -1 for the border's value.
INLINE Index source_index(Index at, const Index length, const Index mode) {
    if (WITHIN(at, length)) return at;
    if (mode == CONSTANT) return -1;
    if (mode == NEAREST || length == 1) return at < 0 ? 0 : length - 1;
    const Index period = mode == WRAP ? length : mode == REFLECT ? 2 * length : 2 * length - 2;
    if (at < 0) at += period;
    if (!WITHIN(at, period)) at = at < 0 ? period - 1 - REMAINDER(-1 - at, period) : REMAINDER(at, period);
    return at < length ? at : period - at - (mode == REFLECT);
}

// The macros below take vectors too. As in NumPy, the minimum or maximum of a NaN and a number is NaN.
#if defined MINIMUM && defined IS_FLOAT
#define COMBINE(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#elif defined MAXIMUM && defined IS_FLOAT
#define COMBINE(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#elif defined MINIMUM
#define COMBINE(a, b) MIN(a, b)
#elif defined MAXIMUM
#define COMBINE(a, b) MAX(a, b)
#else
#define COMBINE(a, b) ((a) + (b))
#endif

// An average adds up the differences from a `base`, so that equal elements give just their value.
#ifdef AVERAGE
#define BASE_OF(type, centre) ((centre) - (centre) == 0 ? (centre) : (type)0)
#define RESULT(total, base) ((total) + (base))
#else
#define RESULT(total, base) (total)
#endif

// Defines `name(total, element, weight, base)`, which takes one more element into a total that began as row.identity.
#if !defined HAS_WEIGHTS
#define TAKEN(type) COMBINE(total, element)
#elif defined AVERAGE
#define TAKEN(type) (base - element) * -weight + total  // this way round, x86 needs no load for `element`
#elif defined CORRELATE
#define TAKEN(type) element * weight + total
#else
#define TAKEN(type) COMBINE(total, (type)(element + weight))
#endif
#define DEFINE_TAKE(name, type)                                                                  \
    INLINE type name(const type total, const type element, const type weight, const type base) { \
        _Pragma("OPENCL FP_CONTRACT ON") return TAKEN(type);                                     \
    }
DEFINE_TAKE(take, VALUE_T)

INLINE void deliver(const Row row, const Tensors tensors, const Index offset, const VALUE_T filtered) {
    store(tensors, offset, results_at(row, tensors, offset, filtered));
}
