// What the generated functions and all the skeletons share. EACH_INPUT and its like apply a macro to each tensor's type
// and name.

// Indices are never negative where they are divided, and unsigned division is the faster.
#define QUOTIENT(a, b) ((Index)((Unsigned)(a) / (Unsigned)(b)))
#define REMAINDER(a, b) ((Index)((Unsigned)(a) % (Unsigned)(b)))
#define WITHIN(index, size) ((Unsigned)(index) < (Unsigned)(size))
#define CLAMPED(index, size) ((index) < 0 ? 0 : MIN(index, (size) - 1))

// For how many steps, up to `most`, WITHIN keeps its value as the index grows.
INLINE Index until_change(const Index index, const Index size, const Index most) {
    return index >= size ? most : MIN(index < 0 ? -index : size - index, most);
}

#define INPUT_PARAMETER(type, name) TENSOR(const type, name),
#define OUTPUT_PARAMETER(type, name) TENSOR(type, name),
#define PARAMETERS JOB_TABLE, EACH_INPUT(INPUT_PARAMETER) EACH_OUTPUT(OUTPUT_PARAMETER) ROW

// Where this job's tensors start.
#define INPUT_POINTER(type, name) global const type *name;
#define OUTPUT_POINTER(type, name) global type *name;
#define START(type, name) JOB_DATA(name),
#define JOB_TENSORS {EACH_INPUT(START) EACH_OUTPUT(START)}
typedef struct {
    EACH_INPUT(INPUT_POINTER)
    EACH_OUTPUT(OUTPUT_POINTER)
} Tensors;

// One element of each output.
#define MEMBER(type, name) type name;
typedef struct {
    EACH_OUTPUT(MEMBER)
} Results;

// A *stream* is a load whose elements are neighbours along one axis, so that a GPU can load LANES of them at once.
#define VECTOR_MEMBER(type, name) LANES_OF(type, LANES) name;
typedef struct {
    char unused;  // C has no empty struct
    EACH_STREAM(VECTOR_MEMBER)
} Streams;
#define NO_STREAMS ((Streams){0})
#define DEFINE_LOAD(type, name) DEFINE_LOAD_PART(load_##name, type, LANES)
EACH_STREAM(DEFINE_LOAD)

// For a skeleton that stores LANES neighbours of each output at once.
#define DEFINE_STORE(type, name) DEFINE_STORE_PART(store_##name, type, LANES)
#define SET_RESULT(type, name) name.each[lane] = results.name;
#define STORE_VECTOR(type, name) store_##name(tensors.name + offset, name.all, count);

#define STORE_RESULT(type, name) tensors.name[offset] = results.name;
INLINE void store(const Tensors tensors, const Index offset, const Results results) { EACH_OUTPUT(STORE_RESULT) }

// No iteration of such a loop reads what another writes. A compiler that is not Clang ignores this. LLVM 14 reads the
// wrong elements if it vectorises a load whose index is divided by a variable under a condition. And the loads of several
// joins stay under conditions, for which its vectors are slower than scalars and take many seconds to compile.
#ifdef SCALAR_LOOPS
#define VECTORISED _Pragma("clang loop vectorize(disable)")
#else
#define VECTORISED _Pragma("clang loop vectorize(assume_safety) interleave_count(2)")
#endif
