import numpy as np
import pytest

from examples.hillshade import shade_file


@pytest.mark.slow
def test_a_map_larger_than_the_memory_limit_is_shaded_without_seams(tmp_path):
    rows, columns = np.ogrid[:1201, :1003]
    heights = (40 * np.sin(rows / 23) * np.cos(columns / 17)).astype(np.float32)
    np.save(tmp_path / "heights.npy", heights)

    statistics = shade_file(tmp_path / "heights.npy", tmp_path / "shade.npy", memory_limit=2 << 20)

    south, east = (slope[1:-1, 1:-1] for slope in np.gradient(np.pad(heights.astype(float), 1, "edge")))
    normals = np.stack([-east, -south, np.ones_like(east)], -1)
    cosines = normals @ [-0.5, -0.5, 0.5**0.5] / np.linalg.norm(normals, axis=-1)
    shortfall = 255 * cosines.clip(0) - np.load(tmp_path / "shade.npy")
    assert -0.001 < shortfall.min() <= shortfall.max() < 1.001  # the kernel rounds toward zero
    assert statistics.launches > 2
