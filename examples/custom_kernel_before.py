"""A plain pyopencl script: it darkens the corners of some frames, one blocking step after another.

custom_kernel_after.py is the same script with clspool.
"""

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void vignette(global const uchar *frame, global uchar *out, int height, int width, float strength) {
    const int x = get_global_id(0), y = get_global_id(1);
    const float dx = (x + 0.5f) / width - 0.5f, dy = (y + 0.5f) / height - 0.5f;
    out[y * width + x] = convert_uchar_sat_rte(frame[y * width + x] * (1 - strength * (dx * dx + dy * dy)));
}
"""


def frames():
    rng = np.random.default_rng(0)
    for _ in range(20):
        yield rng.integers(0, 256, (480, 640), np.uint8)


def main():
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    vignette = cl.Kernel(cl.Program(context, SOURCE).build(), "vignette")

    for index, frame in enumerate(frames()):
        height, width = frame.shape
        source = cl.Buffer(context, cl.mem_flags.READ_ONLY, frame.nbytes)
        target = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, frame.nbytes)
        cl.enqueue_copy(queue, source, frame)
        scalars = np.int32(height), np.int32(width), np.float32(1.5)
        vignette(queue, (width, height), None, source, target, *scalars)
        out = np.empty_like(frame)
        cl.enqueue_copy(queue, out, target)
        print(f"frame {index}: mean {out.mean():.2f}")


if __name__ == "__main__":
    main()
