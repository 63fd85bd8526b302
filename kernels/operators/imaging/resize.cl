// What all of Resize's kernels share, and `weigh`, which finds the *taps* of each output row and column: the span of
// the input's rows or columns that it is made from, and their weights. Positions are computed in REAL, by the same steps
// as in the library that is followed, since their last bit decides on which side of a pixel's edge they fall.

#pragma OPENCL FP_CONTRACT OFF

// The part from `start` of `used` elements, among the input's `length`, becomes `scaled` elements after a `margin` of
// zeros, among the output's `size`. None has more than `most_taps`.
typedef struct {
    long length, start, used, size, margin, scaled, most_taps;
} Axis;

typedef struct {
    long begin, end, image, spans, weights, between, resized;
    Axis y, x;
    long planes, channels, crops, is_across_first;
} Row;

#define PARAMETERS \
    JOB_TABLE, TENSOR(const T, image), TENSOR(int, spans), TENSOR(SUM, weights), TENSOR(SUM, between), TENSOR(T, resized), ROW

// One axis's tables. The weights lie so that a CPU reads those of one element in turn, and a GPU those of neighbours.
typedef struct {
    global int *spans;
    global SUM *weights;
    int element_stride, tap_stride;
} Taps;

#define FIRST(taps, i) (taps).spans[2 * (long)(i)]
#define COUNT(taps, i) (taps).spans[2 * (long)(i) + 1]
#define WEIGHT(taps, i, tap) (taps).weights[(long)(i) * (taps).element_stride + (long)(tap) * (taps).tap_stride]

INLINE Taps taps_of(const Row row, const bool is_x, global int *spans, global SUM *weights) {
    Taps taps = {spans + is_x * 2 * row.y.size, weights + is_x * row.y.size * row.y.most_taps, 1, 1};
#ifdef TARGET_CPU
    taps.element_stride = is_x ? row.x.most_taps : row.y.most_taps;
#else
    taps.tap_stride = is_x ? row.x.size : row.y.size;
#endif
    return taps;
}
#define TAPS(is_x) taps_of(row, is_x, JOB_DATA(spans), JOB_DATA(weights))

// PoCL takes seconds over the copies that inlining and unrolling make. OUTLINED is for a function that is called seldom.
#ifdef TARGET_CPU
#define OUTLINED static __attribute__((noinline))
#define ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define OUTLINED INLINE
#define ROLLED _Pragma("unroll 1")
#endif

#define CLAMP(value, low, high) MIN(MAX(value, low), high)

// These take a scalar or a vector of the given type. A conversion to T then drops the fraction.
#ifdef LOWEST
#define CLIPPED(type, sum) CLAMP(sum, (type)(LOWEST), (type)(HIGHEST))
#define FINISHED(type, sum) (CLIPPED(type, sum) + ((sum) < 0 ? (type)(-0.5f) : (type)(0.5f)))
#else
#define FINISHED(type, sum) (sum)
#endif
#ifdef CLIPS_BETWEEN
#define BETWEEN(type, sum) CLIPPED(type, sum)
#else
#define BETWEEN(type, sum) (sum)
#endif

INLINE long whole_part(const REAL value) { return (long)value - (value < (long)value); }

// The method's curve, at this distance from its centre. It is WIDTH wide.
INLINE SUM curve(const REAL distance) {
    const SUM d = distance < 0 ? -distance : distance;
#if defined AREA
    return distance > -0.5f && distance <= 0.5f;
#elif defined CUBIC
    const SUM a = SLOPE;
    return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
#elif defined LANCZOS
    const SUM lobes = WIDTH / 2, angle = d * PI;
    return d < 1e-9f ? 1 : d < lobes ? lobes * sin(angle) * sin(angle / lobes) / (angle * angle) : 0;
#else
    return d < 1 ? 1 - d : 0;
#endif
}

// No tap may lie outside the input or the table, whatever the rounding was.
INLINE void set_span(const Taps taps, const Axis axis, const long i, long first, const long end) {
    FIRST(taps, i) = first = CLAMP(first, axis.start, axis.start + axis.used - 1);
    COUNT(taps, i) = CLAMP(end - first, 1, MIN(axis.most_taps, axis.start + axis.used - first));
}

INLINE void set_one_tap(const Taps taps, const Axis axis, const long i, const long at) {
    set_span(taps, axis, i, at, at + 1);
    WEIGHT(taps, i, 0) = 1;
}

INLINE void normalise(const Taps taps, const long i) {
    SUM total = 0;
    ROLLED for (int tap = 0; tap < COUNT(taps, i); tap++) total += WEIGHT(taps, i, tap);
    const SUM factor = total == 0 ? 1 : 1 / total;
    ROLLED for (int tap = 0; tap < COUNT(taps, i); tap++) WEIGHT(taps, i, tap) *= factor;
}

#ifdef PILLOW
// Where the part that is kept starts and ends. Pillow crops between pixels, and holds these as floats.
INLINE float2 kept_part(const Row row, const bool is_x) {
    const REAL given = (REAL)row.x.length / row.y.length, wanted = (REAL)row.x.size / row.y.size;
    const REAL whole = is_x ? row.x.length : row.y.length;
    REAL kept = whole;
    if (row.crops && is_x && given > wanted) kept = wanted * row.y.length;
    if (row.crops && !is_x && given < wanted) kept = row.x.length / wanted;
    const REAL start = (whole - kept) / 2;
    return (float2)((float)start, (float)(start + kept));
}

