// The integer product with Hopper's wgmma. One work-group stays on each multiprocessor and makes tile after tile.
// tensor_cores.cl explains slabs, lines and chunks.
//
// Of its three warpgroups, the last loads slabs into a ring buffer in local memory, running ahead into the next
// tile, and the other two multiply 64 rows each. Barriers say when a stage of the ring is full, and when
// it is free again. A passes through registers, where it is summed, and shifted if it is not aligned.
//
// The driver compiles for sm_90, but wgmma needs sm_90a. So those instructions are written as comments,
// and the host uncomments them when it retargets the PTX.

#define SM_90A "//sm_90a "

// If A's rows are aligned, its lines are swizzled like B's. Otherwise each line is a chunk longer: that leaves room
// for a row that starts in the middle of a chunk, and avoids bank conflicts too.
#define A_PITCH (SLAB + 16)
#define B_BYTES (TILE_COLUMNS * SLAB)
#define STAGE_BYTES (B_BYTES + TILE_ROWS * A_PITCH)

// A stage holds B's slab, then A's. Row r of the tile is line r % 8 * 16 + r / 8 % 2 * 8 + r / 16 of A's:
// a warp's upper rows, like its lower ones, lie 16 apart in the matrix, so they are all aligned alike.
typedef struct {
    uint stages, barriers;  // local addresses
    uint index, phase;
} Ring;

INLINE uint stage_of(Ring ring) { return ring.stages + ring.index * STAGE_BYTES; }
INLINE uint full_barrier(Ring ring) { return ring.barriers + ring.index * 16; }
INLINE uint free_barrier(Ring ring) { return full_barrier(ring) + 8; }

INLINE void advance(Ring *ring) {
    if (++ring->index == STAGES) ring->index = 0, ring->phase ^= 1;
}

INLINE void await_barrier(uint barrier, uint phase) {
    uint passed;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(passed) : "r"(barrier), "r"(phase) : "memory");
    } while (!passed);
}

INLINE bool rows_are_aligned(global const uchar *a, int depth) { return ((uint)(size_t)a | depth) % 16 == 0; }

// Copies the warp's quarter of the slab at depth k of `rows` rows. Eight lanes share a row. Unless the slab is
// `whole`, it reads nothing beyond the rows' ends.
INLINE void copy_rows(uint lines, global const uchar *a, int rows, int depth, int k, bool aligned, bool whole) {
    const int chunk = get_local_id(0) % 8, row = get_local_id(0) % 128 / 8, line = row % 8 * 16 + row / 8 * 8;
    const int skew = aligned ? 0 : (size_t)(a + row * depth) % 16, bytes = depth + skew - k;
    global const uchar *from = a + (row * depth - skew + k);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int to = aligned ? (line + i) * SLAB + 16 * (chunk ^ i) : (line + i) * A_PITCH + 16 * chunk;
        copy_chunk(lines + to, from + 16 * chunk + 16 * i * depth, whole ? 16 : bytes - 16 * chunk,
                   16 * i < rows - row, !aligned);
    }
    if (!aligned)
        copy_chunk(lines + (line + chunk) * A_PITCH + SLAB, from + SLAB + 16 * chunk * depth,
                   whole ? 16 : bytes - SLAB, 16 * chunk < rows - row, true);
}

// Loads the slab at depth k of a tile of `rows` and `columns`. Lines beyond those keep whatever they held.
INLINE void load_slab(Ring ring, global const uchar *a, int rows, int depth, int k, global const uint *b, int columns) {
    const bool aligned = rows_are_aligned(a, depth);
    await_barrier(free_barrier(ring), ring.phase ^ 1);
    if (get_local_id(0) % 128 == 0)
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :: "r"(stage_of(ring)), "l"(b), "r"(columns * SLAB), "r"(full_barrier(ring)) : "memory");
    // Each case is compiled apart, since the common ones then take a third of the instructions.
    const uint lines = stage_of(ring) + B_BYTES;
    if (aligned && depth - k >= SLAB) copy_rows(lines, a, rows, depth, k, true, true);
    else if (depth - k >= A_PITCH) copy_rows(lines, a, rows, depth, k, false, true);
    else if (aligned) copy_rows(lines, a, rows, depth, k, true, false);
    else copy_rows(lines, a, rows, depth, k, false, false);
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full_barrier(ring)) : "memory");
}

