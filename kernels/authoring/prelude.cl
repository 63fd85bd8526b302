// Precedes every program from `load_program`: tensor and window arguments, and vector access at any alignment.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define VECTOR(type, lanes) JOIN(type, lanes)
#define CONVERT(type, value) JOIN(convert_, type)(value)
#define SATURATE(type, value) JOIN(JOIN(convert_, type), _sat)(value)
#define INLINE static inline __attribute__((always_inline))

// The PoCL that pip installs calls most built-ins (min, fabs, sqrt, vload, ...) without inlining them, at many
// times their cost. So hot loops use C's operators, conversions and the macros of this file.
#define MIN(a, b) ((b) < (a) ? (b) : (a))
#define MAX(a, b) ((b) > (a) ? (b) : (a))

// A vector whose lanes can be indexed.
#define LANES_OF(type, lanes) union { VECTOR(type, lanes) all; type each[lanes]; }

// A tensor argument. Its layout holds, in elements: the offset, the stride between jobs (0 if they
// share the tensor), and the strides of the last four axes.
#define TENSOR(type, name) global type *restrict name##_buffer, const long8 name##_layout
#define DATA(name, job) (name##_buffer + name##_layout.s0 + (job) * name##_layout.s1)
#define STRIDES(name) (name##_layout.s2345)

// A window argument: the starts of z, y and x, then their steps, then their counts of work-items.
// The launch repeats the z axis once for each job of the batch.
#define WINDOW const long16 window

// A work-item's place: its job, and its coordinates in the window.
typedef struct {
    long job, z, y, x;
    bool outside;  // beyond the window, since the grid is rounded up to whole work-groups
} Cell;

// Where this work-item's step of the window starts.
INLINE Cell locate(WINDOW) {
    const uint plane = get_global_id(2), planes = window.s6;
    const long y = get_global_id(1), x = get_global_id(0);
    Cell cell;
    cell.job = plane / planes;
    cell.z = window.s0 + plane % planes * window.s3;
    cell.y = window.s1 + y * window.s4;
    cell.x = window.s2 + x * window.s5;
    cell.outside = y >= window.s7 || x >= window.s8;
    return cell;
}

// A kernel of a `TableOperator` takes JOB_TABLE, a TENSOR for each that it reads and then writes, and ROW. Its `Row` is
// a struct of `long begin, end`, a long named after each tensor, and its own fields. Jobs of one shape share the row
// that is an argument. It is empty if they differ, and each then has a row in the table. The kernel begins:
//     const Row row = JOB_ROW;
//     if (ITEM >= row.end) return;
#define JOB_TABLE TENSOR(const uchar, table)
#define ROW const Row given
#define JOB_ROW (given.end ? given : ((global const Row *)DATA(table, 0))[get_global_id(1)])
#define JOB_DATA(name) (DATA(name, get_global_id(1)) + row.name)
#define ITEM (row.begin + (long)get_global_id(0))

// LOAD and STORE move `lanes` elements of global memory, aligned or not.
#ifdef TARGET_CPU
// A packed struct becomes one unaligned move.
#define UNALIGNED(type, lanes) struct __attribute__((packed, may_alias)) { VECTOR(type, lanes) elements; }
#define LOAD(type, lanes, from) (((global const UNALIGNED(type, lanes) *)(from))->elements)
#define STORE(type, lanes, to, value) (((global UNALIGNED(type, lanes) *)(to))->elements = (value))
#else
// GPUs move a vector in one access only if they know it to be aligned.
#define IS_ALIGNED(type, lanes, pointer) ((size_t)(pointer) % sizeof(VECTOR(type, lanes)) == 0)
#define LOAD(type, lanes, from) \
    (IS_ALIGNED(type, lanes, from) ? *(global const VECTOR(type, lanes) *)(from) : JOIN(vload, lanes)(0, from))