OUTLINED void set_taps(const Row row, const bool is_x, const Axis axis, const Taps taps, const long i) {
    const float2 kept = kept_part(row, is_x);
    const REAL scale = (REAL)(kept.y - kept.x) / axis.scaled, centre = kept.x + (i - axis.margin + (REAL)0.5f) * scale;
#if defined ADDS_UP_POSITIONS
    // Each position is the last one plus the scale, with all the roundings of that. So one work-item sets them all.
    REAL position = centre;
    ROLLED for (long at = 0; i == axis.margin && at < axis.scaled; at++, position += scale)
        set_one_tap(taps, axis, i + at, (long)position);
#elif defined NEAREST
    set_one_tap(taps, axis, i, (long)centre);
#else
    if (axis.scaled == axis.length && kept.x == 0 && kept.y == axis.length) {
        set_one_tap(taps, axis, i, i - axis.margin);
        return;
    }
    // In shrinking, the curve is stretched to the size of the output's pixels.
    const REAL stretch = MAX(scale, 1), reach = stretch * WIDTH / 2, inverse = 1 / stretch;
    set_span(taps, axis, i, (long)(centre - reach + 0.5f), (long)(centre + reach + 0.5f));
    const int first = FIRST(taps, i), count = COUNT(taps, i);
    ROLLED for (int tap = 0; tap < count; tap++) WEIGHT(taps, i, tap) = curve((first + tap - centre + 0.5f) * inverse);
    normalise(taps, i);
#endif
}

#else
// Each pixel counts by how much of it lies from `low` to `high`. OpenCV leaves out slivers.
INLINE void set_overlaps(const Axis axis, const Taps taps, const long i, const REAL low, const REAL high) {
    const REAL sliver = (REAL)1 / 1000;
    set_span(taps, axis, i, axis.start + (long)(low + sliver), axis.start - whole_part(sliver - high));
    ROLLED for (int tap = 0; tap < COUNT(taps, i); tap++) {
        const REAL at = FIRST(taps, i) - axis.start + tap;
        WEIGHT(taps, i, tap) = (MIN(at + 1, high) - MAX(at, low)) / (high - low);
    }
}

// The curve at `fraction` past the pixel `below`. A tap beyond an edge adds its weight to the edge's pixel.
INLINE void set_curve(const Axis axis, const Taps taps, const long i, const long below, const REAL fraction) {
    const long first = axis.start + below + 1 - WIDTH / 2;
    set_span(taps, axis, i, first, first + WIDTH);
    const int count = COUNT(taps, i);
    ROLLED for (int tap = 0; tap < count; tap++) WEIGHT(taps, i, tap) = 0;
    ROLLED for (int tap = 0; tap < WIDTH; tap++) {
        const REAL distance = tap + 1 - WIDTH / 2 - fraction;
#ifdef AREA
        const SUM weight = 1 - MAX(distance, -distance);
#else
        const SUM weight = curve(distance);
#endif
        WEIGHT(taps, i, CLAMP(first + tap - FIRST(taps, i), 0, count - 1)) += weight;
    }
    normalise(taps, i);
}

OUTLINED void set_taps(const Row row, const bool is_x, const Axis axis, const Taps taps, const long i) {
    const long at = i - axis.margin;
    const REAL zoom = (REAL)axis.scaled / axis.used, scale = 1 / zoom;
    if (row.x.scaled == row.x.used && row.y.scaled == row.y.used) {
        set_one_tap(taps, axis, i, axis.start + at);
        return;
    }
#if defined NEAREST
    set_one_tap(taps, axis, i, axis.start + (long)(at * scale));
#elif defined AREA
    // If either axis grows, both get two taps: the pixel in which the output's starts, and the next by what is left.
    const long below = at * scale;
    const float rest = at + 1 - (below + 1) * zoom;
    if (row.x.scaled > row.x.used || row.y.scaled > row.y.used)
        set_curve(axis, taps, i, below, rest <= 0 ? 0 : rest - whole_part(rest));
    else
        set_overlaps(axis, taps, i, at * scale, MIN(at * scale + scale, axis.used));
#else
    const REAL centre = (at + (REAL)0.5f) * scale - 0.5f;
    set_curve(axis, taps, i, whole_part(centre), centre - whole_part(centre));
#endif
}
#endif

// A work-item covers WEIGHED of the output's rows and then columns.
kernel void weigh(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    ROLLED for (long at = ITEM * WEIGHED; at < MIN((ITEM + 1) * WEIGHED, row.y.size + row.x.size); at++) {
        const bool is_x = at >= row.y.size;
        const Axis axis = is_x ? row.x : row.y;
        const Taps taps = TAPS(is_x);
        const long i = at - is_x * row.y.size;
        if (i >= axis.margin && i < axis.margin + axis.scaled) set_taps(row, is_x, axis, taps, i);
        else FIRST(taps, i) = COUNT(taps, i) = 0;
    }
}

#pragma OPENCL FP_CONTRACT ON
