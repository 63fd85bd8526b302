// A histogram for each chunk of `indices`, in the rows of `partials`. An index that is not a bin's is left out.

#pragma OPENCL FP_CONTRACT OFF

#ifdef WEIGHT_T

typedef struct {
    long begin, end, indices, weights, partials;
    long size, chunk_size, bins;
} Row;

// Each bin belongs to one work-item of the chunk's group, so its weights are always added in the same order.
// COMPENSATED sums have a second row, for what rounding has taken from them.
kernel void count(JOB_TABLE, TENSOR(const INDEX_T, indices), TENSOR(const WEIGHT_T, weights),
                  TENSOR(SUM_T, partials), ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const long chunk = ITEM / GROUP, first = chunk * row.chunk_size, end = MIN(first + row.chunk_size, row.size);
    global const INDEX_T *indices = JOB_DATA(indices);
    global const WEIGHT_T *weights = JOB_DATA(weights);
    global SUM_T *sums = JOB_DATA(partials) + chunk * ROWS * row.bins;
    for (int part = 0; part < ROWS; part++)
        for (long bin = get_local_id(0); bin < row.bins; bin += GROUP) sums[part * row.bins + bin] = 0;
    for (long i = first; i < end; i++) {
        const ulong bin = indices[i];
        if (bin >= row.bins || bin % GROUP != get_local_id(0)) continue;
        const SUM_T before = sums[bin], weight = weights[i], after = before + weight;
        sums[bin] = after;
#ifdef COMPENSATED
        const SUM_T added = after - before, error = (before - (after - added)) + (weight - added);
        if (error == error) sums[row.bins + bin] += error;  // it is NaN once the sum is not finite
#endif
    }
}

#else

typedef struct {
    long begin, end, indices, partials;
    long size, chunk_size, bins;
} Row;

#ifdef TARGET_CPU

// An increment waits for the last one of the same counter, and neighbouring pixels are often equal. So if the bins are
// few, neighbours count in different copies of them.
#define COPIES 4
#define FEW 1024

kernel void count(JOB_TABLE, TENSOR(const INDEX_T, indices), TENSOR(uint, partials), ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const long end = MIN((ITEM + 1) * row.chunk_size, row.size);
    global const INDEX_T *indices = JOB_DATA(indices);
    global uint *counts = JOB_DATA(partials) + ITEM * row.bins;
    long i = ITEM * row.chunk_size;
    for (long bin = 0; bin < row.bins; bin++) counts[bin] = 0;
    if (row.bins <= FEW) {
        uint copies[FEW + 1][COPIES];
        for (long bin = 0; bin <= row.bins; bin++)
            for (int copy = 0; copy < COPIES; copy++) copies[bin][copy] = 0;
        for (; i + COPIES <= end; i += COPIES) {
#pragma unroll
            for (int copy = 0; copy < COPIES; copy++) copies[MIN((ulong)indices[i + copy], (ulong)row.bins)][copy]++;
        }
        for (long bin = 0; bin < row.bins; bin++)
            for (int copy = 0; copy < COPIES; copy++) counts[bin] += copies[bin][copy];
    }
    for (; i < end; i++)
        if ((ulong)indices[i] < row.bins) counts[indices[i]]++;
}

#else

#define UNROLL 8

// A work-group counts one slice of the bins in local memory. If there is room, neighbouring work-items count in
// different copies of it, since they often meet equal pixels.
kernel void count(JOB_TABLE, TENSOR(const INDEX_T, indices), TENSOR(uint, partials), ROW) {
    local uint counters[SLICE];
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const long slices = (row.bins + SLICE - 1) / SLICE, chunk = ITEM / GROUP / slices;
    const long lowest = ITEM / GROUP % slices * SLICE;
    const long first = chunk * row.chunk_size, end = MIN(first + row.chunk_size, row.size);
    const uint item = get_local_id(0), bins = MIN(row.bins - lowest, SLICE), copies = MIN(SLICE / bins, 8);
    global const INDEX_T *indices = JOB_DATA(indices);

    for (uint i = item; i < bins * copies; i += GROUP) counters[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    local uint *own = counters + item % copies;
    for (long next = first + item; next < end; next += UNROLL * GROUP) {
        ulong found[UNROLL];  // all the loads of one turn are in flight at once
#pragma unroll
        for (int i = 0; i < UNROLL; i++)
            found[i] = next + i * GROUP < end ? (ulong)indices[next + i * GROUP] - lowest : bins;
#pragma unroll
        for (int i = 0; i < UNROLL; i++)
            if (found[i] < bins) atomic_inc(own + (uint)found[i] * copies);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint bin = item; bin < bins; bin += GROUP) {
        uint total = 0;
        for (uint i = bin * copies; i < (bin + 1) * copies; i++) total += counters[i];
        JOB_DATA(partials)[chunk * row.bins + lowest + bin] = total;
    }
}

#endif
#endif
