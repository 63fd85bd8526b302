// Packs the float32 product's `b` into panels, with the variant's `pack_channels`: LANES columns of one row at a time.
// `shape` is b's depth and columns, then its strides along both.

kernel void pack(WINDOW, TENSOR(const float, b), TENSOR(float, packed), const long4 shape) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const long depth = shape.s0, columns = shape.s1;
    Channels value = 0;
    if (cell.y < depth && cell.x < columns) {
        global const float *plane = DATA(b, cell.job) + cell.z * depth * columns;
        value = load_channels(plane + cell.y * shape.s2 + cell.x * shape.s3, shape.s3, columns - cell.x);
    }
    global float *panel = DATA(packed, cell.job) + cell.z * STRIDES(packed).s0 + cell.x / PANEL * STRIDES(packed).s1;
    pack_channels(panel, cell.y, cell.x % PANEL, value);
}
