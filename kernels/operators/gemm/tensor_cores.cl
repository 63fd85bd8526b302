// What the integer products for NVIDIA's tensor cores share.
//
// A lane is one of a warp's 32 work-items, and a quad is four neighbouring lanes. A slab is the part of an operand at
// 128 neighbouring depths along K. A line is one row or column of a slab, and a chunk is 16 bytes of a line.
//
// A warp holds the sums of 16 rows. Each quad of lanes has two rows, `quad` and `quad + 8`, and of every
// group of 32 columns a lane has eight: 16 sums. B is packed so that those are runs of RUN neighbours.

#define SLAB 128  // elements of K in an iteration of the main loop
#define SHARED(pointer) ((uint)(size_t)(pointer))

#define SYNC_WARP() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")
#define AWAIT_COPIES() asm volatile("cp.async.wait_all;" ::: "memory")

// Starts to copy 16 bytes to local memory, if `wanted`. Only the first `count` are read; the rest become zero.
// Going through the `cache` is slower, unless other copies read the same sectors.
INLINE void copy_chunk(uint to, global const void *from, int count, bool wanted, bool cache) {
#define COPY(level)                                                                                            \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async." level ".shared.global [%0], [%1], 16, %2; }" \
                 :: "r"(to), "l"(from), "r"(clamp(count, 0, 16)), "r"((int)wanted) : "memory")
    if (cache) COPY("ca");
    else COPY("cg");
#undef COPY
}

INLINE uint sum_over_quad(uint value) {
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) {
        uint other;
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=r"(other) : "r"(value), "r"(distance));
        value += other;
    }
    return value;
}

// Of a group's 16 sums, the first or second four in the lane's upper or lower row.
INLINE uint4 four_of(const uint *sums, int lower, int second) {
    const uint *first = sums + 8 * second + 2 * lower;
    return (uint4)(first[0], first[1], first[4], first[5]);
}

// Where in their group those four start.
INLINE int column_of(int lane, int second) { return lane % 4 * RUN + second * (RUN == 8 ? 4 : 16); }

#define GROUPS (TILE_COLUMNS / 32)
#define STAGED_GROUPS MIN(GROUPS, RUN == 8 ? 4 : 1)
#define STAGING (STAGED_GROUPS * 64)  // a warp's room for eight rows of that many groups

// A lane's outputs in its upper and lower row: for each group, the first and second four.
typedef struct {
    Outputs elements[2][GROUPS][2];
} Results;

INLINE void finish_rows(Results *results, const uint *sums, const uint *row_sums, local const Columns *columns,
                        uint4 terms, int4 stage, long addend) {
    const uint totals[2] = {sum_over_quad(row_sums[0]), sum_over_quad(row_sums[1])};
#pragma unroll
    for (int four = 0; four < 2 * GROUPS; four++) {
        const int group = four / 2, second = four % 2;
        const Columns these = columns[8 * group + column_of(get_local_id(0) % 32, second) / 4];
#pragma unroll
        for (int lower = 0; lower < 2; lower++)
            results->elements[lower][group][second] =
                FINISH(four_of(sums + 16 * group, lower, second), totals[lower], these);
    }
}

// Stores a warp's rows from `out` on, where `rows` and `columns` remain of a matrix `pitch` wide.
// The quads' upper rows are `spacing` apart, and each one's lower row is eight below it.
INLINE void store_rows(const Results *results, global OUT_T *out, long pitch, int spacing, int rows, int columns,
                       local Outputs *staging) {
    const int lane = get_local_id(0) % 32, quad = lane / 4;
    if (((size_t)out | pitch * sizeof(OUT_T)) % (RUN * sizeof(OUT_T)) == 0) {
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            const int row = quad * spacing + 8 * lower, column = column_of(lane, 0);
            global OUT_T *to = out + row * pitch + column;
            const int room = row < rows ? columns - column : 0;
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const Outputs *elements = results->elements[lower][group];
#if RUN == 8
                const uint2 run = (uint2)(as_uint(elements[0]), as_uint(elements[1]));
                if (32 * group < room) *(global uint2 *)(to + 32 * group) = run;
#else
                if (32 * group < room) *(global Outputs *)(to + 32 * group) = elements[0];
                if (32 * group + 16 < room) *(global Outputs *)(to + 32 * group + 16) = elements[1];
#endif
            }
        }
        return;
    }

    // Single elements are written at full speed only if the warp writes neighbours together.
#pragma unroll
    for (int part = 0; part < 2 * GROUPS / STAGED_GROUPS; part++) {
        const int lower = part % 2, first = part / 2 * STAGED_GROUPS;
#pragma unroll
        for (int four = 0; four < 2 * STAGED_GROUPS; four++)
            staging[(four / 2 * 8 + quad) * 8 + column_of(lane, four % 2) / 4] =
                results->elements[lower][first + four / 2][four % 2];
        SYNC_WARP();
        global OUT_T *to = out + 8 * lower * pitch + 32 * first + lane;
#pragma unroll
        for (int line = 0; line < 8; line++, to += spacing * pitch) {
            const int room = line * spacing + 8 * lower < rows ? columns - 32 * first - lane : 0;
#pragma unroll
            for (int group = 0; group < STAGED_GROUPS; group++) {
                const OUT_T element = ((local OUT_T *)staging)[(group * 8 + line) * 32 + lane];
                if (32 * group < room) to[32 * group] = element;
            }
        }
        SYNC_WARP();
    }
}

// Finishes and stores the warp's rows of `tile` from `top` on. `columns` describes the tile's.
#define FINISH_ROWS(tile, top, spacing, sums, row_sums, columns, staging)                                      \
    do {                                                                                                       \
        Results results;                                                                                       \
        finish_rows(&results, sums, row_sums, columns, terms, stage, addend);                                  \
        store_rows(&results, MATRIX(out, tile) + (tile.row + (top)) * COLUMNS + tile.column, COLUMNS, spacing, \
                   MIN(ROWS - tile.row, TILE_ROWS) - (top), MIN(COLUMNS - tile.column, TILE_COLUMNS), staging); \
    } while (0)