// A lane's words of its warp's 16 of the `lines`, for each quarter of a slab. `skews` say where in their first
// chunk the upper and the lower rows start.
INLINE void read_words(uint words[4][4], uint lines, bool aligned, const uint *skews) {
    const uint lane = get_local_id(0) % 32, top = get_local_id(0) / 32 * 16;
    if (aligned) {
#pragma unroll
        for (int k = 0; k < 4; k++)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(words[k][0]), "=r"(words[k][1]), "=r"(words[k][2]), "=r"(words[k][3])
                         : "r"(lines + (top + lane % 16) * SLAB + 16 * ((2 * k + lane / 16) ^ lane % 8)) : "memory");
        return;
    }
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
        const uint first = lines + (top + lane / 4 + 8 * lower) * A_PITCH + (skews[lower] / 4 + lane % 4) * 4;
#pragma unroll
        for (int chunk = 0; chunk < 8; chunk++)
            asm volatile("{ .reg .b32 low, high; ld.shared.b32 low, [%1]; ld.shared.b32 high, [%1+4];\n"
                         "shf.r.wrap.b32 %0, low, high, %2; }"
                         : "=r"(words[chunk / 2][chunk % 2 * 2 + lower])
                         : "r"(first + 16 * chunk), "r"(8 * skews[lower]) : "memory");
    }
}

#define SUMS_8(at)                                                                                  \
    "+r"(sums[at]), "+r"(sums[at + 1]), "+r"(sums[at + 2]), "+r"(sums[at + 3]), "+r"(sums[at + 4]), \
        "+r"(sums[at + 5]), "+r"(sums[at + 6]), "+r"(sums[at + 7])
#define SUMS_FOR_64(at) SUMS_8(at), SUMS_8(at + 8), SUMS_8(at + 16), SUMS_8(at + 24)
#define SUMS_FOR_128(at) SUMS_FOR_64(at), SUMS_FOR_64(at + 32)
#define SUMS_FOR_256(at) SUMS_FOR_128(at), SUMS_FOR_128(at + 64)
#define SUMS JOIN(SUMS_FOR_, TILE_COLUMNS)(0)

// Starts the products of the ring's next slab. Until they end, they keep reading `words`.
INLINE void start_slab(Ring ring, uint words[4][4], bool aligned, const uint *skews, uint *sums, uint *row_sums) {
    await_barrier(full_barrier(ring), ring.phase);
    read_words(words, stage_of(ring) + B_BYTES, aligned, skews);
    asm volatile(SM_90A "wgmma.fence.sync.aligned;" : SUMS :: "memory");
#pragma unroll
    for (int k = 0; k < 4; k++) {
        // B is swizzled, with eight lines in 1024 bytes. The host spells out SHAPE and the numbered OPERANDS.
        const ulong descriptor = 1UL << 62 | 64UL << 32 | (stage_of(ring) / 16 + 2 * k);
        asm volatile(SM_90A "wgmma.mma_async.sync.aligned." SHAPE ".s32." A_TYPE "8.u8 " OPERANDS ", 1;"
                     : SUMS : "r"(words[k][0]), "r"(words[k][1]), "r"(words[k][2]), "r"(words[k][3]), "l"(descriptor));
    }
    asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 16; i++) row_sums[i % 2] = add_products(row_sums[i % 2], words[i / 4][i % 4], ONES);
}

