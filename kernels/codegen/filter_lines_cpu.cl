// A filter along one axis, for CPUs. The array is (outer, length, inner), and a tile is `span` places along the axis
// by `width` of the `columns` beside it. It is copied with its halo into a buffer, where the neighbours of every
// element are the same distance apart. So the same few loops of vectors serve every axis. The columns are the inner
// axis, or the outer one if the last is filtered and short. They are `stride` apart.

// A vector fills a register. OpenCL's own stop at 16 lanes, and only operators are applied to these.
#if defined __AVX512BW__
#define LANES (4 * NARROW_LANES)
#elif defined __AVX2__
#define LANES (2 * NARROW_LANES)
#endif
#ifdef LANES
typedef VALUE_T Vector __attribute__((ext_vector_type(LANES)));
#else
#define LANES NARROW_LANES
typedef VECTOR(VALUE_T, LANES) Vector;
#endif
typedef struct __attribute__((packed, may_alias)) {
    Vector elements;
} Unaligned;
#define AT(pointer) (((local Unaligned *)(pointer))->elements)
#define EACH_VECTOR(at) _Pragma("unroll") for (int v = 0, at = 0; v < VECTORS; v++, at += LANES)
#define BLOCK (VECTORS * LANES)  // a loop may go this far beyond its last element

#define SCALAR _Pragma("clang loop vectorize(disable) unroll(disable)")  // for a short compile

DEFINE_TAKE(take_vector, Vector)

// `start` is the offset of its first column at the start of the axis.
typedef struct {
    Index start, first, count, width;
} Tile;

INLINE void load_tile(const Row row, const Tensors tensors, const Tile tile, local VALUE_T *to) {
    const Index end = tile.first + tile.count + row.size - 1 - row.before;
    for (Index place = tile.first - row.before; place < end;) {
        const Index at = source_index(place, row.length, row.mode), offset = tile.start + at * row.inner;
        const Index places = tile.width == row.inner && WITHIN(place, row.length) ? MIN(end, row.length) - place : 1;
        const Index count = places * tile.width;
        if (at < 0)
            VECTORISED for (Index i = 0; i < count; i++) to[i] = border_value(row, tensors, 0);
        else if (count == 1) *to = operand_at(row, tensors, offset);
        else if (row.stride > 1 && places == 1)
            SCALAR for (Index i = 0; i < count; i++) to[i] = operand_at(row, tensors, offset + i * row.stride);
        else VECTORISED for (Index i = 0; i < count; i++) to[i] = operand_at(row, tensors, offset + i);
        place += places;
        to += count;
    }
}

INLINE void store_tile(const Row row, const Tensors tensors, const Tile tile, local const VALUE_T *from) {
    const Index places = tile.width == row.inner ? tile.count : 1, count = places * tile.width;
    for (Index place = tile.first; place < tile.first + tile.count; place += places, from += count) {
        const Index offset = tile.start + place * row.inner;
        if (row.stride > 1 && places == 1)
            SCALAR for (Index i = 0; i < count; i++) deliver(row, tensors, offset + i * row.stride, from[i]);
        else VECTORISED for (Index i = 0; i < count; i++) deliver(row, tensors, offset + i, from[i]);
    }
}

#ifdef HAS_WEIGHTS

// It works in place, since an element is not read again once its result is known.
INLINE local VALUE_T *filter_tile(const Row row, const Tensors tensors, const Tile tile, local VALUE_T *buffer) {
    for (local VALUE_T *to = buffer; to < buffer + tile.count * tile.width; to += BLOCK) {
        Vector totals[VECTORS], bases[VECTORS];
        EACH_VECTOR(at) {
            totals[v] = bases[v] = (Vector)row.identity;
#ifdef AVERAGE
            const Vector centre = AT(to + row.before * tile.width + at);
            bases[v] = BASE_OF(Vector, centre);
#endif
        }
        local const VALUE_T *from = to;
        for (Index tap = 0; tap < row.size; tap++, from += tile.width) {
            const Vector weight = (Vector)weight_at(row, tensors, tap);
            EACH_VECTOR(at) totals[v] = take_vector(totals[v], AT(from + at), weight, bases[v]);
        }
        EACH_VECTOR(at) AT(to + at) = RESULT(totals[v], bases[v]);
    }
    return buffer;
}

#else

// Each of `count` elements of `to` gets that of `first`, combined with `taps` of `from` that are `step` apart.
INLINE void combine(local VALUE_T *to, local const VALUE_T *first, local const VALUE_T *from, const Index taps,
                    const Index step, const Index count) {
    for (Index done = 0; done < count; done += BLOCK) {
        Vector totals[VECTORS];
        EACH_VECTOR(at) totals[v] = AT(first + done + at);
        for (Index tap = 0; tap < taps; tap++) {
            local const VALUE_T *elements = from + tap * step + done;
            EACH_VECTOR(at) totals[v] = COMBINE(totals[v], AT(elements + at));
        }
        EACH_VECTOR(at) AT(to + done + at) = totals[v];
    }
}

// Each pass makes the buffer's elements stand for four times as many. What is left over of the window goes into the
// totals before it. Unlike a running sum, this gives the same result wherever the tile starts, and confines a NaN.
INLINE local VALUE_T *filter_tile(const Row row, const Tensors tensors, const Tile tile, local VALUE_T *buffer) {
    local VALUE_T *totals = buffer + CAPACITY + BLOCK;
    const Index count = tile.count * tile.width;
    bool has_totals = false;
    for (Index left = row.size, step = tile.width;; left /= 4, step *= 4) {
        const bool is_last = left <= MOST_TAPS;
        const Index taps = is_last ? left : left % 4;
        if (taps) {
            local VALUE_T *to = is_last ? buffer : totals;
            combine(to, has_totals ? totals : buffer, buffer + step * !has_totals, taps - !has_totals, step, count);
            has_totals = true;
        }
        if (is_last) return buffer;
        buffer += taps * step;
        combine(buffer, buffer, buffer + step, 3, step, count + (left / 4 - 1) * 4 * step);
    }
}

#endif

kernel void filter(PARAMETERS) {
    local VALUE_T buffer[BUFFERS * (CAPACITY + BLOCK)] __attribute__((aligned(64)));
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Tensors tensors = JOB_TENSORS;
    const Index first = ITEM * row.step, spans = QUOTIENT(first, row.strips);
    Index strip = first - spans * row.strips, span = REMAINDER(spans, row.spans), line = QUOTIENT(spans, row.spans);
    for (Index left = MIN(row.tiles - first, row.step); left > 0; left--) {
        const Index column = strip * row.width, place = span * row.span;
        const Tile tile = {line * row.length * row.inner + column * row.stride, place,
                           MIN(row.length - place, row.span), MIN(row.columns - column, row.width)};
        load_tile(row, tensors, tile, buffer);
        store_tile(row, tensors, tile, filter_tile(row, tensors, tile, buffer));
        if (++strip == row.strips) strip = 0, span++;
        if (span == row.spans) span = 0, line++;
    }
}
