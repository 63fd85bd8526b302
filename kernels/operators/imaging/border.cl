// One plane of a stencil's input, with the border mode that says what lies beyond its edges.
// Its output is cut into blocks of ROWS rows of STEP elements, one for each work-item.

enum { REPLICATE, REFLECT, CONSTANT };

typedef struct {
    long begin, end, source, first;
#ifdef SECOND
    long second;
#endif
    long height, width, channels, crop, mode;
    IN_T fill;
} Row;

typedef struct {
    global const IN_T *elements;
    long height, width, channels;  // the width counts every channel
    long out_width;
    int mode;
    IN_T fill;
} Image;

typedef struct {
    Image image;
    long top, left;  // in the image
    long out;        // the same element's place in the job's output
    int rows, columns;
} Block;

// A GPU divides 32-bit numbers many times faster.
INLINE long quotient(long dividend, long divisor) {
    return (dividend | divisor) >> 32 ? dividend / divisor : (uint)dividend / (uint)divisor;
}

INLINE Block find_block(global const IN_T *planes, Row row, long item) {
#ifndef CHANNELS_LAST
    row.channels = 1;
#endif
    const long out_height = row.height - 2 * row.crop, out_width = row.width - 2 * row.crop * row.channels;
    const long across = (ulong)(out_width + STEP - 1) / STEP, down = (ulong)(out_height + ROWS - 1) / ROWS;
    const long band = quotient(item, across), plane = band < down ? 0 : quotient(band, down);
    const long y = (band - plane * down) * ROWS, x = (item - band * across) * STEP;
    return (Block){
        {planes + plane * row.height * row.width, row.height, row.width, row.channels, out_width, row.mode, row.fill},
        .top = y + row.crop,
        .left = x + row.crop * row.channels,
        .out = (plane * out_height + y) * out_width + x,
        .rows = MIN(out_height - y, ROWS),
        .columns = MIN(out_width - x, STEP),
    };
}
