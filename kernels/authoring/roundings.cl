// Replaces trunc, round and rint, for a driver that gets them wrong for doubles. Only its floor is trusted.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

// The part after the point is exact, whereas floor(a + 0.5) would round twice.
#define DEFINE_ROUNDING(name, T, goes_up)                       \
    static inline __attribute__((overloadable)) T name(T a) {   \
        const T whole = floor(fabs(a)), part = fabs(a) - whole; \
        return copysign(goes_up ? whole + 1 : whole, a);        \
    }
#define DEFINE_ROUNDINGS(T)                           \
    DEFINE_ROUNDING(trunc_by_floor, T, false)         \
    DEFINE_ROUNDING(round_by_floor, T, 2 * part >= 1) \
    DEFINE_ROUNDING(rint_by_floor, T, 2 * part > 1 || (2 * part == 1 && 2 * floor(whole / 2) != whole))
#define DEFINE_ALL_ROUNDINGS(T)                                       \
    DEFINE_ROUNDINGS(T) DEFINE_ROUNDINGS(T##2) DEFINE_ROUNDINGS(T##3) \
    DEFINE_ROUNDINGS(T##4) DEFINE_ROUNDINGS(T##8) DEFINE_ROUNDINGS(T##16)

// A macro cannot tell the types apart, so the others come this way too.
DEFINE_ALL_ROUNDINGS(float)
DEFINE_ALL_ROUNDINGS(double)
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
DEFINE_ALL_ROUNDINGS(half)
#pragma OPENCL EXTENSION cl_khr_fp16 : disable
#endif

#undef trunc
#undef round
#undef rint
#define trunc(a) trunc_by_floor(a)
#define round(a) round_by_floor(a)
#define rint(a) rint_by_floor(a)
