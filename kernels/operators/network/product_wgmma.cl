// The float32 product on Hopper's tensor cores, which multiply 11-bit significands (TF32).
//
// Each element is split into a high and a low part, and high x high + high x low + low x high has the precision of
// float32. The tensor cores truncate as they add, so they sum one step at a time, and plain additions keep the total.
// With PARTS of 1 there is only the high part, which is plain TF32.
//
// Each warp takes 16 rows of the block. It reads a straight into registers, and b's panel streams through
// local memory. The instructions marked LATER become real once the program is retargeted to sm_90a.

#define LATER "//LATER "
#define STAGES 3
#define PART_BYTES (STEP * PANEL * 4)
#define STAGE_BYTES (PARTS * PART_BYTES)

// Rounding would turn some NaNs into zero. Split in two, the low part keeps them.
INLINE float4 high_part(float4 elements) {
    const float4 rounded = as_float4((as_uint4(elements) + 0x1000) & 0xFFFFE000);
    return PARTS == 2 ? rounded : elements == elements ? rounded : (float4)NAN;
}

// Where an element of b's high part lies in its panel. The tensor cores take groups of 4 rows, column by column.
// Rows and columns are both permuted, so that a work-item reads four elements of a, and writes four results,
// that are neighbours.
INLINE long packed_index(long k, int column) {
    const int group = k % STEP / 16 * 4 + k % 4, within = k % 16 / 4;
    const int position = column / 16 * 16 + column % 4 / 2 * 8 + column % 16 / 4 * 2 + column % 2;
    return k / STEP * (STAGE_BYTES / 4) + (group * PANEL + position) * 4 + within;
}

INLINE void pack_channels(global float *panel, long k, int column, float4 elements) {
    const LANES_OF(float, 4) high = {high_part(elements)}, low = {isfinite(high.all) ? elements - high.all : elements};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        global float *to = panel + packed_index(k, column + i);
        to[0] = high.each[i];
        if (PARTS == 2) to[PART_BYTES / 4] = low.each[i];
    }
}

// Splitting turns an infinity into NaN, so a work-item whose sums are not finite redoes them in plain float32.
INLINE void redo_row(const Block block, const RowStart start, int first_column, EPILOGUE) {
#pragma unroll 1
    for (int i = 0; i < PANEL / 4; i++) {
        const int column = first_column + i / 4 * 16 + i % 4;
        if (column >= block.columns) break;
        float sum = 0;
#pragma unroll 1
        for (uint k = 0; k < block.depth && !isnan(sum); k++) {
            global const float *parts = block.b + packed_index(k, column);
            const float high = parts[0], low = parts[PART_BYTES / 4];
            sum += block.a[start.a + depth_offset(block, k)] * (isfinite(high) ? high + low : low);
        }
        const long at = start.out + column * block.column_stride;
        sum += block.bias[column] + (epilogue.w != 0 ? block.residual[at] : 0);
        block.out[at] = finished(sum, epilogue).x;
    }
}

// The copy engine fills a stage, and counts the bytes off on that stage's barrier in `arrivals`.
INLINE void fetch_stage(const Block block, uint stages, uint arrivals, uint step) {
    if (step * STEP >= block.depth) return;
    const uint to = stages + step % STAGES * STAGE_BYTES, arrival = arrivals + step % STAGES * 8;
    global const float *from = block.b + (long)step * (STAGE_BYTES / 4);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrival), "n"(STAGE_BYTES) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "n"(STAGE_BYTES), "r"(arrival) : "memory");
}

INLINE void await_stage(uint arrivals, uint step) {
    uint arrived;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived) : "r"(arrivals + step % STAGES * 8), "r"(step / STAGES % 2) : "memory");
    } while (!arrived);
}

#define FOUR(sums, i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define EIGHT(sums, i) FOUR(sums, i), FOUR(sums, i + 4)
#define ALL(sums) EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16), EIGHT(sums, 24)

// One of a step's four slices of depth 8. `elements` is [half of the step][row] of one part of a.
INLINE void multiply_slice(float *sums, float4 elements[2][2], uint b_part, const int slice, const int keep_sums) {
    const float4 upper = elements[slice / 2][0], lower = elements[slice / 2][1];
    const uint4 a = as_uint4(slice % 2 ? (float4)(upper.z, lower.z, upper.w, lower.w)
                                       : (float4)(upper.x, lower.x, upper.y, lower.y));
    // In units of 16 bytes: the address, the stride between groups of rows, and that between 8 columns.
    const ulong b = as_ulong((uint2)(b_part / 16 + slice * PART_BYTES / 64 + (PANEL << 16), 8));
    asm volatile(LATER "{ .reg .pred keep; setp.ne.b32 keep, %37, 0; "
                       "wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32 "
                       "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                       "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
                       "{%32, %33, %34, %35}, %36, keep, 1, 1; }"
                 : ALL(sums)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(keep_sums));
}

