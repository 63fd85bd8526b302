// What is one instruction on a CPU with AVX2. PoCL would call a function for each, and so not vectorise the loop.

INLINE float fabs_float(float a) { return __builtin_fabsf(a); }
INLINE float sqrt_float(float a) { return __builtin_sqrtf(a); }
INLINE float rint_float(float a) { return __builtin_rintf(a); }
INLINE float floor_float(float a) { return __builtin_floorf(a); }
INLINE float ceil_float(float a) { return __builtin_ceilf(a); }
INLINE float trunc_float(float a) { return __builtin_truncf(a); }
INLINE float copysign_float(float a, float b) { return __builtin_copysignf(a, b); }
INLINE float fma_float(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

INLINE double fabs_double(double a) { return __builtin_fabs(a); }
INLINE double sqrt_double(double a) { return __builtin_sqrt(a); }
INLINE double rint_double(double a) { return __builtin_rint(a); }
INLINE double floor_double(double a) { return __builtin_floor(a); }
INLINE double ceil_double(double a) { return __builtin_ceil(a); }
INLINE double trunc_double(double a) { return __builtin_trunc(a); }
INLINE double copysign_double(double a, double b) { return __builtin_copysign(a, b); }
INLINE double fma_double(double a, double b, double c) { return __builtin_fma(a, b, c); }

INLINE WIDE magnitude_T(T a) { return a < 0 ? -(WIDE)a : (WIDE)a; }

// x86 divides vectors of floats, but not of integers. With bits to spare, no quotient rounds to a whole number.
INLINE char quotient_char(char a, char b) { return (float)a / b; }
INLINE uchar quotient_uchar(uchar a, uchar b) { return (float)a / b; }
INLINE short quotient_short(short a, short b) { return (float)a / b; }
INLINE ushort quotient_ushort(ushort a, ushort b) { return (float)a / b; }
INLINE int quotient_int(int a, int b) { return (double)a / b; }
