// Connected components by union-find: what the kernels for CPUs and GPUs share.
//
// The elements are packed, in C order, into words of 32 bits. The nodes of the forest are the runs: neighbours within
// one word and one row. They are numbered in C order and a parent always precedes its child, so a component's root is
// its first run. Each strip of words is joined by itself, and then to the strips before it.
//
// With SEEDS, bit 0 of an element puts it in the mask and bit 1 makes it a seed. A run with a seed starts below SEEDED.

#define SEEDED (-1)
#define ALL 0xffffffffu

#ifdef HAS_BUILTINS
#define POPCOUNT(bits) __builtin_popcount(bits)
#else
#define POPCOUNT(bits) ((int)popcount(bits))
#endif

// An axis in the flat array: its elements are `stride` apart, and it starts again after `period`.
typedef struct {
    uint stride, period;
} Axis;

// Every kernel takes the same tensors.
#if defined(SEEDS)
#define EACH_TENSOR(each) each(const uchar, x) each(uchar, out) each(uint, words) each(int, parents)
#elif defined(TARGET_CPU)
#define EACH_TENSOR(each) each(const uchar, x) each(int, out) each(long, count) each(uint, words) each(int, parents)
#else
#define EACH_TENSOR(each)                                                                      \
    each(const uchar, x) each(int, out) each(long, count) each(uint, words) each(int, parents) \
    each(uint, roots) each(uint, totals)
#endif
#define AS_PARAMETER(type, name) TENSOR(type, name),
#define AS_MEMBER(type, name) long name;
#define PARAMETERS JOB_TABLE, EACH_TENSOR(AS_PARAMETER) ROW

// The structure joins elements along the last axis if `joins_row`, and across the other AXES by its `links`. Those are
// three bits for each row that precedes its centre, in C order.
typedef struct {
    long begin, end;
    EACH_TENSOR(AS_MEMBER)
    ulong links;
    uint size, word_count, strip, width, joins_row, off, on;
    Axis axes[AXES];
} Row;

#define EARLIER_ROWS (AXES == 1 ? 1 : AXES == 2 ? 4 : 13)

typedef struct {
    uint bits, starts;  // its elements, and the first of each run
#ifdef TARGET_CPU
    int first_run;
#endif
} Word;

// A GPU leaves room for 32 runs in each word, and a CPU packs those of a strip.
#ifdef TARGET_CPU
#define FIRST_RUN(word, index) ((word).first_run)
#else
#define FIRST_RUN(word, index) ((int)(index) * 32)
#endif
#define RUN_AT(word, index, bit) (FIRST_RUN(word, index) + POPCOUNT((word).starts << (31 - (bit))) - 1)

// Division is slow, and along the first axis it is rarely needed.
INLINE uint wrapped(const uint place, const uint period) {
    if (place < period) return place;
    return place % period;
}

// The bits of a word that are at an axis's first index. The word starts at `phase` within the axis's period.
INLINE uint first_along(const Axis axis, const uint phase) {
    if (phase >= axis.stride && axis.period - phase >= 32) return 0;
    uint bits = phase >= axis.stride ? 0 : axis.stride - phase >= 32 ? ALL : ~(ALL << (axis.stride - phase));
    const uint stretch = axis.stride >= 32 ? ALL : ~(ALL << axis.stride);
    for (uint bit = axis.period - phase; bit < 32; bit += axis.period) bits |= stretch << bit;
    return bits;
}

INLINE uint last_along(const Axis axis, const uint phase) {
    return first_along(axis, wrapped(phase + axis.stride, axis.period));
}

// The 32 bytes of a word, of which the array has `count` or more.
INLINE uint8 load_elements(global const uchar *from, const uint count) {
#ifdef TARGET_CPU
    if (count >= 32) return LOAD(uint, 8, from);
#else
    if (count >= 32 && IS_ALIGNED(uint, 4, from))
        return (uint8)(((global const uint4 *)from)[0], ((global const uint4 *)from)[1]);
#endif
    LANES_OF(uint, 8) quads;
#pragma unroll
    for (uint quad = 0; quad < 8; quad++) {
        uint bytes = 0;
        for (uint i = 0; i < 4; i++) bytes |= 4 * quad + i < count ? (uint)from[4 * quad + i] << 8 * i : 0;
        quads.each[quad] = bytes;
    }
    return quads.all;
}

#define QUADS ((uint8)(0, 4, 8, 12, 16, 20, 24, 28))

// The lowest bit of each byte. The product moves those of four bytes side by side.
INLINE uint packed(const uint8 bytes) {
    const uint8 eight = (bytes & 0x01010101u) * 0x01020408u >> 24 << QUADS;
    const uint4 four = eight.lo | eight.hi;
    return four.x | four.y | four.z | four.w;
}

INLINE uint mask_of(const uint8 bytes) {
#ifdef SEEDS
    return packed(bytes);
#else
    return packed((((bytes & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bytes) >> 7);
#endif
}

INLINE uint seeds_of(const uint8 bytes) {
#ifdef SEEDS
    return packed(bytes >> 1);
#else
    return 0;
#endif
}

// `column` is that of the word's first element.
INLINE uint starts_of(const Row row, const uint bits, const uint column) {
    return row.joins_row ? bits & (~(bits << 1) | first_along((Axis){1, row.width}, column)) : bits;
}

// The elements of the run at the lowest of `starts`, which are those of a word's last few runs.
INLINE uint lowest_run(const uint bits, const uint starts) {
    const uint later = starts & (starts - 1);
    return bits & ((later & -later) - (starts & -starts));
}

// Four bytes that are `on` where the four low bits are set, and else `off`.
#define UNPACKED(bits, off, on) ((((bits) & 15) * 0x00204081u & 0x01010101u) * ((on) ^ (off)) ^ (off) * 0x01010101u)
