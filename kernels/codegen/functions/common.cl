// Formulas that read the same for every dtype. library.py explains how the files in this folder are read.

INLINE uchar equal_T(T a, T b) { return a == b; }
INLINE uchar not_equal_T(T a, T b) { return a != b; }
INLINE uchar less_T(T a, T b) { return a < b; }
INLINE uchar less_equal_T(T a, T b) { return a <= b; }
INLINE uchar greater_T(T a, T b) { return a > b; }
INLINE uchar greater_equal_T(T a, T b) { return a >= b; }

INLINE uchar logical_not_T(T a) { return a == 0; }
INLINE uchar logical_and_T(T a, T b) { return (a != 0) & (b != 0); }
INLINE uchar logical_or_T(T a, T b) { return (a != 0) | (b != 0); }
INLINE uchar logical_xor_T(T a, T b) { return (a != 0) ^ (b != 0); }

INLINE T positive_T(T a) { return a; }
INLINE T conjugate_T(T a) { return a; }
INLINE T square_T(T a) { return multiply_T(a, a); }
INLINE uchar isnan_T(T a) { return a != a; }

// Of two zeros these give the second, as NumPy does on x86.
INLINE T maximum_T(T a, T b) { return (a > b) | (a != a) ? a : b; }
INLINE T minimum_T(T a, T b) { return (a < b) | (a != a) ? a : b; }
INLINE T fmax_T(T a, T b) { return (a > b) | (b != b) ? a : b; }
INLINE T fmin_T(T a, T b) { return (a < b) | (b != b) ? a : b; }

// A zero that equals a bound keeps its sign, as it does in NumPy when the bounds are numbers.
INLINE T clip_T(T a, T low, T high) {
    const T raised = (a < low) | (low != low) ? low : a;
    return (raised > high) | (high != high) ? high : raised;
}
