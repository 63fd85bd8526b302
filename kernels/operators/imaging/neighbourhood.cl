// Applies EXPRESSION, over the element `x` and its neighbours `at(dy, dx)`, to STEP elements for each work-item.

// float16 is stored as ushort, since few devices compute in it.
INLINE VALUE_T decode(IN_T element) {
#ifdef IN_HALF
    return vload_half(0, (const half *)&element);
#else
    return element;
#endif
}

INLINE OUT_T encode(RESULT_T value) {
#ifdef OUT_HALF
    ushort bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
#else
    return value;
#endif
}

// Maps `index` onto an axis of `size`, by the border mode. Gives -1 where the border's constant is to be used.
INLINE long source_index(long index, long size, int mode) {
    if (index >= 0 && index < size) return index;
    if (mode == CONSTANT) return -1;
    if (mode != REFLECT || size == 1) return index < 0 ? 0 : size - 1;
    while (index < 0 || index >= size) index = index < 0 ? -index : 2 * size - 2 - index;
    return index;
}

INLINE long source_column(Image image, long x) {
#ifdef CHANNELS_LAST
    if (x >= 0 && x < image.width) return x;
    const long channel = (x % image.channels + image.channels) % image.channels;
    const long column = source_index((x - channel) / image.channels, image.width / image.channels, image.mode);
    return column < 0 ? -1 : column * image.channels + channel;
#else
    return source_index(x, image.width, image.mode);
#endif
}

INLINE IN_T read_element(Image image, long y, long x) {
    const long row = source_index(y, image.height, image.mode), column = source_column(image, x);
    return row < 0 || column < 0 ? image.fill : image.elements[row * image.width + column];
}

// An offset beyond RADIUS gives an array of negative size, and one that is not constant a
// variable-length array: neither compiles, so no expression can read outside the image.
#define WITHIN_RADIUS(offset) ((offset) >= -RADIUS && (offset) <= RADIUS)
#define CHECKED(offset) \
    ((offset) *         \
     (long)sizeof(struct { char at_needs_constant_offsets_within_border_size[WITHIN_RADIUS(offset) ? 1 : -1]; }))

#define at(dy, dx) decode(centre_[CHECKED(dy) * width_ + CHECKED(dx) * channels_])
INLINE OUT_T evaluate_inside(global const IN_T *centre_, const long width_, const long channels_) {
    const VALUE_T x = at(0, 0);
    return encode(EXPRESSION);
}
#undef at

#define at(dy, dx) decode(read_element(image_, row_ + CHECKED(dy), column_ + CHECKED(dx) * image_.channels))
INLINE OUT_T evaluate_anywhere(const Image image_, const long row_, const long column_) {
    const VALUE_T x = at(0, 0);
    return encode(EXPRESSION);
}

kernel void neighbourhood(JOB_TABLE, TENSOR(const IN_T, source), TENSOR(OUT_T, first), ROW) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Block block = find_block(JOB_DATA(source), row, ITEM);
    const Image image = block.image;
    const long y = block.top, reach = RADIUS * image.channels;
    for (int done = 0; done < STEP && done < block.columns; done += LANES) {
        const long x = block.left + done;
        global OUT_T *to = JOB_DATA(first) + block.out + done;
        if (y >= RADIUS && y + RADIUS < image.height && x >= reach && x + LANES + reach <= image.width) {
            LANES_OF(OUT_T, LANES) out;
#pragma unroll
            for (int i = 0; i < LANES; i++)
                out.each[i] = evaluate_inside(image.elements + y * image.width + x + i, image.width, image.channels);
            STORE(OUT_T, LANES, to, out.all);
        } else {
#pragma unroll 1
            for (int i = 0; i < MIN(block.columns - done, LANES); i++) to[i] = evaluate_anywhere(image, y, x + i);
        }
    }
}
