// A filter over a box of BOX_Z x BOX_Y x BOX_X places. A work-group loads a tile of TILE_Z x TILE_Y x TILE_X places with
// its halo into local memory, and a *method*, in the file that follows, filters it there. On a CPU the group is one
// work-item. A place has CHANNELS elements side by side, and the array's neighbours along a row are X_STEP apart.

#define TILE_ROWS (TILE_Y + BOX_Y - 1)
#define PLANE (TILE_ROWS * PITCH)
#define LAYER ((TILE_Z + BOX_Z - 1) * PLANE)
#define AT(z, y, x) ((z) * PLANE + (y) * PITCH + (x) * CHANNELS)
#define WIDTH (TILE_X * CHANNELS)

#ifdef HAS_KEYS
// A selection works on signed integers in the order of their values. NaN is first for a minimum, and otherwise last.
#define SIGN ((BITS_T)1 << (8 * sizeof(Element) - 1))
INLINE Element flipped(const Element bits) {
#ifdef IS_FLOAT
    return bits < 0 ? bits ^ ~SIGN : bits;
#else
    return (VALUE_T)-1 < 0 ? bits : bits ^ SIGN;
#endif
}
INLINE Element element_of(const VALUE_T value) {
    const union { VALUE_T value; Element bits; } both = {value};
#ifdef MINIMUM
    return value != value ? SIGN : flipped(both.bits);
#else
    return value != value ? ~SIGN : flipped(both.bits);
#endif
}
INLINE VALUE_T value_of(const Element key) { return ((union { Element bits; VALUE_T value; }){flipped(key)}).value; }
#else
#define element_of(value) (value)
#define value_of(element) (element)
#endif

// A Vector has LANES neighbours along a row.
#ifdef TARGET_CPU
typedef struct __attribute__((packed, may_alias)) { Vector elements; } Unaligned;
#define READ(from) (((local const Unaligned *)(from))->elements)
#define WRITE(to, value) (((local Unaligned *)(to))->elements = (value))
#define WAIT_FOR_GROUP
#define MEMBER_ID 0
// PoCL makes three copies of a kernel, but compiles a function that is not inlined only once.
#define ONCE __attribute__((noinline))
#else
#define READ(from) ((Vector)*(from))
#define WRITE(to, value) (*(to) = (value))
#define WAIT_FOR_GROUP barrier(CLK_LOCAL_MEM_FENCE)
#define MEMBER_ID get_local_id(0)
#define ONCE INLINE
#endif

// Where a tile starts, and how many of its places lie within the array. `origin` is the offset of its image or volume.
typedef struct {
    Index origin, z, y, x;
    int depth, height, width;
} Tile;

INLINE Tile tile_at(const Row row, const Index number) {
    const Index across = QUOTIENT(row.x_length + TILE_X - 1, TILE_X), down = QUOTIENT(row.y_length + TILE_Y - 1, TILE_Y);
    const Index deep = QUOTIENT(row.z_length + TILE_Z - 1, TILE_Z);
    const Index strip = QUOTIENT(number, across), slab = QUOTIENT(strip, down), volume = QUOTIENT(slab, deep);
    const Index z = (slab - volume * deep) * TILE_Z, y = (strip - slab * down) * TILE_Y;
    const Index x = (number - strip * across) * TILE_X;
    return (Tile){
        origin_of(row, (Place){volume}), z, y, x,
        MIN(row.z_length - z, TILE_Z), MIN(row.y_length - y, TILE_Y), MIN(row.x_length - x, TILE_X),
    };
}

// `x` counts elements, not places.
INLINE Index offset_of(const Row row, const Tile tile, const Index z, const Index y, const Index x) {
    return tile.origin + z * row.z_stride + y * row.y_stride + x * X_STEP;
}

// The place in the array for one in the tile with its halo, or -1 for the border's value.
#define PLACE(axis, at) (tile.axis - row.axis##_before + (at))
#define SOURCE(axis, at) source_index(PLACE(axis, at), row.axis##_length, row.axis##_mode)

// `from_z` and `from_y` are sources, and `x` counts the elements of the tile's row.
INLINE Element fetch(const Row row, const Tensors tensors, const Tile tile, Index from_z, Index from_y, const uint x) {
    const Index from_x = SOURCE(x, (Index)(x / CHANNELS));
    if ((from_z | from_y | from_x) < 0) return element_of(border_value(row, tensors, 0));
    const Index offset = offset_of(row, tile, from_z, from_y, from_x * CHANNELS + (Index)(x % CHANNELS));
    return element_of(operand_at(row, tensors, offset));
}

// The method defines these. A *unit* is ROWS vectors of results, one below the other. `window` is its first one's box.
INLINE void prepare(const Row row, const Tensors tensors, const Tile tile, local Element *elements);
INLINE void filter_unit(const Row row, local const Element *elements, local const Element *window, Vector *results);

#ifdef TARGET_CPU

