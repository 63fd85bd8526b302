// A rank on a CPU, at a cost that grows with the window's edge. The tile is sorted once, and each element is replaced
// by its *ordinal*, its place in that order. A window is then a set of flags, one for each ordinal. As it slides on,
// EDGE elements leave and as many enter, and the search for the rank resumes where it last ended.

constant int footprint[] = FOOTPRINT, leaving[] = LEAVING, entering[] = ENTERING;

typedef struct {
    ulong flags[LAYER / 8 + 1];  // a byte for each
    ushort order[LAYER], ordinals[LAYER];
} Sorted;
#define SORTED ((local Sorted *)(elements + LAYER))

#define EACH_BYTE 0x0101010101010101UL
#define SUM_OF_BYTES(word) (int)((word) * EACH_BYTE >> 56)

// A radix sort.
INLINE void prepare(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {
    // Each pass swaps the two.
    local ushort *from = sizeof(Element) % 2 ? SORTED->ordinals : SORTED->order;
    local ushort *to = sizeof(Element) % 2 ? SORTED->order : SORTED->ordinals;
    uint starts[sizeof(Element)][256] = {0};
    int count = 0;
#define DIGIT(at, byte) (uchar)(((BITS_T)elements[at] ^ SIGN) >> 8 * byte)
    for (int z = 0; z < tile.depth + BOX_Z - 1; z++)
        for (int y = 0; y < tile.height + BOX_Y - 1; y++)
            for (int at = AT(z, y, 0); at < AT(z, y, tile.width + BOX_X - 1); at++) {
                from[count++] = at;
#pragma unroll
                for (int byte = 0; byte < sizeof(Element); byte++) starts[byte][DIGIT(at, byte)]++;
            }
#pragma unroll 1
    for (int byte = 0; byte < sizeof(Element); byte++) {
        for (uint digit = 0, total = 0; digit < 256; digit++) {
            total += starts[byte][digit];
            starts[byte][digit] = total - starts[byte][digit];
        }
        for (int i = 0; i < count; i++) {
            const int at = from[i];
            to[starts[byte][DIGIT(at, byte)]++] = at;
        }
        local ushort *sorted = to;
        to = from, from = sorted;
    }
    for (int i = 0; i < count; i++) SORTED->ordinals[SORTED->order[i]] = i;
    for (int i = 0; i < LAYER / 8 + 1; i++) SORTED->flags[i] = 0;
}

// Slides the window at `window` for `steps`, by STEP in the tile and by `result_step` in the results.
INLINE void slide(local Element *elements, local const ushort *window, int steps, int rank, local Element *results) {
    local ulong *words = SORTED->flags;
    local uchar *flags = (local uchar *)words;
    int word = 0, below = 0;  // the search's place, and the flags before it
#pragma unroll 4
    for (int i = 0; i < AREA; i++) flags[window[footprint[i]]] = 1;
    while (true) {
        while (below > rank) below -= SUM_OF_BYTES(words[--word]);
        while (below + SUM_OF_BYTES(words[word]) <= rank) below += SUM_OF_BYTES(words[word++]);
        // Each byte of the product counts the flags up to it. Those with too few come before the one that is sought.
        const ulong too_few = ((rank - below + 128) * EACH_BYTE - words[word] * EACH_BYTE) >> 7 & EACH_BYTE;
        *results = elements[SORTED->order[8 * word + SUM_OF_BYTES(too_few)]];
        if (!--steps) break;
#pragma unroll 16
        for (int i = 0; i < EDGE; i++) {
            const uint left = window[leaving[i]], entered = window[entering[i]];
            flags[left] = 0, flags[entered] = 1;
            below += (entered < 8U * word) - (left < 8U * word);
        }
        window += SLIDES_DOWN ? PITCH : CHANNELS;
        results += SLIDES_DOWN ? WIDTH : CHANNELS;
    }
#pragma unroll 4
    for (int i = 0; i < AREA; i++) flags[window[footprint[i]]] = 0;
}

INLINE void filter_plane(const Row row, const Tile tile, local Element *elements, const int z, local Element *results) {
    for (int y = 0; y < (SLIDES_DOWN ? 1 : tile.height); y++)
        for (int x = 0; x < (SLIDES_DOWN ? tile.width : 1) * CHANNELS; x++) {
            local const ushort *window = SORTED->ordinals + AT(z, y, 0) + x;
            slide(elements, window, SLIDES_DOWN ? tile.height : tile.width, row.rank, results + y * WIDTH + x);
        }
}
