// CuPy's side of the frames benchmark: Sobel, magnitude and phase in one kernel.
extern "C" __global__ void gradients(const unsigned char *image, short *magnitude, unsigned char *phase,
                                     int height, int width) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    const int left = max(x - 1, 0), right = min(x + 1, width - 1);
    const unsigned char *above = image + max(y - 1, 0) * width, *here = image + y * width;
    const unsigned char *below = image + min(y + 1, height - 1) * width;
    const float gx = above[right] - above[left] + 2 * (here[right] - here[left]) + below[right] - below[left];
    const float gy = below[left] - above[left] + 2 * (below[x] - above[x]) + below[right] - above[right];
    magnitude[y * width + x] = rintf(sqrtf(gx * gx + gy * gy));
    phase[y * width + x] = (int)floorf(atan2f(gy, gx) * (128 / 3.14159265f) + 0.5f) & 255;
}
