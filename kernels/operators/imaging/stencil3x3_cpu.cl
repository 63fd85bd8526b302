// How a CPU filters a block of ROWS rows of STEP elements, in vectors of LANES. It follows stencil3x3.cl.

DEFINE_STORE_PART(store_elements, OUT_T, LANES)

INLINE Sum load_vector(global const IN_T *from) { return CONVERT(VECTOR(SUM_T, LANES), LOAD(IN_T, LANES, from)); }

INLINE Sum load_elements(Image image, long row, long x) {
    if (x >= 0 && x + LANES <= image.width) return load_vector(image.elements + row * image.width + x);
    LANES_OF(SUM_T, LANES) elements;
#pragma unroll 1
    for (int i = 0; i < LANES; i++) elements.each[i] = read_column(image, row, source_column(image, x + i));
    return elements.all;
}

INLINE Line load_row(Image image, long y, long x) {
    Line row;
    y = source_index(y, image.height, image.mode);
    if (y < 0) {
        row.left = row.centre = row.right = (Sum)image.fill;
        return row;
    }
    row.centre = load_elements(image, y, x);
#ifdef CHANNELS_LAST
    row.left = load_elements(image, y, x - image.channels);
    row.right = load_elements(image, y, x + image.channels);
#else
    row.left = AFTER((SUM_T)read_column(image, y, source_column(image, x - 1)), row.centre);
    row.right = BEFORE(row.centre, (SUM_T)read_column(image, y, source_column(image, x + LANES)));
#endif
    return row;
}

INLINE void store_outputs(Outputs to, long at, Line above, Line here, Line below, long columns) {
    store_elements(to.first + at, NARROW(FIRST(above, here, below)), columns);
#ifdef SECOND
    store_elements(to.second + at, NARROW(SECOND(above, here, below)), columns);
#endif
}

INLINE Line load_inner_row(global const IN_T *elements, long channels) {
    return (Line){load_vector(elements - channels), load_vector(elements), load_vector(elements + channels)};
}

// Goes along the rows, to use each cache line fully. Between the edges, each neighbour is a plain unaligned load.
INLINE void filter_block(Block block, Outputs to) {
    const Image image = block.image;
    const int rows = block.rows, columns = block.columns;
    const long top = block.top, left = block.left, width = image.width, channels = image.channels;
    const long inner_end = MIN(columns, width - channels - left) - LANES;
    for (int i = 0; i < rows; i++) {
        const long y = top + i, out = i * image.out_width;
        const long up = source_index(y - 1, image.height, image.mode),
                   down = source_index(y + 1, image.height, image.mode);
        for (long x = 0; x < columns; x += LANES) {
            if (up >= 0 && down >= 0 && left + x >= channels) {
                global const IN_T *elements = image.elements + left;
                for (; x <= inner_end; x += LANES)
                    store_outputs(to, out + x, load_inner_row(elements + up * width + x, channels),
                                  load_inner_row(elements + y * width + x, channels),
                                  load_inner_row(elements + down * width + x, channels), LANES);
                if (x == columns) break;
            }
            Line near[3];
#pragma unroll 1
            for (int j = 0; j < 3; j++) near[j] = load_row(image, y + j - 1, left + x);
            store_outputs(to, out + x, near[0], near[1], near[2], columns - x);
        }
    }
}
