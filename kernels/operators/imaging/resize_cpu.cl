// Resize on a CPU: both passes at once, through a few lines of scratch memory that stay in the cache. The pass down the
// columns adds up whole lines. The pass across takes eight lines and transposes them, so that a lane is a line.

#define SUMS VECTOR(SUM, 8)
#define WHOLE_VECTORS(count) (((count) + 7) / 8 * 8)
#define RUN 32  // the elements that are added up at once

// A work-item's scratch memory. The `lines` hold `count` of each input row's elements, from `first` on.
typedef struct {
    global SUM *lines, *columns, *results;
    long first, count, line_pitch, result_pitch;
} Scratch;

// Defines `name`, which sets `count` elements to the weighted sum of `taps` lines.
#define DEFINE_ADD_LINES(name, type, KEPT)                                                                        \
    OUTLINED void name(global SUM *to, global const type *lines, const long pitch, const long count,                \
                     global const SUM *weights, const int taps) {                                                 \
        ROLLED for (long x = 0; x < count && count < RUN; x++) {                                                         \
            SUM sum = 0;                                                                                          \
            ROLLED for (int tap = 0; tap < taps; tap++) sum += weights[tap] * lines[tap * pitch + x]; \
            to[x] = KEPT(SUM, sum);                                                                               \
        }                                                                                                         \
        ROLLED for (long next = 0; next < count && count >= RUN; next += RUN) {                                          \
            const long x = MIN(next, count - RUN);                                                                \
            SUMS sums[RUN / 8] = {0};                                                                             \
            global const type *from = lines + x;                                                                  \
            ROLLED for (int tap = 0; tap < taps; tap++, from += pitch)                               \
                _Pragma("unroll") for (int i = 0; i < RUN / 8; i++)                                               \
                    sums[i] += weights[tap] * CONVERT(SUMS, LOAD(type, 8, from + 8 * i));                         \
            _Pragma("unroll") for (int i = 0; i < RUN / 8; i++) STORE(SUM, 8, to + x + 8 * i, KEPT(SUMS, sums[i])); \
        }                                                                                                         \
    }
#define AS_IT_IS(type, sum) (sum)
DEFINE_ADD_LINES(add_rows, T, BETWEEN)
DEFINE_ADD_LINES(add_results, SUM, AS_IT_IS)

OUTLINED void load_line(global SUM *to, global const T *from, const long count) {
    long x = 0;
    ROLLED for (; x + 8 <= count; x += 8) STORE(SUM, 8, to + x, CONVERT(SUMS, LOAD(T, 8, from + x)));
    ROLLED for (; x < count; x++) to[x] = from[x];
}

OUTLINED void store_line(global T *to, global const SUM *from, const long count) {
    long x = 0;
    ROLLED for (; x + 8 <= count; x += 8) {
        const SUMS sums = LOAD(SUM, 8, from + x);
        STORE(T, 8, to + x, CONVERT(VECTOR(T, 8), FINISHED(SUMS, sums)));
    }
    ROLLED for (; x < count; x++) to[x] = FINISHED(SUM, from[x]);
}

// Moves 8 x 8 elements, with each shuffle in the form of one of x86's.
INLINE void transpose(global SUM *to, const long to_pitch, global const SUM *from, const long from_pitch) {
#pragma unroll
    for (int half_ = 0; half_ < 8; half_ += 4) {
        SUMS in[4], mixed[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            in[i] = (SUMS)(LOAD(SUM, 4, from + i * from_pitch + half_), LOAD(SUM, 4, from + (i + 4) * from_pitch + half_));
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            const SUMS a = in[i], b = in[i + 1];
            mixed[i] = (SUMS)(a.s0, b.s0, a.s1, b.s1, a.s4, b.s4, a.s5, b.s5);
            mixed[i + 1] = (SUMS)(a.s2, b.s2, a.s3, b.s3, a.s6, b.s6, a.s7, b.s7);
        }
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const SUMS a = mixed[i], b = mixed[i + 2];
            STORE(SUM, 8, to + (half_ + 2 * i) * to_pitch, (SUMS)(a.s01, b.s01, a.s45, b.s45));
            STORE(SUM, 8, to + (half_ + 2 * i + 1) * to_pitch, (SUMS)(a.s23, b.s23, a.s67, b.s67));
        }
    }
}

// Resizes the eight `lines` into eight lines of `results`. The first are overwritten on the way.
OUTLINED void resize_lines(const Row row, const Taps taps, const Scratch scratch, global SUM *results) {
    ROLLED for (long x = 0; x < scratch.count; x += 8) transpose(scratch.columns + 8 * x, 8, scratch.lines + x, scratch.line_pitch);
    ROLLED for (long x = 0; x < row.x.size; x++) {
        const int count = COUNT(taps, x);
        global const SUM *weights = &WEIGHT(taps, x, 0);
        ROLLED for (long first = 0; first < row.channels; first += CHANNELS) {
            global const SUM *from = scratch.columns + 8 * (FIRST(taps, x) * row.channels - scratch.first + first);
            SUMS sums[CHANNELS] = {0};
            ROLLED for (int tap = 0; tap < count; tap++, from += 8 * row.channels)
#pragma unroll
                for (int c = 0; c < CHANNELS; c++) sums[c] += weights[tap] * LOAD(SUM, 8, from + 8 * c);
#pragma unroll
            for (int c = 0; c < CHANNELS; c++)
                STORE(SUM, 8, scratch.lines + 8 * (x * row.channels + first + c), BETWEEN(SUMS, sums[c]));
        }
    }
    ROLLED for (long x = 0; x < scratch.result_pitch; x += 8) transpose(results + x, scratch.result_pitch, scratch.lines + 8 * x, 8);
}

