// Finds the best split of a short histogram. Near its peak the variance is so flat that rounding picks the bin, so each
// step is rounded as in scikit-image.

#pragma OPENCL FP_CONTRACT OFF

typedef struct {
    long begin, end, counts, centres, best;
} Row;

kernel void split(JOB_TABLE, TENSOR(const long, counts), TENSOR(const T, centres), TENSOR(int, best), ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    global const long *counts = JOB_DATA(counts);
    global const T *centres = JOB_DATA(centres);
    float count = 0, counts_above[BINS];
    T sum = 0, means_above[BINS];
    for (int bin = BINS - 1; bin > 0; bin--) {
        counts_above[bin - 1] = count += (float)counts[bin];
        means_above[bin - 1] = (sum += (float)counts[bin] * centres[bin]) / count;
    }
    count = sum = 0;
    T greatest = -1;
    int best = 0;
    for (int bin = 0; bin < BINS - 1; bin++) {
        count += (float)counts[bin];
        const T distance = (sum += (float)counts[bin] * centres[bin]) / count - means_above[bin];
        const T variance = count * counts_above[bin] * (distance * distance);
        if (variance > greatest) greatest = variance, best = bin;
    }
    *JOB_DATA(best) = best;
}
