// Methods that go through a footprint by its *runs*: a few places, one below the other. A unit's results share most of
// a run's elements. A run is its offset in the tile and its first weight's in the box. EACH_LENGTH gives each length
// with the range of the runs that have it.

constant int runs[][2] = RUNS;

// Calls STEP(result, element, weight's offset) for each place of these runs, and each of a unit's results.
#define SWEEP(STEP, length, first, end)                                                              \
    UNROLL_RUNS for (int run = first; run < end; run++)                                              \
        _Pragma("unroll") for (int y = 0; y < length + ROWS - 1; y++) {                              \
            const Vector element = READ(window + runs[run][0] + y * PITCH);                          \
            _Pragma("unroll") for (int i = 0; i < length; i++)                                       \
                if (y >= i && y - i < ROWS) STEP(y - i, element, runs[run][1] + i * BOX_X);          \
        }
#define EACH_RESULT _Pragma("unroll") for (int i = 0; i < ROWS; i++)

#ifndef HAS_KEYS

// Sums, and extremes with weights. The weights follow the tile.

#ifdef HAS_WEIGHTS
#define WEIGHT(offset) (Vector)elements[LAYER + offset]
#else
#define WEIGHT(offset) (Vector)0
#endif
DEFINE_TAKE(take_vector, Vector)

INLINE void prepare(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {
#ifdef HAS_WEIGHTS
    for (int i = MEMBER_ID; i < BOX_Z * BOX_Y * BOX_X; i += GROUP) elements[LAYER + i] = weight_at(row, tensors, i);
#endif
}

INLINE void filter_unit(const Row row, local const Element *elements, local const Element *window, Vector *results) {
    Vector bases[ROWS];
    EACH_RESULT {
        results[i] = row.identity;
        bases[i] = 0;
#ifdef AVERAGE
        const Vector centre = READ(window + AT(row.z_before, row.y_before + i, row.x_before));
        bases[i] = BASE_OF(Vector, centre);
#endif
    }
#define TAKE(i, element, weight) results[i] = take_vector(results[i], element, WEIGHT(weight), bases[i])
#define TAKE_RUNS(length, first, end) SWEEP(TAKE, length, first, end)
    EACH_LENGTH(TAKE_RUNS)
    EACH_RESULT results[i] = RESULT(results[i], bases[i]);
}

#elif !defined RANK

// Extremes without weights. The tile has LAYERS, and an element of each is the extreme of SPREAD of the layer before,
// side by side. So a few elements of one layer cover a whole row of the footprint.

#ifdef MINIMUM
#define EXTREME MIN
#else
#define EXTREME MAX
#endif

INLINE void prepare(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {
    const int end = AT(tile.depth + BOX_Z - 2, tile.height + BOX_Y - 2, tile.width + BOX_X - 1);
#pragma unroll
    for (int layer = 1, span = 1; layer < LAYERS; layer++, span *= SPREAD) {
        WAIT_FOR_GROUP;
        for (int at = MEMBER_ID; at < end - (span * SPREAD - 1) * CHANNELS; at += GROUP * LANES) {
            local Element *from = elements + (layer - 1) * LAYER + at;
            Vector extreme = READ(from);
#pragma unroll
            for (int i = 1; i < SPREAD; i++) extreme = EXTREME(extreme, READ(from + i * span * CHANNELS));
            WRITE(from + LAYER, extreme);
        }
    }
}

INLINE void filter_unit(const Row row, local const Element *elements, local const Element *window, Vector *results) {
    EACH_RESULT results[i] = READ(window + runs[0][0] + i * PITCH);
#define TAKE(i, element, weight) results[i] = EXTREME(results[i], element)
#define TAKE_RUNS(length, first, end) SWEEP(TAKE, length, first, end)
    EACH_LENGTH(TAKE_RUNS)
}

#else

// A rank, bit by bit from the highest. A bit is set if the key then has no more than `rank` elements below it.

// Lanes of a byte cannot hold a large count, so they carry its sixteens over in time.
#define HAS_CARRY (LANES > 1 && sizeof(Element) == 1)
#define MOST_COUNTED (HAS_CARRY ? 112 : 1 << 16)

INLINE void prepare(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {}

// Only these need a pass: images seldom use all the bits of their type, and a small part of one uses fewer still.
INLINE BITS_T differing_bits(local const Element *window) {
    const Vector first = READ(window);
    union { Vector all; Element each[LANES]; } differing = {(Vector)0};
    for (int z = 0; z < BOX_Z; z++)
#pragma unroll 1
        for (int y = 0; y < BOX_Y + ROWS - 1; y++)
            for (int x = 0; x < BOX_X; x++) differing.all |= READ(window + AT(z, y, x)) ^ first;
    BITS_T bits = 0;
    for (int lane = 0; lane < LANES; lane++) bits |= differing.each[lane];
    return bits;
}

INLINE void filter_unit(const Row row, local const Element *elements, local const Element *window, Vector *results) {
    const BITS_T differing = differing_bits(window);
    // The least key with the bits that all share. Flipping a bit of it gives a greater one, also at the sign.
    EACH_RESULT results[i] = (READ(window) & (Vector)(Element)~differing) | (Vector)(Element)(differing & SIGN);
#pragma unroll 1
    for (BITS_T bit = SIGN; bit; bit >>= 1) {
        if (!(differing & bit)) continue;
        Vector tried[ROWS], below[ROWS], sixteens[ROWS];
        EACH_RESULT tried[i] = results[i] ^ (Vector)(Element)bit, below[i] = sixteens[i] = 0;
#define COUNT(i, element, weight) below[i] += element < tried[i] ? (Vector)1 : (Vector)0
#define COUNT_RUNS(length, first, end)                                                         \
    _Pragma("unroll 1") for (int start = first; start < end; start += MOST_COUNTED / length) { \
        SWEEP(COUNT, length, start, MIN(start + MOST_COUNTED / length, end))                   \
        if (HAS_CARRY) EACH_RESULT sixteens[i] += below[i] >> 4, below[i] &= (Vector)15;       \
    }
        EACH_LENGTH(COUNT_RUNS)
        const Vector rank_sixteens = (Lane)(HAS_CARRY ? row.rank / 16 : 0), rank = (Lane)(HAS_CARRY ? row.rank % 16 : row.rank);
        EACH_RESULT {
            const Vector excess = sixteens[i] + (below[i] > rank ? (Vector)1 : (Vector)0);
            results[i] = excess > rank_sixteens ? results[i] : tried[i];
        }
    }
}

#endif
