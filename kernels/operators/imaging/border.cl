// One plane of a stencil's input, with the border mode that says what lies beyond its edges.
// Its output is cut into blocks of ROWS rows of STEP elements, one for each work-item.

typedef INDEX_T Index;
typedef JOIN(u, INDEX_T) Unsigned;  // the faster to divide

enum { REPLICATE, REFLECT, CONSTANT };

typedef struct {
    long begin, end, source, first;
#ifdef SECOND
    long second;
#endif
    Index height, width, channels, crop, mode;
    IN_T fill;
} Row;

typedef struct {
    global const IN_T *elements;
    Index height, width, channels;  // the width counts every channel
    Index crop, out_width;  // the output lacks `crop` pixels on each side
    int mode;
    IN_T fill;
} Image;

typedef struct {
    Image image;
    Index top, left;  // in the image
    Index out;        // the same element's place in the job's output
    int rows, columns;
} Block;

INLINE Block find_block(global const IN_T *planes, Row row, Unsigned item) {
#ifndef CHANNELS_LAST
    row.channels = 1;
#endif
    const Index out_height = row.height - 2 * row.crop, out_width = row.width - 2 * row.crop * row.channels;
    const Unsigned across = (Unsigned)(out_width + STEP - 1) / STEP, down = (Unsigned)(out_height + ROWS - 1) / ROWS;
    const Unsigned band = item / across, plane = band < down ? 0 : band / down;
    const Index y = (band - plane * down) * ROWS, x = (item - band * across) * STEP;
    return (Block){
        {planes + plane * row.height * row.width, row.height, row.width, row.channels, row.crop, out_width, row.mode,
         row.fill},
        .top = y + row.crop,
        .left = x + row.crop * row.channels,
        .out = (plane * out_height + y) * out_width + x,
        .rows = MIN(out_height - y, ROWS),
        .columns = MIN(out_width - x, STEP),
    };
}
