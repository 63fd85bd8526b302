// Resize on a GPU: a pass along each axis, with a work-item for each element that the pass gives.

// Defines `name`, the element number `at` of an array of shape (any, axis.size, inner), from one of (any, length, inner).
#define DEFINE_PASS(name, type)                                                                                 \
    INLINE SUM name(global const type *from, const Taps taps, const INDEX length, const INDEX size,             \
                    const INDEX inner, const INDEX at) {                                                        \
        const INDEX line = at / inner, outer = line / size, i = line - outer * size;                            \
        const int count = COUNT(taps, i);                                                                       \
        from += (outer * length + FIRST(taps, i)) * inner + (at - line * inner);                                \
        global const SUM *weight = &WEIGHT(taps, i, 0);                                                         \
        SUM sum = 0;                                                                                            \
        _Pragma("unroll 4") for (int tap = 0; tap < count; tap++, from += inner, weight += taps.tap_stride)     \
            sum += *weight * (SUM)*from;                                                                        \
        return sum;                                                                                             \
    }
DEFINE_PASS(from_image, T)
DEFINE_PASS(from_between, SUM)

kernel void first_pass(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const bool is_x = row.is_across_first;
    const INDEX length = is_x ? row.x.length : row.y.length, size = is_x ? row.x.size : row.y.size;
    const INDEX inner = row.channels * (is_x ? 1 : row.x.length);
    const SUM sum = from_image(JOB_DATA(image), TAPS(is_x), length, size, inner, ITEM);
    JOB_DATA(between)[ITEM] = BETWEEN(SUM, sum);
}

kernel void second_pass(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const bool is_x = !row.is_across_first;
    const INDEX length = is_x ? row.x.length : row.y.length, size = is_x ? row.x.size : row.y.size;
    const INDEX inner = row.channels * (is_x ? 1 : row.x.size);
    const SUM sum = from_between(JOB_DATA(between), TAPS(is_x), length, size, inner, ITEM);
    JOB_DATA(resized)[ITEM] = FINISHED(SUM, sum);
}
