// How a GPU filters a block of ROWS vectors, one below the other. It follows stencil3x3.cl.
// A GPU stores quickly only to aligned addresses. Where the rows are not aligned, each of the block's vectors moves
// along its row until it is. That leaves margins at the rows' ends, which the work-items of those rows share.

typedef VECTOR(uint, WORDS) Words;
DEFINE_LOAD_SHIFTED(load_shifted, WORDS)

INLINE Sum unpack(Words all) {
#ifdef FLOATING
    return JOIN(as_float, LANES)(all);
#else
    const LANES_OF(uint, WORDS) words = {all};
    LANES_OF(SUM_T, LANES) sum;
#pragma unroll
    for (int i = 0; i < LANES; i++) sum.each[i] = (IN_T)(words.each[WORD_OF(IN_T, i)] >> SHIFT_OF(IN_T, i));
    return sum.all;
#endif
}

INLINE Sum load_vector(global const IN_T *from) { return unpack(load_shifted(from, sizeof(IN_T))); }
INLINE void store_aligned(global OUT_T *to, Sum sum) { STORE_ALIGNED(OUT_T, LANES, to, NARROW(sum)); }

// For a block away from the top and bottom. With no branch between its loads, all are in flight at once.
INLINE void filter_aligned_block(Block block, Outputs to) {
    const Image image = block.image;
    const Index before = source_column(image, block.left - 1), after = source_column(image, block.left + LANES);
    Line near[ROWS + 2];
#pragma unroll
    for (int i = 0; i < ROWS + 2; i++) {
        global const IN_T *row = image.elements + (block.top + i - 1) * image.width;
        near[i].centre = unpack(*(global const Words *)(row + block.left));
        near[i].left = AFTER((SUM_T)(before < 0 ? image.fill : row[before]), near[i].centre);
        near[i].right = BEFORE(near[i].centre, (SUM_T)(after < 0 ? image.fill : row[after]));
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        store_aligned(to.first + i * image.width, FIRST(near[i], near[i + 1], near[i + 2]));
#ifdef SECOND
        store_aligned(to.second + i * image.width, SECOND(near[i], near[i + 1], near[i + 2]));
#endif
    }
}

INLINE Line load_line(global const IN_T *from, Index channels) {
    const Sum centre = load_vector(from);
#ifdef CHANNELS_LAST
    return (Line){load_vector(from - channels), centre, load_vector(from + channels)};
#else
    return (Line){AFTER((SUM_T)from[-1], centre), centre, BEFORE(centre, (SUM_T)from[LANES])};
#endif
}

// Neighbouring lanes share their columns, so going down those first repeats less work. That transposes the filter,
// which only swaps Sobel's gradients. Floats keep the order in which they are rounded everywhere else.
INLINE void filter_vector(Line a, Line b, Line c, Outputs to, Index at) {
#ifdef FLOATING
    store_aligned(to.first + at, FIRST(a, b, c));
#ifdef SECOND
    store_aligned(to.second + at, SECOND(a, b, c));
#endif
#else
    const Line left = {a.left, b.left, c.left}, centre = {a.centre, b.centre, c.centre};
    const Line right = {a.right, b.right, c.right};
#ifdef SECOND
    store_aligned(to.first + at, SECOND(left, centre, right));
    store_aligned(to.second + at, FIRST(left, centre, right));
#else
    store_aligned(to.first + at, FIRST(left, centre, right));
#endif
#endif
}

// Only the first lane is stored, so no other is computed.
INLINE void filter_element(Image image, Index y, Index x, Outputs to, Index at) {
    const Index before = source_column(image, x - image.channels), after = source_column(image, x + image.channels);
    Line near[3];
#pragma unroll
    for (int i = 0; i < 3; i++) {
        const Index source_y = source_index(y + i - 1, image.height, image.mode);
        global const IN_T *row = image.elements + MAX(source_y, 0) * image.width;
        const IN_T left = row[MAX(before, 0)], centre = row[x], right = row[MAX(after, 0)];
        near[i].left = (source_y | before) < 0 ? image.fill : left;
        near[i].centre = source_y < 0 ? image.fill : centre;
        near[i].right = (source_y | after) < 0 ? image.fill : right;
    }
    to.first[at] = FIRST(near[0], near[1], near[2]).s0;
#ifdef SECOND
    to.second[at] = SECOND(near[0], near[1], near[2]).s0;
#endif
}

// The column of an output row's first vector that is aligned and has its left neighbours in the image.
INLINE Index first_aligned(global const OUT_T *row, Index channels) {
    return channels + -(uint)((size_t)(row + channels) / sizeof(OUT_T)) % LANES;
}

INLINE void filter_block(Block block, Outputs to) {
    const Image image = block.image;
    const Index width = image.out_width, channels = image.channels, crop = image.crop * channels;
    const Index column = block.left - crop;  // in the output
    const bool is_inside = block.top >= 1 && block.top + ROWS < image.height;
#ifdef SECOND
    const bool align_alike = IS_ALIGNED(OUT_T, LANES, (size_t)to.first ^ (size_t)to.second);
#else
    const bool align_alike = true;
#endif
#ifndef CHANNELS_LAST
    if (is_inside && !crop && width % LANES == 0 && align_alike && IS_ALIGNED(OUT_T, LANES, to.first) &&
        IS_ALIGNED(IN_T, LANES, image.elements)) {
        filter_aligned_block(block, to);
        return;
    }
#endif
    // Every row has as many vectors. Each may move, and its loads reach further. None reads the border's constant.
    const bool has_vectors = align_alike && (is_inside || image.mode != CONSTANT);
    const Index in_vectors = has_vectors ? MAX(width - 2 * channels - 2 * LANES, 0) & -LANES : 0;
    if (column < in_vectors) {
#pragma unroll
        for (int each = 0; each < ROWS; each++) {
            const int i = MIN(each, block.rows - 1);  // repeating a row costs less than a branch between the loads
            const Index shift = first_aligned(to.first + i * width, channels);
            const Index y = block.top + i, x = block.left + shift;
            const Index above = y > 0 ? y - 1 : source_index(-1, image.height, image.mode);
            const Index below = y + 1 < image.height ? y + 1 : source_index(image.height, image.height, image.mode);
            filter_vector(load_line(image.elements + (above * image.width + x), channels),
                          load_line(image.elements + (y * image.width + x), channels),
                          load_line(image.elements + (below * image.width + x), channels), to, i * width + shift);
        }
    }
    const Unsigned sharers = (Unsigned)(width + LANES - 1) / LANES;
#pragma unroll 1
    for (Unsigned each = (Unsigned)column / LANES; each / ROWS < width - in_vectors; each += sharers) {
        const Index i = each % ROWS, nth = each / ROWS;
        const Index x = nth < first_aligned(to.first + i * width, channels) ? nth : nth + in_vectors;
        if (i < block.rows) filter_element(image, block.top + i, x + crop, to, i * width + x - column);
    }
}
