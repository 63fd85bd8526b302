// The float32 product on any GPU. 128 work-items make a block of 128 x 64 through local memory, 8 x 8 elements each.
// The next step is read into registers while this one is multiplied.

#define A_PITCH (ROWS + 4)  // spreads the transposing stores over the banks

kernel __attribute__((reqd_work_group_size(WORK_ITEMS, 1, 1))) void multiply(PRODUCT_ARGUMENTS) {
    local float4 a_tiles[2][STEP * A_PITCH / 4], b_tiles[2][STEP * PANEL / 4];
    local RowStart starts[ROWS];
    const Block block = THIS_BLOCK;
    const int item = get_local_id(0);
    starts[item] = ROW_START(block, item);
    barrier(CLK_LOCAL_MEM_FENCE);

    // A work-item fetches four elements from each of four rows of a, and two vectors of b.
    const int fetched_row = item / 4, fetched_k = item % 4 * 4;
    global const float *rows[4];
#pragma unroll
    for (int i = 0; i < 4; i++) rows[i] = block.a + starts[fetched_row + 32 * i].a;
    global const float4 *panel = (global const float4 *)block.b + item;
    float4 a_next[4], b_next[2];
    if (block.depth) {
        load_rows(block, rows, 4, fetched_k, a_next);
        b_next[0] = panel[0], b_next[1] = panel[WORK_ITEMS];
    }

    // It sums four squares of 4 x 4, half a block apart each way.
    const int down = item / 8, across = item % 8;
    float4 sums[8][2];
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i][0] = sums[i][1] = 0;

    for (uint start = 0, side = 0; start < block.depth; start += STEP, side ^= 1) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            local float *to = (local float *)a_tiles[side] + fetched_k * A_PITCH + fetched_row + 32 * i;
            to[0] = a_next[i].s0, to[A_PITCH] = a_next[i].s1;
            to[2 * A_PITCH] = a_next[i].s2, to[3 * A_PITCH] = a_next[i].s3;
        }
        b_tiles[side][item] = b_next[0], b_tiles[side][item + WORK_ITEMS] = b_next[1];
        barrier(CLK_LOCAL_MEM_FENCE);

        if (start + STEP < block.depth) {
            load_rows(block, rows, 4, start + STEP + fetched_k, a_next);
            panel += STEP * PANEL / 4;
            b_next[0] = panel[0], b_next[1] = panel[WORK_ITEMS];
        }
#pragma unroll
        for (int k = 0; k < STEP; k++) {
            local const float4 *a_row = a_tiles[side] + k * A_PITCH / 4 + down;
            local const float4 *b_row = b_tiles[side] + k * PANEL / 4 + across;
            const float4 top = a_row[0], bottom = a_row[16], left = b_row[0], right = b_row[8];
            const float elements[8] = {top.s0, top.s1, top.s2, top.s3, bottom.s0, bottom.s1, bottom.s2, bottom.s3};
#pragma unroll
            for (int i = 0; i < 8; i++) {
                sums[i][0] = elements[i] * left + sums[i][0];
                sums[i][1] = elements[i] * right + sums[i][1];
            }
        }
    }

    const float4 left_bias = load_bias(block, 4 * across), right_bias = load_bias(block, 4 * across + 32);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const long start = starts[4 * down + i % 4 + i / 4 * 64].out;
        sums[i][0] = sums[i][0] + left_bias + RESIDUAL(block, start, 4 * across);
        sums[i][1] = sums[i][1] + right_bias + RESIDUAL(block, start, 4 * across + 32);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int row = 4 * down + i % 4 + i / 4 * 64;
        if (row >= block.rows) break;
        store_sums(block, starts[row].out, 4 * across, sums[i][0], epilogue);
        store_sums(block, starts[row].out, 4 * across + 32, sums[i][1], epilogue);
    }
}