// The output's rows from `y` up to `end`, eight at a time.
OUTLINED void down_then_across(const Row row, const Taps down, const Taps across, const Scratch scratch,
                             global const T *image, global T *resized, long y, const long end) {
    const long pitch = row.x.length * row.channels, width = row.x.size * row.channels;
    ROLLED for (; y < end; y += 8) {
        ROLLED for (int i = 0; i < 8; i++) {
            const long at = MIN(y + i, end - 1);
            add_rows(scratch.lines + i * scratch.line_pitch, image + FIRST(down, at) * pitch + scratch.first, pitch,
                     scratch.count, &WEIGHT(down, at, 0), y + i < end ? COUNT(down, at) : 0);
        }
        resize_lines(row, across, scratch, scratch.results);
        ROLLED for (int i = 0; i < MIN(end - y, 8); i++)
            store_line(resized + (y + i) * width, scratch.results + i * scratch.result_pitch, width);
    }
}

// The same the other way round. The `results` hold the input's rows from `top` up to `bottom`, resized. There is room
// for twice the most taps and eight more, so those that are still needed seldom have to be moved up.
OUTLINED void across_then_down(const Row row, const Taps down, const Taps across, const Scratch scratch,
                             global const T *image, global T *resized, long y, const long end) {
    const long pitch = row.x.length * row.channels, width = row.x.size * row.channels;
    const long room = 2 * row.y.most_taps + 8, result_pitch = scratch.result_pitch;
    for (long top = 0, bottom = 0; y < end; y++) {
        const long count = COUNT(down, y), first = count ? FIRST(down, y) : top;
        if (first >= bottom) top = bottom = first;
        while (bottom < first + count) {
            if (bottom + 8 - top > room) {
                global const SUM *from = scratch.results + (first - top) * result_pitch;
                ROLLED for (long x = 0; x < (bottom - first) * result_pitch; x += 8)
                    STORE(SUM, 8, scratch.results + x, LOAD(SUM, 8, from + x));
                top = first;
            }
            ROLLED for (int i = 0; i < 8; i++)
                load_line(scratch.lines + i * scratch.line_pitch,
                          image + MIN(bottom + i, row.y.length - 1) * pitch + scratch.first, scratch.count);
            resize_lines(row, across, scratch, scratch.results + (bottom - top) * result_pitch);
            bottom += 8;
        }
        add_results(scratch.lines, scratch.results + (first - top) * result_pitch, result_pitch, width,
                    &WEIGHT(down, y, 0), count);
        store_line(resized + y * width, scratch.lines, width);
    }
}

// The work-items share out the output's rows, of all the planes, in blocks of eight.
kernel void resize(PARAMETERS) {
    const Row row = JOB_ROW;
    if (ITEM >= row.end) return;
    const Taps down = TAPS(false), across = TAPS(true);
    const long last = MAX(row.x.margin + row.x.scaled - 1, row.x.margin);

    Scratch scratch;
    scratch.first = FIRST(across, row.x.margin) * row.channels;
    scratch.count = (FIRST(across, last) + COUNT(across, last)) * row.channels - scratch.first;
    scratch.result_pitch = WHOLE_VECTORS(row.x.size * row.channels);
    scratch.line_pitch = MAX(WHOLE_VECTORS(row.x.length * row.channels), scratch.result_pitch);
    const long results = 8 + row.is_across_first * 2 * row.y.most_taps;
    scratch.lines = JOB_DATA(between) + ITEM * (16 * scratch.line_pitch + results * scratch.result_pitch);
    scratch.columns = scratch.lines + 8 * scratch.line_pitch;
    scratch.results = scratch.columns + 8 * scratch.line_pitch;

    const long blocks = (row.y.size + 7) / 8, share = (row.planes * blocks - 1) / row.end + 1;
    const long begin = ITEM * share, end = MIN(begin + share, row.planes * blocks);
    ROLLED for (long plane = begin / blocks; begin < end && plane * blocks < end; plane++) {
        global const T *image = JOB_DATA(image) + plane * row.y.length * row.x.length * row.channels;
        global T *resized = JOB_DATA(resized) + plane * row.y.size * row.x.size * row.channels;
        const long top = MAX(begin - plane * blocks, 0) * 8, bottom = MIN((end - plane * blocks) * 8, row.y.size);
        if (row.is_across_first) across_then_down(row, down, across, scratch, image, resized, top, bottom);
        else down_then_across(row, down, across, scratch, image, resized, top, bottom);
    }
}
