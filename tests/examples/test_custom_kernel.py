import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BEFORE, AFTER = (Path(__file__).parents[2] / "examples" / f"custom_kernel_{when}.py" for when in ("before", "after"))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("script", [BEFORE, AFTER], ids=lambda script: script.stem)
def test_the_script_prints_the_mean_of_each_darkened_frame(script):
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    dy, dx = np.meshgrid(*((np.arange(size) + 0.5) / size - 0.5 for size in (480, 640)), indexing="ij")
    frames = runpy.run_path(script)["frames"]()
    expected = [np.rint(frame * (1 - 1.5 * (dx * dx + dy * dy))).mean() for frame in frames]
    labels, means = zip(*(line.split(": mean ") for line in printed.splitlines()), strict=True)
    assert list(labels) == [f"frame {index}" for index in range(20)]
    np.testing.assert_allclose(np.array(means, float), expected, atol=0.01)


def test_the_kernel_is_unchanged():
    assert runpy.run_path(BEFORE)["SOURCE"] == runpy.run_path(AFTER)["SOURCE"]
