// A rank in a small window, by a NETWORK of minima and maxima that has no branch.

// LLVM 14 and NVIDIA's compiler take minutes over a few thousand of these if they are written as comparisons.
#if defined PTX_WORDS
INLINE int lesser(const int a, const int b) {
    int result;
    asm("min.s32 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}
INLINE int greater(const int a, const int b) {
    int result;
    asm("max.s32 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}
#define LESSER lesser
#define GREATER greater
#elif defined TARGET_CPU && defined __has_builtin
#if __has_builtin(__builtin_elementwise_min)
#define LESSER __builtin_elementwise_min
#define GREATER __builtin_elementwise_max
#endif
#endif
#ifndef LESSER
#define LESSER MIN
#define GREATER MAX
#endif

INLINE void prepare(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {}

INLINE void filter_unit(const Row row, local const Element *elements, local const Element *window, Vector *results) {
    NETWORK
}
