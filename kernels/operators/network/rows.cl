// Softmax and layer normalisation, each in one launch. A work-group of ITEMS makes one row, which it reads three times:
// after the first, from the cache. A work-item takes LANES elements at a time.

#define EACH_PART for (int i = get_local_id(0) * LANES; i < length; i += ITEMS * LANES)
#define ROW_ARGUMENTS TENSOR(float, out), const int length
#define THIS_ROW(name) (DATA(name, get_group_id(1)) + (long)get_group_id(0) * length)

// Lanes beyond the row's end hold `filling`.
INLINE Channels filled(Channels part, int count, float filling) {
    if (count >= LANES) return part;
    LANES_OF(float, LANES) lanes = {part};
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) lanes.each[lane] = lane < count ? lanes.each[lane] : filling;
    return lanes.all;
}

INLINE float combined(float a, float b, const bool is_maximum) { return is_maximum ? MAX(a, b) : a + b; }

// The sum or the maximum of all the lanes of all the work-items.
INLINE float of_row(Channels own, local float *shared, const bool is_maximum) {
    LANES_OF(float, LANES) lanes = {own};
#pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2)
#pragma unroll
        for (int lane = 0; lane < step; lane++)
            lanes.each[lane] = combined(lanes.each[lane], lanes.each[lane + step], is_maximum);
    float total = lanes.each[0];
#if ITEMS > 1
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[get_local_id(0)] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = shared[0];
    for (int item = 1; item < ITEMS; item++) total = combined(total, shared[item], is_maximum);
#endif
    return total;
}

kernel void softmax(TENSOR(const float, x), ROW_ARGUMENTS) {
    local float shared[ITEMS];
    global const float *from = THIS_ROW(x);
    global float *to = THIS_ROW(out);
    Channels most = -INFINITY, sum = 0;
    EACH_PART {
        const Channels part = filled(load_channels(from + i, 1, length - i), length - i, -INFINITY);
        most = MAX(most, part);
    }
    const float shift = of_row(most, shared, true);
    EACH_PART {
        const Channels below = load_channels(from + i, 1, length - i) - shift;
        const Channels powers = below < -87 ? (Channels)0 : decay(below);
        store_channels(to + i, 1, length - i, powers);
        sum += filled(powers, length - i, 0);
    }
    const float factor = 1 / of_row(sum, shared, false);
    EACH_PART store_channels(to + i, 1, length - i, load_channels(to + i, 1, length - i) * factor);
}

kernel void layer_norm(TENSOR(const float, x), TENSOR(const float, scale), TENSOR(const float, bias), ROW_ARGUMENTS,
                       const float epsilon) {
    local float shared[ITEMS];
    global const float *from = THIS_ROW(x), *scales = DATA(scale, get_group_id(1)), *biases = DATA(bias, get_group_id(1));
    Channels sum = 0, squares = 0;
    EACH_PART sum += load_channels(from + i, 1, length - i);
    const float mean = of_row(sum, shared, false) / length;
    EACH_PART {
        const Channels centred = filled(load_channels(from + i, 1, length - i) - mean, length - i, 0);
        squares += centred * centred;
    }
    const float factor = 1 / sqrt(of_row(squares, shared, false) / length + epsilon);
    EACH_PART {
        const Channels standard = (load_channels(from + i, 1, length - i) - mean) * factor;
        const Channels result = standard * load_channels(scales + i, 1, length - i) + load_channels(biases + i, 1, length - i);
        store_channels(THIS_ROW(out) + i, 1, length - i, result);
    }
}