INLINE void release(uint barrier) {
    if (get_local_id(0) % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Waits for the slab that was `running`, if any, and frees its stage. The one just started takes its place.
INLINE void retire_older(Ring *ring, uint *running) {
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (*running) release(*running);
    *running = free_barrier(*ring);
    advance(ring);
}

// Adds up every slab of the tile whose first row of A is at `a`.
INLINE void multiply_tile(Ring *ring, global const uchar *a, int depth, uint *sums, uint *row_sums) {
    const uint start = (size_t)a + get_local_id(0) / 32 * depth;
    const uint skews[2] = {start % 16, (start + 8 * depth) % 16};
    const bool aligned = rows_are_aligned(a, depth);

    // Two sets of words alternate, so that a slab starts while the one before it still runs.
    uint even[4][4], odd[4][4], running = 0;
#pragma unroll 1
    do {
        start_slab(*ring, even, aligned, skews, sums, row_sums);
        retire_older(ring, &running);
        if ((depth -= SLAB) <= 0) break;
        start_slab(*ring, odd, aligned, skews, sums, row_sums);
        retire_older(ring, &running);
    } while ((depth -= SLAB) > 0);
    asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
    release(running);
}

#define SYNC_WARPGROUP() asm volatile("bar.sync %0, 128;" ::"r"(1 + item / 128) : "memory")

kernel __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) void product(PRODUCT_ARGUMENTS(uchar)) {
    local uchar memory[STAGES * STAGE_BYTES + 1024] __attribute__((aligned(16)));
    local ulong barriers[STAGES][2];
    local Columns columns[2][TILE_COLUMNS / 4];
    local Outputs staging[8][STAGING];
    const uint item = get_local_id(0), warp = item / 32;
    Ring ring = {(SHARED(memory) + 1023) & ~1023, SHARED(barriers), 0, 0};  // the swizzle repeats every 1024 bytes

    // A stage is full after the copies of 128 lanes and the bulk copy, and free after each multiplying warp.
    if (warp < STAGES && item % 32 == 0)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 129;\n"
                     "mbarrier.init.shared::cta.b64 [%0+8], 8;\n"
                     "fence.mbarrier_init.release.cluster;" :: "r"(SHARED(barriers[warp])) : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);

    if (warp >= 8) {
#if TILE_COLUMNS == 256
        // The multiplying warps need the registers that the loading ones can spare.
        asm volatile(SM_90A "setmaxnreg.dec.sync.aligned.u32 40;");
#endif
        for (uint index = get_group_id(0); index < TILES; index += get_num_groups(0)) {
            const Tile tile = TILE(index);
            const int rows = MIN(ROWS - tile.row, TILE_ROWS), width = MIN(PADDED_COLUMNS - tile.column, TILE_COLUMNS);
            global const uchar *a = MATRIX(a, tile) + tile.row * DEPTH;
            global const uint *b = MATRIX(b, tile) + tile.column * (SLAB / 4);
            int k = 0;
#pragma unroll 1
            do {
                load_slab(ring, a, rows, DEPTH, k, b, width);
                advance(&ring);
                b += STRIDES(b).z;
            } while ((k += SLAB) < DEPTH);
        }
        AWAIT_COPIES();
        return;
    }
#if TILE_COLUMNS == 256
    asm volatile(SM_90A "setmaxnreg.inc.sync.aligned.u32 232;");
#endif

    for (uint index = get_group_id(0); index < TILES; index += get_num_groups(0)) {
        const Tile tile = TILE(index);
        // Loaded now and shared later, so that the output stage does not wait for global memory.
        const long column = tile.column + item % 128 * 4;
        const Columns mine = COLUMNS_AT(tile, MIN(column, PADDED_COLUMNS - 4));
        uint sums[TILE_COLUMNS / 2] = {0}, row_sums[2] = {0};
        multiply_tile(&ring, MATRIX(a, tile) + tile.row * DEPTH, DEPTH, sums, row_sums);

        SYNC_WARPGROUP();
        if (item % 128 < TILE_COLUMNS / 4) columns[item / 128][item % 128] = mine;
        SYNC_WARPGROUP();
        FINISH_ROWS(tile, warp, 16, sums, row_sums, columns[item / 128], staging[warp]);
    }
}
