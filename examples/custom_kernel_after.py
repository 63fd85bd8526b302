"""custom_kernel_before.py with clspool. The kernel is unchanged; uploads, launches and downloads overlap."""

import numpy as np

import clspool
from clspool import kernels as k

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
    vignette = k.CustomKernel(
        SOURCE,
        "vignette",
        arguments={
            "frame": k.In(),
            "out": k.Out(lambda frame: frame),  # the input's shape and dtype
            "height": lambda frame: frame.shape[0],
            "width": lambda frame: frame.shape[1],
            "strength": 1.5,
        },
        global_size=lambda frame: frame.shape[::-1],
    )

    with clspool.open_blocking() as engine:
        for result in engine.map(vignette, frames()):
            print(f"frame {result.id}: mean {result.unwrap().mean():.2f}")


if __name__ == "__main__":
    main()
