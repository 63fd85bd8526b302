// Correctly rounded results on a device whose own may be a few ulps off. A double is wide enough for that.

INLINE float divide_float(float a, float b) { return (double)a / b; }
INLINE float sqrt_float(float a) { return sqrt((double)a); }
