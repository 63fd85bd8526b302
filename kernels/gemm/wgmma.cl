// The product with Hopper's wgmma. One work-group stays on each multiprocessor and makes tile after tile,
// so the loads of the next overlap the output stage of the last.
//
// A ring of STAGES slabs runs ahead of the products. B's slab arrives in one bulk copy, and barriers in
// local memory say when it is full and when it is free. Each warp copies its own 16 rows of A and passes
// them through registers, which lets it sum them and take them at any alignment.
//
// The driver compiles for sm_90, but wgmma needs sm_90a. So those instructions are written as comments,
// and the host uncomments them when it retargets the PTX.

#define SM_90A "//sm_90a "

#define A_PITCH (SLAB + 16)  // room for a row that starts within a chunk, and no bank conflicts
#define A_BYTES (TILE_ROWS * A_PITCH)
#define B_BYTES (TILE_COLUMNS * SLAB)
#define STAGE_BYTES (B_BYTES + A_BYTES)

// A warp's upper rows, like its lower ones, lie 16 apart, so that they are all aligned alike.
#define ROW_OF(warp, line) ((warp) + (line) / 8 * 8 + (line) % 8 * 16)

typedef struct {
    uint stage, phase;
} Place;

INLINE void advance(Place *place) {
    if (++place->stage == STAGES) place->stage = 0, place->phase ^= 1;
}

INLINE void await_barrier(local ulong *barrier, uint phase) {
    uint passed;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(passed) : "r"(SHARED(barrier)), "r"(phase) : "memory");
    } while (!passed);
}

// The next slab to load.
typedef struct {
    Place place;
    uint tile;
    int slabs_left;
    global const uchar *a[4];  // this lane's chunk in four of the warp's rows
    int a_left[4];             // bytes from there to the row's end
    bool a_aligned;
    global const uint *b;
    uint b_bytes;
} Feed;

INLINE bool rows_are_aligned(global const uchar *a, int depth) { return ((size_t)a | depth) % 16 == 0; }

INLINE void start_tile(Feed *feed, Tile tile, global const uchar *a, global const uint *b, long8 sizes, long padded) {
    const int warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const long row = tile.row + ROW_OF(warp, 4 * i + lane / 8);
        global const uchar *start = a + row * DEPTH;
        const int offset = lane % 8 * 16 - (int)((size_t)start % 16);
        feed->a[i] = start + offset;
        feed->a_left[i] = row < ROWS ? DEPTH - offset : 0;
    }
    feed->a_aligned = rows_are_aligned(a, DEPTH);
    feed->b = b + tile.column * (SLAB / 4);
    feed->b_bytes = MIN(padded - tile.column, TILE_COLUMNS) * SLAB;
}

INLINE void load_slab(Feed *feed, long b_pitch, local uchar *ring, local ulong *full, local ulong *free) {
    const int warp = get_local_id(0) / 32, lane = get_local_id(0) % 32;
    const uint stage = SHARED(ring) + feed->place.stage * STAGE_BYTES;
    const uint to = stage + B_BYTES + (16 * warp + lane / 8) * A_PITCH + lane % 8 * 16;
#pragma unroll
    for (int i = 0; i < 4; i++) copy_chunk(to + 4 * i * A_PITCH, feed->a[i], feed->a_left[i]);
    if (!feed->a_aligned && lane % 8 == 0) {
#pragma unroll
        for (int i = 0; i < 4; i++) copy_chunk(to + 4 * i * A_PITCH + SLAB, feed->a[i] + SLAB, feed->a_left[i] - SLAB);
    }
    if (get_local_id(0) == 0) {
        await_barrier(free + feed->place.stage, feed->place.phase ^ 1);
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :: "r"(stage), "l"(feed->b), "r"(feed->b_bytes), "r"(SHARED(full + feed->place.stage)) : "memory");
    }
#pragma unroll
    for (int i = 0; i < 4; i++) feed->a[i] += SLAB, feed->a_left[i] -= SLAB;
    feed->b += b_pitch;
    advance(&feed->place);
}

// Loads the next slab, if there is one. It always commits, so that the count of pending copies holds.
#define FEED()                                                                                \
    do {                                                                                      \
        if (feed.slabs_left == 0 && feed.tile < TILES) {                                      \
            const Tile next = TILE(feed.tile);                                                \
            start_tile(&feed, next, MATRIX(a, next), MATRIX(b, next), sizes, PADDED_COLUMNS); \
            feed.tile += get_num_groups(0), feed.slabs_left = slabs;                          \
        }                                                                                     \
        if (feed.slabs_left > 0) load_slab(&feed, STRIDES(b).z, ring, full, free), feed.slabs_left--; \
        COMMIT_COPIES();                                                                      \
        SYNC_WARP();                                                                          \
    } while (0)

// A lane's words of the warp's `rows`, for each quarter of a slab. `skews` are where they start in a chunk.
INLINE void read_words(uint words[4][4], local const uchar *rows, bool aligned, const uint *skews) {
    const int lane = get_local_id(0) % 32;
    if (aligned) {
#pragma unroll
        for (int k = 0; k < 4; k++)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(words[k][0]), "=r"(words[k][1]), "=r"(words[k][2]), "=r"(words[k][3])
                         : "r"(SHARED(rows) + lane % 16 * A_PITCH + lane / 16 * 16 + 32 * k) : "memory");
        return;
    }
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
        local const uint *row = (local const uint *)(rows + (lane / 4 + 8 * lower) * A_PITCH) + skews[lower] / 4 + lane % 4;
