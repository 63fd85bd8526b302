import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage
import tifffile
from scipy import ndimage

from examples import measure_objects
from tests.commands.support import run


@pytest.mark.slow
def test_the_coins_are_counted_and_measured(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    shutil.copy(Path(skimage.data_dir) / "coins.png", folder)
    options = "--grey", "--format", "tiff", "--table", tmp_path / "objects.csv"
    run(f"{measure_objects.__file__}:objects", folder, "-o", tmp_path / "out", *options)

    rows = list(csv.DictReader((tmp_path / "objects.csv").read_text().splitlines()))
    labels, image = tifffile.imread(tmp_path / "out/coins.png.labels.tiff"), skimage.data.coins()
    assert [row["file"] for row in rows] == ["coins.png"] * 24
    assert [float(row["area"]) for row in rows] == np.bincount(labels.ravel())[1:].tolist()
    np.testing.assert_allclose(
        [float(row["intensity_mean"]) for row in rows], ndimage.mean(image, labels, range(1, 25))
    )