#define STORE(type, lanes, to, value)                                            \
    do {                                                                         \
        const VECTOR(type, lanes) stored = (value);                              \
        if (IS_ALIGNED(type, lanes, to)) STORE_ALIGNED(type, lanes, to, stored); \
        else JOIN(vstore, lanes)(stored, 0, to);                                 \
    } while (0)

// NVIDIA moves at most four elements in one access, so small ones are packed into words. That is done with shifts,
// since the compiler would undo a cast.
#define WORD_OF(type, lane) ((lane) * sizeof(type) / 4)
#define SHIFT_OF(type, lane) ((lane) * sizeof(type) % 4 * 8)
#define STORE_ALIGNED(type, lanes, to, value)                                                             \
    do {                                                                                                  \
        const LANES_OF(type, lanes) vector_ = {value};                                                    \
        if (sizeof(type) < 4 && sizeof(vector_) == 16) {                                                  \
            const uint mask_ = sizeof(type) == 1 ? 0xff : 0xffff;                                         \
            LANES_OF(uint, 4) words_ = {(uint4)0};                                                        \
            _Pragma("unroll") for (int i_ = 0; i_ < lanes; i_++)                                          \
                words_.each[WORD_OF(type, i_)] |= ((uint)vector_.each[i_] & mask_) << SHIFT_OF(type, i_); \
            *(global uint4 *)(to) = words_.all;                                                           \
        } else *(global VECTOR(type, lanes) *)(to) = vector_.all;                                         \
    } while (0)

// Defines `name(from, element_size)`, which loads `count` words from any address, by way of the two aligned vectors
// that hold them. So the tensor must go on for another `count` words. The first vector may start before the tensor, but
// not before its buffer, which is aligned.
#define DEFINE_LOAD_SHIFTED(name, count)                                                                           \
    INLINE VECTOR(uint, count) name(global const void *from, int element_size) {                                   \
        const uint skipped = (size_t)from % (4 * count) & -element_size;                                           \
        global const VECTOR(uint, count) *both = (global const void *)((global const uchar *)from - skipped);      \
        const LANES_OF(uint, count) low = {both[0]}, high = {both[1]};                                             \
        uint words[2 * count];                                                                                     \
        _Pragma("unroll") for (int i = 0; i < count; i++) words[i] = low.each[i], words[count + i] = high.each[i]; \
        _Pragma("unroll") for (int step = count / 2; step > 0; step /= 2)                                          \
            _Pragma("unroll") for (int i = 0; i < count + step; i++)                                               \
                words[i] = skipped & 4 * step ? words[i + step] : words[i];                                        \
        LANES_OF(uint, count) result;                                                                              \
        _Pragma("unroll") for (int i = 0; i < count; i++)                                                          \
            result.each[i] = ((ulong)words[i + 1] << 32 | words[i]) >> skipped % 4 * 8;                            \
        return result.all;                                                                                         \
    }
#endif

// The two macros below test `count - lanes >= 0`, since Rusticl 22.3 miscompiles `count >= lanes` for a count that
// was an int.

// Defines `name(from, count)`, which loads up to `lanes` elements and leaves the rest zero.
#define DEFINE_LOAD_PART(name, type, lanes)                                         \
    INLINE VECTOR(type, lanes) name(global const type *from, long count) {          \
        if (count - lanes >= 0) return LOAD(type, lanes, from);                     \
        LANES_OF(type, lanes) part = {(VECTOR(type, lanes))0};                      \
        _Pragma("unroll 1") for (int i = 0; i < count; i++) part.each[i] = from[i]; \
        return part.all;                                                            \
    }

// Defines `name(to, value, count)`, which stores up to `lanes` elements.
#define DEFINE_STORE_PART(name, type, lanes)                                      \
    INLINE void name(global type *to, VECTOR(type, lanes) value, long count) {    \
        if (count - lanes >= 0) {                                                 \
            STORE(type, lanes, to, value);                                        \
            return;                                                               \
        }                                                                         \
        const LANES_OF(type, lanes) part = {value};                               \
        _Pragma("unroll 1") for (int i = 0; i < count; i++) to[i] = part.each[i]; \
    }
