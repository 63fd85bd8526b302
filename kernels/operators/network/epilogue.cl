// Finishes LANES sums as epilogue.py describes. `epilogue` has the lowest and highest result, the slope, and whether
// there is a residual.

#define EPILOGUE const float4 epilogue

#ifdef TARGET_CPU
// e^x for x up to 0, without the call that would cost PoCL more than the product. Below -87 it is as good as zero.
INLINE Channels decay(Channels x) {
    x = MAX(x, (Channels)-87);
    const Channels shifted = x * M_LOG2E_F + 12583039.f, n = shifted - 12583039.f;  // 1.5 * 2^23 and the bias, 127
    const Channels r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f;
    const Channels series = 1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))));
    return (1 + r + r * r * series) * JOIN(as_float, LANES)(JOIN(as_uint, LANES)(shifted) << 23);
}
#else
#define decay exp
#endif

INLINE Channels activated(Channels x) {
#if defined(GELU)
    // The normal distribution's tail, by Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
    const Channels t = 1 / (1 + 0.2316419f * MAX(x, -x));
    const Channels series = 0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    const Channels tail = 0.3989422804f * decay(-0.5f * x * x) * t * series;
    return x * (x < -13 ? (Channels)0 : x < 0 ? tail : 1 - tail);
#elif defined(SILU)
    const Channels small = decay(MIN(x, -x));
    return x * (x < -87 ? (Channels)0 : x < 0 ? small : (Channels)1) / (1 + small);
#elif defined(HARDSWISH)
    const Channels ramp = x * (1 / 6.f) + 0.5f, above = MAX(ramp, (Channels)0);
    return x * MIN(above, (Channels)1);
#else
    return x;
#endif
}

INLINE Channels load_residual(global const float *from, long stride, int count, EPILOGUE) {
    return epilogue.w != 0 && count > 0 ? load_channels(from, stride, count) : (Channels)-0.f;
}

// Whether `clamped` is all that `finished` does.
#if defined(GELU) || defined(SILU) || defined(HARDSWISH)
#define IS_PLAIN false
#else
#define IS_PLAIN (epilogue.z == 1)
#endif

INLINE Channels clamped(Channels x, EPILOGUE) {
    x = MAX(x, (Channels)epilogue.x);
    return MIN(x, (Channels)epilogue.y);
}

// `sums` include the bias and the residual.
INLINE Channels finished(Channels sums, EPILOGUE) {
    const Channels x = activated(sums);
    return clamped(x < 0 ? x * epilogue.z : x, epilogue);
}
