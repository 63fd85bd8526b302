"""Your own stencil over a memory-mapped array: the relief shading of a height map of any size.

    python examples/hillshade.py HEIGHTS.npy SHADE.npy

The heights are in units of the cells' spacing. The engine cuts a map that is too large for the device into
pieces that overlap by `border_size`, and writes each piece's result straight to the file.
"""

import sys

import numpy as np

import clspool
from clspool import kernels as k

EAST = "(0.5f * ((float)at(0, 1) - (float)at(0, -1)))"
SOUTH = "(0.5f * ((float)at(1, 0) - (float)at(-1, 0)))"

# The cosine between the ground's normal and a sun in the north-west, 45° up. Shadows saturate to 0.
hillshade = k.SimpleKernel(
    f"255 * (0.7071068f + 0.5f * ({EAST} + {SOUTH})) * rsqrt(1 + {EAST} * {EAST} + {SOUTH} * {SOUTH})",
    dtype="uint8",
    border_size=1,
)


def shade_file(source, destination, memory_limit=64 << 20):
    heights = np.load(source, mmap_mode="r")
    shade = np.lib.format.open_memmap(destination, "w+", np.uint8, heights.shape)
    with clspool.open_blocking(memory_limit=memory_limit) as engine:
        engine.run(hillshade, heights, out=shade)
    shade.flush()
    return engine.statistics()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(f"shaded in {shade_file(*sys.argv[1:]).launches} launches")