INLINE void load_tile(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {
    const int places = tile.width + BOX_X - 1;
    const int first = MAX(-PLACE(x, 0), 0) * CHANNELS, end = MIN(row.x_length - PLACE(x, 0), places) * CHANNELS;
    for (int z = 0; z < tile.depth + BOX_Z - 1; z++)
        for (int y = 0; y < tile.height + BOX_Y - 1; y++) {
            local Element *line = elements + AT(z, y, 0);
            const Index from_z = SOURCE(z, z), from_y = SOURCE(y, y);
            if ((from_z | from_y) < 0) {
                const Vector border = element_of(border_value(row, tensors, 0));
                for (int x = 0; x < places * CHANNELS; x += LANES) WRITE(line + x, border);
                continue;
            }
            const Index start = offset_of(row, tile, from_z, from_y, PLACE(x, 0) * CHANNELS);
            VECTORISED for (Index x = first; x < end; x++)
                line[x] = element_of(operand_at(row, tensors, start + x * X_STEP));
#pragma unroll 1
            for (int outside = 0; outside < places * CHANNELS - (end - first); outside++) {
                const int x = outside < first ? outside : outside + end - first;
                line[x] = fetch(row, tensors, tile, from_z, from_y, x);
            }
        }
}

// Fills TILE_Y rows of WIDTH results. Lanes beyond the array hold anything.
INLINE void filter_plane(const Row row, const Tile tile, local Element *elements, const int z, local Element *results);
#ifdef ROWS
INLINE void filter_plane(const Row row, const Tile tile, local Element *elements, const int z, local Element *results) {
    for (int y = 0; y < tile.height; y += ROWS)
#pragma unroll 1
        for (int x = 0; x < tile.width * CHANNELS; x += LANES) {
            Vector unit[ROWS];
            filter_unit(row, elements, elements + AT(z, y, 0) + x, unit);
#pragma unroll
            for (int i = 0; i < ROWS; i++) WRITE(results + (y + i) * WIDTH + x, unit[i]);
        }
}
#endif

INLINE void filter_tile(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {
    local Element *results = elements + ELEMENTS - TILE_Y * WIDTH;
    for (int z = 0; z < tile.depth; z++) {
        filter_plane(row, tile, elements, z, results);
        for (int y = 0; y < tile.height; y++) {
            const Index start = offset_of(row, tile, tile.z + z, tile.y + y, tile.x * CHANNELS);
            VECTORISED for (Index x = 0; x < tile.width * CHANNELS; x++)
                deliver(row, tensors, start + x * X_STEP, value_of(results[y * WIDTH + x]));
        }
    }
}

#else

INLINE void load_tile(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {
#define IS_INSIDE(axis, places) (PLACE(axis, 0) >= 0 && PLACE(axis, places) <= row.axis##_length)
    if (IS_INSIDE(z, LAYER / PLANE) && IS_INSIDE(y, TILE_ROWS) && IS_INSIDE(x, PITCH / CHANNELS)) {
        // With no branch between them, several loads are in flight at once.
#pragma unroll 4
        for (uint i = MEMBER_ID; i < LAYER; i += GROUP) {
            const int z = LAYER > PLANE ? i / PLANE : 0, y = (i - z * PLANE) / PITCH, x = i - AT(z, y, 0);
            const Index offset = offset_of(row, tile, PLACE(z, z), PLACE(y, y), PLACE(x, 0) * CHANNELS + x);
            elements[i] = element_of(operand_at(row, tensors, offset));
        }
        return;
    }
    for (uint i = MEMBER_ID; i < LAYER; i += GROUP) {
        const int z = LAYER > PLANE ? i / PLANE : 0, y = (i - z * PLANE) / PITCH, x = i - AT(z, y, 0);
        elements[i] = fetch(row, tensors, tile, SOURCE(z, z), SOURCE(y, y), x);
    }
}

INLINE void filter_tile(const Row row, const Tensors tensors, const Tile tile, local Element *elements) {
#pragma unroll 1
    for (uint unit = MEMBER_ID; unit < TILE_Z * (TILE_Y / ROWS) * WIDTH; unit += GROUP) {
        const int x = unit % WIDTH, y = unit / WIDTH % (TILE_Y / ROWS) * ROWS, z = unit / WIDTH / (TILE_Y / ROWS);
        if (z >= tile.depth || y >= tile.height || x >= tile.width * CHANNELS) continue;
        Vector results[ROWS];
        filter_unit(row, elements, elements + AT(z, y, 0) + x, results);
        const Index offset = offset_of(row, tile, tile.z + z, tile.y + y, tile.x * CHANNELS + x);
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            if (y + i < tile.height) deliver(row, tensors, offset + i * row.y_stride, value_of(results[i]));
    }
}

#endif

ONCE void process_tile(const Row row, const Tensors tensors, const Index number, local Element *elements) {
    const Tile tile = tile_at(row, number);
    load_tile(row, tensors, tile, elements);
    prepare(row, tensors, tile, elements);
    WAIT_FOR_GROUP;
    filter_tile(row, tensors, tile, elements);
}

kernel void filter(PARAMETERS) {
    // The tile, then what the method keeps, and on a CPU a plane of results.
    local Element elements[ELEMENTS] __attribute__((aligned(64)));
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    process_tile(row, (Tensors)JOB_TENSORS, QUOTIENT(ITEM, GROUP), elements);
}
