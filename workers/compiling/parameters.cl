// Appended to a user's source, to learn what its typedefs stand for: drivers report only their names.
// Each type gives its size, and then its lanes as each base type, in the order of parameters.py.

#define CLSPOOL_IS(type, other) __builtin_types_compatible_p(type, other)
#define CLSPOOL_LANES(type, base)                                                            \
    (CLSPOOL_IS(type, base) + 2 * CLSPOOL_IS(type, base##2) + 3 * CLSPOOL_IS(type, base##3) + \
     4 * CLSPOOL_IS(type, base##4) + 8 * CLSPOOL_IS(type, base##8) + 16 * CLSPOOL_IS(type, base##16))

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define CLSPOOL_DOUBLE_LANES(type) CLSPOOL_LANES(type, double)
#else
#define CLSPOOL_DOUBLE_LANES(type) 0
#endif

#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define CLSPOOL_HALF_LANES(type) CLSPOOL_LANES(type, half)
#else
#define CLSPOOL_HALF_LANES(type) CLSPOOL_IS(type, half)
#endif

#define CLSPOOL_DESCRIBE(type)                                                                        \
    *clspool_facts++ = (int16)((int)sizeof(type), CLSPOOL_LANES(type, char), CLSPOOL_LANES(type, uchar), \
                               CLSPOOL_LANES(type, short), CLSPOOL_LANES(type, ushort),               \
                               CLSPOOL_LANES(type, int), CLSPOOL_LANES(type, uint),                   \
                               CLSPOOL_LANES(type, long), CLSPOOL_LANES(type, ulong),                 \
                               CLSPOOL_HALF_LANES(type), CLSPOOL_LANES(type, float),                  \
                               CLSPOOL_DOUBLE_LANES(type), (int4)0);

__kernel void clspool_describe(__global int16 *clspool_facts) { CLSPOOL_TYPES }
