// What the kernels for NVIDIA's tensor cores share.
//
// A warp holds the sums of 16 rows. Each quad of lanes has two rows, `quad` and `quad + 8`, and of every
// group of 32 columns a lane has eight: 16 sums. B is packed so that those are runs of RUN neighbours.

#define SLAB 128  // cells of K in a turn of the main loop
#define SHARED(pointer) ((uint)(size_t)(pointer))

#define SYNC_WARP() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")
#define COMMIT_COPIES() asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// Starts to copy 16 bytes to local memory. Only the first `count` are read; the rest become zero.
INLINE void copy_chunk(uint to, global const void *from, int count) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(clamp(count, 0, 16)) : "memory");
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

// Stores a group of columns in eight rows, `pitch` apart, of which `rows` and `columns` lie inside.
INLINE void store_group(global OUT_T *out, long pitch, int rows, int columns, bool aligned, Outputs first,
                        Outputs second, local Outputs *staging) {
    const int lane = get_local_id(0) % 32, quad = lane / 4;
    if (aligned && columns >= 32) {
        global OUT_T *to = out + quad * pitch + column_of(lane, 0);
        if (quad >= rows) return;
#if RUN == 8
        *(global uint2 *)to = (uint2)(as_uint(first), as_uint(second));
#else
        *(global Outputs *)to = first, *(global Outputs *)(to + 16) = second;
#endif
        return;
    }
    // Single cells are written at full speed only if the warp writes neighbours together.
    staging[quad * 8 + column_of(lane, 0) / 4] = first;
    staging[quad * 8 + column_of(lane, 1) / 4] = second;
    SYNC_WARP();
    OUT_T cells[8];
#pragma unroll
    for (int row = 0; row < 8; row++) cells[row] = ((local OUT_T *)staging)[row * 32 + lane];
    SYNC_WARP();
    out += lane;
#pragma unroll
    for (int row = 0; row < 8; row++, out += pitch)
        if (row < rows && lane < columns) *out = cells[row];
}

// Finishes and stores a warp's 16 rows of `tile`. Its quads' rows are `spacing` apart from `top` on, and
// a quad's lower row is eight below its upper one. `columns` describes the tile's.
#define STORE_ROWS(tile, top, spacing, sums, row_sums, columns, staging)                                         \
    do {                                                                                                         \
        global OUT_T *corner = MATRIX(out, tile) + ((tile).row + (top)) * COLUMNS + (tile).column;               \
        const bool aligned = ((size_t)corner | COLUMNS * sizeof(OUT_T)) % (RUN * sizeof(OUT_T)) == 0;            \
        const int below = MIN(ROWS - (tile).row, TILE_ROWS) - (top) + (spacing) - 1;                             \
        const int across = MIN(COLUMNS - (tile).column, TILE_COLUMNS), lane = get_local_id(0) % 32;              \
        const uint totals[2] = {sum_over_quad((row_sums)[0]), sum_over_quad((row_sums)[1])};                     \
        _Pragma("unroll") for (int group = 0; group < TILE_COLUMNS / 32; group++) {                              \
            const Columns first = (columns)[8 * group + column_of(lane, 0) / 4];                                 \
            const Columns second = (columns)[8 * group + column_of(lane, 1) / 4];                                \
            _Pragma("unroll") for (int lower = 0; lower < 2; lower++)                                            \
                store_group(corner + 8 * lower * COLUMNS + 32 * group, (spacing) * COLUMNS,                      \
                            (below - 8 * lower) / (spacing), across - 32 * group, aligned,                       \
                            FINISH(four_of((sums) + 16 * group, lower, 0), totals[lower], first),                \
                            FINISH(four_of((sums) + 16 * group, lower, 1), totals[lower], second), staging);     \
        }                                                                                                        \
    } while (0)
