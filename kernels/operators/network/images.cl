// Float32 images in NCHW or NHWC, read and written LANES channels at a time.

typedef struct {
    long batches;
    int channels, height, width;
    long image_stride, channel_stride, row_stride, column_stride;
} Images;

INLINE Images images_of(const long8 argument) {
    const Images images = {argument.s0, argument.s1, argument.s2, argument.s3,
                           argument.s4, argument.s5, argument.s6, argument.s7};
    return images;
}

INLINE bool is_inside(const Images images, int y, int x) {
    return (uint)y < (uint)images.height && (uint)x < (uint)images.width;
}

INLINE long offset_of(const Images images, long image, long channel, int y, int x) {
    return image * images.image_stride + channel * images.channel_stride + y * images.row_stride +
           x * images.column_stride;
}

// `count` is how many channels are left; lanes beyond them are read as zero and are not written.
#if LANES == 1
typedef float Channels;

INLINE Channels load_channels(global const float *from, long stride, int count) { return *from; }

INLINE void store_channels(global float *to, long stride, int count, Channels value) { *to = value; }
#else
typedef VECTOR(float, LANES) Channels;

INLINE Channels load_channels(global const float *from, long stride, int count) {
    if (count >= LANES && stride == 1) return LOAD(float, LANES, from);
    LANES_OF(float, LANES) lanes;
    if (count >= LANES) {
#pragma unroll
        for (int i = 0; i < LANES; i++) lanes.each[i] = from[i * stride];
    } else {
#pragma unroll
        for (int i = 0; i < LANES; i++) lanes.each[i] = i < count ? from[i * stride] : 0;
    }
    return lanes.all;
}

INLINE void store_channels(global float *to, long stride, int count, Channels value) {
    if (count >= LANES && stride == 1) {
        STORE(float, LANES, to, value);
        return;
    }
    const LANES_OF(float, LANES) lanes = {value};
#pragma unroll
    for (int i = 0; i < LANES; i++)
        if (i < count) to[i * stride] = lanes.each[i];
}
#endif
