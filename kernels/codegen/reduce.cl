// Reductions. The `count` elements of each of the `outputs` are shared among `chunks` that run side by side. If there
// are several, `reduce` leaves their partial results in output1, and `finish` combines those into output0.

// COMPENSATED sums keep their rounding error in `extra`, and for ARG that is the place of the best element.
typedef struct {
    VALUE_T value;
    EXTRA_T extra;
} Partial;

#if defined COMPENSATED

#define NOTHING ((Partial){0, 0})
INLINE Partial accumulate(const Partial sum, const VALUE_T value, const Index place) {
    const VALUE_T rounded = sum.value + value, added = rounded - sum.value;
    return (Partial){rounded, sum.extra + ((sum.value - (rounded - added)) + (value - added))};
}
INLINE Partial combine(const Partial a, const Partial b) {
    return accumulate((Partial){a.value, a.extra + b.extra}, b.value, 0);
}
// The error is NaN once the sum is not finite.
#define RESULT(sum) (sum.extra - sum.extra == 0 ? sum.value + sum.extra : sum.value)

#elif defined ARG

// As in NumPy, NaN beats every number, and of equals the first wins.
#define NOTHING ((Partial){row.identity, row.count})
INLINE Partial accumulate(const Partial best, const VALUE_T value, const Index place) {
    const bool is_nan = value != value, was_nan = best.value != best.value;
    const bool ties = (value == best.value) | (is_nan & was_nan);
    const bool wins = (value ARG best.value) | (is_nan & !was_nan) | (ties & (place < best.extra));
    return (Partial){wins ? value : best.value, wins ? place : best.extra};
}
INLINE Partial combine(const Partial a, const Partial b) { return accumulate(a, b.value, b.extra); }
#define RESULT(best) best.extra

#else

#define NOTHING ((Partial){row.identity, 0})
INLINE Partial accumulate(const Partial a, const VALUE_T value, const Index place) {
    return (Partial){apply(a.value, value), 0};
}
INLINE Partial combine(const Partial a, const Partial b) { return accumulate(a, b.value, 0); }
#define RESULT(total) total.value

#endif

#define PARTIALS ((global Partial *)tensors.output1)

INLINE void deliver(const Row row, const Tensors tensors, const Index chunk, const Index output, const Partial own) {
    if (row.chunks > 1) PARTIALS[chunk * row.outputs + output] = own;
    else tensors.output0[output] = encode(RESULT(own));
}
