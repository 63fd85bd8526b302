"""Zarr and HDF5 as a run's inputs, and Zarr as its outputs."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from clspool.commands.folder_run import processing
from tests.commands.support import call, contents, counts, load, noise, picture, run

zarr, h5py = pytest.importorskip("zarr"), pytest.importorskip("h5py")

VOLUME = noise(20, 50, 70)
WIDEN = "maximum_filter", "--set", "size=3"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(path, array=VOLUME):
    stored = zarr.create_array(path, shape=array.shape, dtype=array.dtype, chunks=(8, 32, 32), dimension_names=[*"zyx"])
    stored[...] = array
    return stored


@pytest.mark.parametrize("in_pieces", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_from_zarr_to_zarr(source, out, monkeypatch, in_pieces):
    if in_pieces:
        monkeypatch.setattr(processing, "_SMALL_BYTES", 0)
        monkeypatch.setattr(processing, "_STREAMED_BYTES", 0)
    stored = store(source / "v.zarr")
    command = *WIDEN, source, "-o", out, "--format", "zarr", *["--memory-limit", "100K"] * in_pieces
    assert counts(run(*command)) == {"done": 1}
    result = zarr.open_array(out / "v.zarr.0.zarr", mode="r")
    assert_array_equal(result[...], ndimage.maximum_filter(VOLUME, 3), strict=True)
    assert result.metadata.dimension_names == ("z", "y", "x")
    assert counts(run(*command)) == {"up_to_date": 1}

    whole = contents(out)
    next(path for path in (out / "v.zarr.0.zarr/c").rglob("*") if path.is_file()).unlink()
    assert counts(run(*command)) == {"done": 1}
    assert contents(out) == whole

    stored[:8] = 0  # which deletes those chunks
    assert counts(run(*command)) == {"done": 1}
    assert not zarr.open_array(out / "v.zarr.0.zarr", mode="r")[:7].any()


@pytest.mark.usefixtures("one_engine")
def test_a_dataset_is_named_if_its_file_has_several(source, out):
    with h5py.File(source / "scan.h5", "w") as file:
        file["raw/a"], file["b"] = VOLUME, VOLUME[::-1]
    (failure,) = run(*WIDEN, source, "-o", out, status=1)["failures"]
    assert "2 datasets" in failure["error"]
    assert counts(run(*WIDEN, "in/scan.h5:/raw/a", "in/scan.h5:/b", "-o", out)) == {"done": 2}
    assert_array_equal(load(out / "scan.h5_raw_a.msgpack"), ndimage.maximum_filter(VOLUME, 3))
    assert_array_equal(load(out / "scan.h5_b.msgpack"), ndimage.maximum_filter(VOLUME[::-1], 3))


@pytest.mark.usefixtures("one_engine")
def test_named_outputs_are_folders_of_their_names(source, out):
    image = picture(source / "a.png")
    Path("ops.py").write_text(
        "import clspool\nop = clspool.kernels.pipeline(lambda x: {'mask': x > 7, 'one': x[0, 0]})"
    )
    run("ops.py:op", source, "-o", out, "--format", "zarr")
    assert_array_equal(zarr.open_array(out / "a.png.mask.zarr", mode="r")[...], image > 7, strict=True)
    assert zarr.open_array(out / "a.png.one.zarr", mode="r")[...] == image[0, 0]


@pytest.mark.usefixtures("one_engine")
@pytest.mark.parametrize("damaged", ["zarr.json", "c/1/1/1"])
def test_a_damaged_array_fails_as_one_input_and_leaves_no_output(source, out, damaged):
    store(source / "v.zarr")
    (source / "v.zarr" / damaged).write_bytes(b"{ damaged")
    (failure,) = run(*WIDEN, source, "-o", out, "--format", "zarr", status=1)["failures"]
    assert failure["file"] == str(source / "v.zarr")
    assert [path.name for path in out.iterdir()] == [".clspool"]


def test_outputs_never_go_inside_an_input_array(source):
    store(source / "v.zarr", np.ones((1, 1, 1), np.uint8))
    result = call("run", *WIDEN, source / "v.zarr", "-o", source / "v.zarr/out")
    assert result.exit_code == 2
    assert "within the Zarr input" in result.stderr
