// Divides matrices into strips of LANES rows (or columns), and interleaves the lanes of each strip.
// A work-item moves the LANES elements at one depth of one strip; with RESTORE, it moves them back.

kernel void reshape(WINDOW, TENSOR(T, from), TENSOR(T, to), const long lines, const long depth) {
    const Cell cell = locate(window);
    if (cell.outside) return;
#ifdef STRIPS_OF_ROWS
    const long strip = cell.y, k = cell.x, lane_stride = depth, k_stride = 1;
#else
    const long strip = cell.x, k = cell.y, lane_stride = 1, k_stride = lines;
#endif
    global const T *from = DATA(from, cell.job) + cell.z * STRIDES(from).y;
    global T *to = DATA(to, cell.job) + cell.z * STRIDES(to).y;
    const long plain = strip * LANES * lane_stride + k * k_stride, interleaved = (strip * depth + k) * LANES;
    const int count = MIN(lines - strip * LANES, LANES);

#ifdef RESTORE
    for (int lane = 0; lane < count; lane++) to[plain + lane * lane_stride] = from[interleaved + lane];
#else
    LANES_OF(T, LANES) elements;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) elements.each[lane] = lane < count ? from[plain + lane * lane_stride] : 0;
    STORE(T, LANES, to + interleaved, elements.all);
#endif
}
