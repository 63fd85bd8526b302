// Kernels in the styles that OpenCL projects commonly use, none of them written with clspool in mind.

__kernel void saxpy(const int n, const float a, __global const float *x, __global float *y) {
    const int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

// One step of heat flow, with the edges held.
__kernel void diffuse(__global float *next, __global const float *now, int width, int height, float rate) {
    const int x = get_global_id(0), y = get_global_id(1), i = y * width + x;
    const bool is_inside = x > 0 && y > 0 && x < width - 1 && y < height - 1;
    next[i] = now[i];
    if (is_inside) next[i] += rate * (now[i - 1] + now[i + 1] + now[i - width] + now[i + width] - 4 * now[i]);
}

__kernel void group_sums(__global const int *values, uint count, __local int *partial, __global int *sums) {
    const uint own = get_local_id(0);
    int sum = 0;
    for (uint i = get_global_id(0); i < count; i += get_global_size(0)) sum += values[i];
    partial[own] = sum;
    for (uint step = get_local_size(0) / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < step) partial[own] += partial[own + step];
    }
    if (own == 0) sums[get_group_id(0)] = partial[0];
}

__kernel void blur(__read_only image2d_t source, __write_only image2d_t target, sampler_t sampler) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    float4 sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) sum += read_imagef(source, sampler, at + (int2)(dx, dy));
    write_imagef(target, at, sum / 9);
}

__kernel void histogram(__global uint *counts, __global const uchar *pixels, int count) {
    __local uint own[256];
    for (int i = get_local_id(0); i < 256; i += get_local_size(0)) own[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < count; i += get_global_size(0)) atomic_inc(own + pixels[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_local_id(0); i < 256; i += get_local_size(0)) atomic_add(counts + i, own[i]);
}

typedef struct {
    float gain, offset, low, high;
    int count;
} Levels;

__kernel void adjust(const Levels levels, __global float *pixels) {
    const int i = get_global_id(0);
    if (i < levels.count) pixels[i] = clamp(pixels[i] * levels.gain + levels.offset, levels.low, levels.high);
}