#pragma unroll
        for (int chunk = 0; chunk < 8; chunk++)
            asm("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(words[chunk / 2][chunk % 2 * 2 + lower])
                : "r"(row[4 * chunk]), "r"(row[4 * chunk + 1]), "r"(8 * skews[lower]));
    }
}

#define SUMS_8(at)                                                                             \
    "+r"(sums[at]), "+r"(sums[at + 1]), "+r"(sums[at + 2]), "+r"(sums[at + 3]), "+r"(sums[at + 4]), \
        "+r"(sums[at + 5]), "+r"(sums[at + 6]), "+r"(sums[at + 7])
#define SUMS_FOR_32(at) SUMS_8(at), SUMS_8(at + 8)
#define SUMS_FOR_64(at) SUMS_FOR_32(at), SUMS_FOR_32(at + 16)
#define SUMS_FOR_128(at) SUMS_FOR_64(at), SUMS_FOR_64(at + 32)
#define SUMS_FOR_256(at) SUMS_FOR_128(at), SUMS_FOR_128(at + 64)
#define SUMS JOIN(SUMS_FOR_, TILE_COLUMNS)(0)

// Starts one slab's products. The host spells out the instruction's SHAPE and its numbered OPERANDS.
INLINE void multiply(uint *sums, uint words[4][4], local const uchar *b) {
    const ulong descriptor = 1UL << 62 | 64UL << 32 | 1UL << 16 | SHARED(b) >> 4;  // swizzled lines of 128 bytes
    asm volatile(SM_90A "wgmma.fence.sync.aligned;" : SUMS :: "memory");
#pragma unroll
    for (int k = 0; k < 4; k++)
        asm volatile(SM_90A "wgmma.mma_async.sync.aligned." SHAPE ".s32." A_TYPE "8.u8 " OPERANDS ", 1;"
                     : SUMS : "r"(words[k][0]), "r"(words[k][1]), "r"(words[k][2]), "r"(words[k][3]), "l"(descriptor + 2 * k));
    asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");
}

kernel __attribute__((reqd_work_group_size(256, 1, 1))) void product(PRODUCT_ARGUMENTS(uchar)) {
    local uchar memory[STAGES * STAGE_BYTES + 1024] __attribute__((aligned(16)));
    local ulong full[STAGES], free[STAGES];
    local Columns columns[2][TILE_COLUMNS / 4];
    local Outputs staging[8][64];
    local uchar *ring = memory + (-SHARED(memory) & 1023);  // the swizzle counts from a multiple of 1024
    const int item = get_local_id(0), warp = item / 32, warpgroup = item / 128;
    const int slabs = MAX((DEPTH + SLAB - 1) / SLAB, 1);

    if (item < STAGES) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                     "mbarrier.init.shared::cta.b64 [%1], 8;\n"
                     "fence.proxy.async.shared::cta;" :: "r"(SHARED(full + item)), "r"(SHARED(free + item)) : "memory");
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Feed feed = {.tile = get_group_id(0)};
#pragma unroll 1
    for (int ahead = 1; ahead < STAGES; ahead++) FEED();

    Place place = {0, 0};
    for (uint index = get_group_id(0); index < TILES; index += get_num_groups(0)) {
        const Tile tile = TILE(index);
        const Columns mine = COLUMNS_AT(tile, MIN(tile.column + item % (TILE_COLUMNS / 4) * 4, PADDED_COLUMNS - 4));
        const bool aligned = rows_are_aligned(MATRIX(a, tile), DEPTH);
        const uint first = (size_t)MATRIX(a, tile) + (tile.row + warp) * DEPTH;
        const uint skews[2] = {first % 16, (first + 8 * DEPTH) % 16};

        uint sums[TILE_COLUMNS / 2] = {0}, row_sums[2] = {0};
#pragma unroll 1
        for (int slab = 0; slab < slabs; slab++) {
            local const uchar *stage = ring + place.stage * STAGE_BYTES;
            uint words[4][4];
            AWAIT_COPIES(STAGES - 2);
            SYNC_WARP();
            read_words(words, stage + B_BYTES + 16 * warp * A_PITCH, aligned, skews);
            await_barrier(full + place.stage, place.phase);
            multiply(sums, words, stage);
#pragma unroll
            for (int i = 0; i < 16; i++) row_sums[i % 2] = add_products(row_sums[i % 2], words[i / 4][i % 4], ONES);
            FEED();
            asm volatile(SM_90A "wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
            if (item % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SHARED(free + place.stage)) : "memory");
            advance(&place);
        }

        // The two warpgroups keep out of step, so that one's products fill the other's gaps.
        asm volatile("bar.sync %0, 128;" ::"r"(1 + warpgroup) : "memory");
        if (item % 128 < TILE_COLUMNS / 4) columns[warpgroup][item % 128] = mine;
        asm volatile("bar.sync %0, 128;" ::"r"(1 + warpgroup) : "memory");
        STORE_ROWS(tile, warp, 16, sums, row_sums, columns[warpgroup], staging[warp]);
    }
}