kernel __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) void multiply(PRODUCT_ARGUMENTS) {
    local uchar memory[STAGES * (STAGE_BYTES + 8)] __attribute__((aligned(128)));
    local RowStart starts[ROWS];
    const uint stages = (uint)(size_t)memory, arrivals = stages + STAGES * STAGE_BYTES;
    const Block block = THIS_BLOCK;
    const int item = get_local_id(0), row = item / 32 * 16 + item % 32 / 4, quarter = item % 4 * 4;
    const bool fetches = item == WORK_ITEMS - 1;
    if (fetches) {
        for (int stage = 0; stage < STAGES; stage++)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(arrivals + stage * 8) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        for (int step = 0; step < STAGES - 1; step++) fetch_stage(block, stages, arrivals, step);
    }

    // Totals are [row][16 columns]; `sums` holds the same elements in the tensor cores' order.
    float4 totals[2][4];
    float sums[32] = {0};
#pragma unroll
    for (int i = 0; i < 4; i++) totals[0][i] = totals[1][i] = load_bias(block, 16 * i + quarter);
    if (item < ROWS) starts[item] = ROW_START(block, item);
    barrier(CLK_LOCAL_MEM_FENCE);

    global const float *rows[2] = {block.a + starts[row].a, block.a + starts[row + 8].a};
    float4 next[2][2];
    if (block.depth) {
        load_rows(block, rows, 2, quarter, next[0]);
        load_rows(block, rows, 2, quarter + 16, next[1]);
    }

#pragma unroll
    for (int i = 0; i < 8; i++) totals[i / 4][i % 4] += RESIDUAL(block, starts[row + i / 4 * 8].out, i % 4 * 16 + quarter);

    for (uint step = 0; step * STEP < block.depth; step++) {
        float4 high[2][2], low[2][2];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            high[i / 2][i % 2] = high_part(next[i / 2][i % 2]);
            low[i / 2][i % 2] = next[i / 2][i % 2] - high[i / 2][i % 2];
        }
        if ((step + 1) * STEP < block.depth) {
            load_rows(block, rows, 2, (step + 1) * STEP + quarter, next[0]);
            load_rows(block, rows, 2, (step + 1) * STEP + quarter + 16, next[1]);
        }

        // Past the barrier, nobody still reads the previous step's stage.
        barrier(CLK_LOCAL_MEM_FENCE);
        if (fetches) fetch_stage(block, stages, arrivals, step + STAGES - 1);
        if (item / 128 * 64 >= block.rows) continue;  // four warps multiply 64 rows together, and these have none
        await_stage(arrivals, step);

        // The small products go first, while truncation still loses little.
        const uint b_high = stages + step % STAGES * STAGE_BYTES, b_low = b_high + PART_BYTES;
        asm volatile("bar.warp.sync -1;");
        asm volatile(LATER "wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int slice = 0; slice < (PARTS == 2 ? 4 : 0); slice++) {
            multiply_slice(sums, low, b_high, slice, slice > 0);
            multiply_slice(sums, high, b_low, slice, 1);
        }
#pragma unroll
        for (int slice = 0; slice < 4; slice++) multiply_slice(sums, high, b_high, slice, PARTS == 2 || slice > 0);
        asm volatile(LATER "wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile(LATER "wgmma.wait_group.sync.aligned 0;" : ALL(sums)::"memory");
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *eight = sums + 8 * i;
            totals[0][i] += (float4)(eight[0], eight[1], eight[4], eight[5]);
            totals[1][i] += (float4)(eight[2], eight[3], eight[6], eight[7]);
        }
    }

#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
        if (row + 8 * lower >= block.rows) break;
        const RowStart start = starts[row + 8 * lower];
#pragma unroll
        for (int i = 0; i < 4; i++) store_sums(block, start.out, 16 * i + quarter, totals[lower][i], epilogue);
        const float4 checksum = totals[lower][0] + totals[lower][1] + totals[lower][2] + totals[lower][3];
        if (PARTS == 2 && !isfinite(checksum.x + checksum.y + checksum.z + checksum.w))
            redo_row(block, start, quarter, epilogue);
    }
}
