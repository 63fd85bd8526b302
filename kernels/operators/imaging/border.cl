// One plane of a stencil's input, with the border mode that says what lies beyond its edges.

enum { REPLICATE, REFLECT, CONSTANT };

typedef struct {
    global const IN_T *elements;
    long height, width, channels;  // the width counts every channel
    long crop;                     // rows and columns that the output lacks on each side
    long out_height, out_width;
    int mode;
    IN_T fill;
} Image;

INLINE Image open_image(global const IN_T *planes, long plane, long8 geometry, IN_T fill) {
    Image image;
    image.height = geometry.s0;
    image.width = geometry.s1;
#ifdef CHANNELS_LAST
    image.channels = geometry.s2;
#else
    image.channels = 1;
#endif
    image.crop = geometry.s3;
    image.mode = geometry.s4;
    image.out_height = image.height - 2 * image.crop;
    image.out_width = image.width - 2 * image.crop * image.channels;
    image.elements = planes + plane * image.height * image.width;
    image.fill = fill;
    return image;
}
