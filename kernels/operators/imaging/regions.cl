// Measures each labelled region of a volume of depth x height x width, in a hash table with a slot for each region.
// All sums are integers, so the order in which the atomics land changes no bit of the result.

#pragma OPENCL FP_CONTRACT OFF

// A least value is kept as the greatest complement, so that all starts at zero. Wide integers have their low word first.
typedef struct {
    uint label, area;
    uint least[3], greatest[3], coordinates[3][2];
    uint least_key[2], greatest_key[2], intensity[3];
} Slot;

// After the slots come two lists, in the order that the regions were found: their labels, and their slots' numbers.
#define FOUND_LABELS(slots) ((global uint *)((slots) + row.capacity))
#define FOUND_SLOTS(slots) (FOUND_LABELS(slots) + row.capacity)

typedef struct {
    uint regions, greatest_label, is_full, has_huge_label;
} Totals;

typedef struct {
    long begin, end, labels;
#ifdef INTENSITY_T
    long intensity;
#endif
    long names, columns, totals, slots;
    long depth, height, width, capacity;
} Row;

#ifdef INTENSITY_T
#define INPUTS TENSOR(const LABEL_T, labels), TENSOR(const INTENSITY_T, intensity)
#else
#define INPUTS TENSOR(const LABEL_T, labels)
#endif
#define OUTPUTS TENSOR(long, names), TENSOR(double, columns), TENSOR(uint, totals)
#define PARAMETERS JOB_TABLE, INPUTS, OUTPUTS, TENSOR(uint, slots), ROW
#define SLOTS ((global Slot *)JOB_DATA(slots))
#define TOTALS ((global Totals *)JOB_DATA(totals))

// A *key* is an unsigned integer that sorts as its intensity does, with NaN beyond both ends.
#if !IS_FLOAT
#define KEY_OF(value) ((ulong)((long)(value) - LOWEST) << 32)
#define VALUE_OF(key) ((double)((long)((key) >> 32) + LOWEST))
#else
#define SIGN (1UL << 63)
#define KEY_OF(value) (as_ulong((double)(value)) ^ (as_long((double)(value)) >> 63 | SIGN))
#define VALUE_OF(key) as_double((key) ^ (~as_long(key) >> 63 | SIGN))
#endif

INLINE ulong joined(global const uint *words) { return (ulong)words[1] << 32 | words[0]; }

// Most values raise nothing, and on a CPU a look costs far less than an atomic. A stale one is only too low.
INLINE void raise_to(global uint *word, const uint value) {
#ifdef TARGET_CPU
    if (*(volatile global uint *)word >= value) return;
#endif
    atomic_max(word, value);
}

// Each carry is passed on by the work-item that caused it. A negative value relies on the top word's wrapping round.
INLINE void add_to(global uint *words, const int count, long value) {
    for (int i = 0; i < count && value; i++) {
        const uint word = value;
        value = (value >> 32) + (word && atomic_add(words + i, word) > ~word);
    }
}

// Labels up to the capacity never meet each other. It gives null once the table is full.
INLINE global Slot *slot_of(const Row row, global Slot *slots, global Totals *totals, const uint label) {
    uint at = label <= row.capacity ? label - 1 : (ulong)(label * 2654435761u) * row.capacity >> 32;
    for (uint tries = 1; tries <= row.capacity; tries++, at = at + 1 < row.capacity ? at + 1 : 0) {
        const uint owner = atomic_cmpxchg(&slots[at].label, 0, label);
        if (!owner) {
            const uint number = atomic_inc(&totals->regions);
            FOUND_LABELS(slots)[number] = label;
            FOUND_SLOTS(slots)[number] = at;
            atomic_max(&totals->greatest_label, label);
        }
        if (!owner || owner == label) return slots + at;
        if (tries % 64 == 0 && atomic_or(&totals->is_full, 0)) break;
    }
    atomic_or(&totals->is_full, 1);
    return 0;
}

// A work-item walks a *strip* of up to STRIP elements along AXIS: down a column on a GPU, so that neighbours read
// neighbours, and along a row on a CPU.
typedef struct {
    uint start[3], length;
    long offset, stride;
} Strip;

INLINE Strip strip_of(const Row row, const long item) {
    const uint height = row.height, width = row.width, number = item;
    const uint across = AXIS == 2 ? (width + STRIP - 1) / STRIP : width;
    const uint down = AXIS == 1 ? (height + STRIP - 1) / STRIP : height;
    Strip strip = {{number / across / down, number / across % down, number % across}};
    strip.start[AXIS] *= STRIP;
    strip.length = MIN((AXIS == 2 ? width : height) - strip.start[AXIS], STRIP);
    strip.offset = (strip.start[0] * row.height + strip.start[1]) * row.width + strip.start[2];
    strip.stride = AXIS == 2 ? 1 : row.width;
    return strip;
}

// Moves `first` to the start of the strip's next run of one positive label, and gives that run's end.
INLINE uint next_run(const Strip strip, global const LABEL_T *labels, uint *first) {
    uint at = *first;
#if AXIS == 2
    for (; at + 32 <= strip.length; at += 32) {
        LABEL_T any = 0;
        for (int i = 0; i < 32; i++) any |= labels[(long)at + i];
        if (any) break;
    }
#endif
    while (at < strip.length && labels[at * strip.stride] <= 0) at++;
    *first = at;
    while (at < strip.length && labels[at * strip.stride] == labels[*first * strip.stride]) at++;
    return at;
}

