// Copies `size` bytes for each job, 16 at a time.

DEFINE_LOAD_PART(load_bytes, uchar, 16)
DEFINE_STORE_PART(store_bytes, uchar, 16)

kernel void copy(WINDOW, TENSOR(const uchar, source), TENSOR(uchar, target), const long size) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const long left = size - cell.x;
    store_bytes(DATA(target, cell.job) + cell.x, load_bytes(DATA(source, cell.job) + cell.x, left), left);
}
