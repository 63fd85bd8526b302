// Sets `size` bytes of each job to zero, STEP for each work-item.

DEFINE_STORE_PART(store_bytes, uchar, 16)

kernel void clear(WINDOW, TENSOR(uchar, target), const long size) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const long end = MIN(cell.x + STEP, size);
    for (long x = cell.x; x < end; x += 16) store_bytes(DATA(target, cell.job) + x, (uchar16)0, end - x);
}