kernel void clear(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const long words = row.capacity * sizeof(Slot) / 4;
    for (long i = ITEM * CLEARED; i < MIN((ITEM + 1) * CLEARED, words); i++) JOB_DATA(slots)[i] = 0;
    if (ITEM == 0) *TOTALS = (Totals){0};
}

kernel void measure(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Strip strip = strip_of(row, ITEM);
    global const LABEL_T *labels = JOB_DATA(labels) + strip.offset;
    for (uint first = 0, end; (end = next_run(strip, labels, &first)) > first; first = end) {
        const ulong label = labels[first * strip.stride], length = end - first;
        if (label > UINT_MAX) atomic_or(&TOTALS->has_huge_label, 1);
        global Slot *slot = label > UINT_MAX ? 0 : slot_of(row, SLOTS, TOTALS, label);
        if (!slot) return;
        atomic_add(&slot->area, length);
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            if (axis == 0 && row.depth == 1) continue;
            const uint least = strip.start[axis] + (axis == AXIS ? first : 0);
            const uint greatest = strip.start[axis] + (axis == AXIS ? end - 1 : 0);
            add_to(slot->coordinates[axis], 2, length * (least + greatest) / 2);
            raise_to(slot->least + axis, ~least);
            raise_to(slot->greatest + axis, greatest);
        }
#ifdef INTENSITY_T
        global const INTENSITY_T *values = JOB_DATA(intensity) + strip.offset;
        uint least = 0, greatest = 0;
        long sum = 0;
        for (uint i = first; i < end; i++) {
            const INTENSITY_T value = values[i * strip.stride];
            const uint key = KEY_OF(value) >> 32;
            least = value != value ? UINT_MAX : MAX(least, ~key);
            greatest = value != value ? UINT_MAX : MAX(greatest, key);
            if (!IS_FLOAT) sum += value;
        }
        raise_to(slot->least_key + 1, least);
        raise_to(slot->greatest_key + 1, greatest);
        add_to(slot->intensity, 3, sum);
#endif
    }
}

#if IS_FLOAT
// The power of two that brings the region's largest magnitude just under 2^54, so that a strip's sum fits a long.
INLINE int scale_of(global const Slot *slot) {
    const uint largest = MAX(slot->least_key[1], slot->greatest_key[1]);
    return 54 - ((int)(largest >> 20 & 0x7ff) - 1022);
}

// Floats need a second pass, once the high words of the keys are known: for their low words, and for the sum's scale.
kernel void measure_floats(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Strip strip = strip_of(row, ITEM);
    global const LABEL_T *labels = JOB_DATA(labels) + strip.offset;
    global const INTENSITY_T *values = JOB_DATA(intensity) + strip.offset;
    for (uint first = 0, end; (end = next_run(strip, labels, &first)) > first; first = end) {
        const ulong label = labels[first * strip.stride];
        global Slot *slot = label > UINT_MAX ? 0 : slot_of(row, SLOTS, TOTALS, label);
        if (!slot) return;
        // In two factors, since one could overflow.
        const int scale = scale_of(slot);
        const double factor = as_double(1023L + scale / 2 << 52), rest = as_double(1023L + scale - scale / 2 << 52);
        uint least = 0, greatest = 0;
        long sum = 0;
        for (uint i = first; i < end; i++) {
            const double value = values[i * strip.stride], scaled = value * factor * rest;
            const ulong key = KEY_OF(value);
            if (~key >> 32 == slot->least_key[1]) least = MAX(least, (uint)~key);
            if (key >> 32 == slot->greatest_key[1]) greatest = MAX(greatest, (uint)key);
            if (scaled - scaled == 0) sum += (long)scaled;
        }
        raise_to(slot->least_key, least);
        raise_to(slot->greatest_key, greatest);
        add_to(slot->intensity, 3, sum);
    }
}
#endif

enum { AREA, CENTROID, BBOX_START = 4, BBOX_END = 7, MEAN = 10, LEAST, GREATEST };

// Writes each region's row of the columns, in the order of the labels. The other rows are left as they are.
kernel void finish(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    global const Slot *slots = SLOTS;
    const Totals totals = *TOTALS;
    for (long number = ITEM * FINISHED; number < MIN((ITEM + 1) * FINISHED, totals.regions); number++) {
        global const Slot *slot = slots + FOUND_SLOTS(slots)[number];
        uint rank = slot->label - 1;
        if (totals.greatest_label > totals.regions) {  // some labels are missing
            rank = 0;
            for (long other = 0; other < totals.regions; other++) rank += FOUND_LABELS(slots)[other] < slot->label;
        }
#define COLUMN(number) JOB_DATA(columns)[(number) * row.capacity + rank]
        JOB_DATA(names)[rank] = slot->label;
        COLUMN(AREA) = slot->area;
        for (int axis = 0; axis < 3; axis++) {
            COLUMN(CENTROID + axis) = (double)joined(slot->coordinates[axis]) / slot->area;
            COLUMN(BBOX_START + axis) = axis == 0 && row.depth == 1 ? 0 : ~slot->least[axis];
            COLUMN(BBOX_END + axis) = slot->greatest[axis] + 1;
        }
#ifdef INTENSITY_T
        const double least = VALUE_OF(~joined(slot->least_key)), greatest = VALUE_OF(joined(slot->greatest_key));
        double mean = (as_long(joined(slot->intensity + 1)) * 0x1p32 + slot->intensity[0]) / slot->area;
#if IS_FLOAT
        mean = isfinite(least) && isfinite(greatest) ? ldexp(mean, -scale_of(slot)) : least + greatest;
#endif
        COLUMN(MEAN) = mean;
        COLUMN(LEAST) = least;
        COLUMN(GREATEST) = greatest;
#endif
    }
}
