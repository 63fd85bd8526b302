"""`clspool.read`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import clspool
from tests.engine.helpers import DEVICE, INCREMENT
from tests.files.support import GREY, RGB


def test_one_array_comes_alone_and_several_as_a_tuple(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    np.savez(tmp_path / "b.npz", GREY, RGB)
    assert_array_equal(clspool.read(tmp_path / "a.png"), RGB, strict=True)
    assert_array_equal(clspool.read(str(tmp_path / "a.png"), grey=True), Image.fromarray(RGB).convert("L"))
    both = clspool.read(tmp_path / "b.npz")
    assert type(both) is tuple
    assert [each.shape for each in both] == [GREY.shape, RGB.shape]
    assert_array_equal(clspool.read(tmp_path / "b.npz", series=1, grey=True, axes="YX"), RGB)


def test_errors_name_the_file(tmp_path):
    (tmp_path / "bad.png").write_text("text")
    np.savez(tmp_path / "large.npz", RGB)
    with pytest.raises(clspool.FormatError, match=r"bad\.png: its content is none of"):
        clspool.read(tmp_path / "bad.png")
    with pytest.raises(clspool.FormatError, match=r"large\.npz: it would decode to"):
        clspool.read(tmp_path / "large.npz", decode_limit=100)
    with pytest.raises(FileNotFoundError, match="absent"):
        clspool.read(tmp_path / "absent")
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        clspool.read(tmp_path)
    with pytest.raises(ValueError, match="series is -1"):
        clspool.read(tmp_path / "large.npz", series=-1)


def test_it_loads_the_items_of_a_map(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(9)]
    for number, path in enumerate(paths[:-1]):
        Image.fromarray(GREY // 2 + number).save(path)
    with clspool.open_blocking(DEVICE) as engine:
        *results, absent = engine.map(INCREMENT, paths, load=pickle.loads(pickle.dumps(clspool.read)))
    assert_array_equal([each.unwrap() for each in results], [GREY // 2 + number for number in range(1, 9)])
    assert isinstance(absent.error, FileNotFoundError)


def test_importing_loads_no_library_for_files():
    script = "import sys; from clspool import read; print({'PIL', 'tifffile', 'zarr', 'h5py'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
