"""NumPy pipelines from the command line, and the files of their named outputs."""

import json
import os

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from clspool import kernels as k
from clspool.commands.folder_run import processing
from clspool.commands.folder_run.axes import label_outputs
from clspool.commands.folder_run.formats import Format, fold, name_of_output
from clspool.files.contents import LabelledArray, Metadata
from tests.commands.support import call, contents, counts, load, outputs, picture, run

OPERATORS = """
import numpy as np
from clspool import kernels as k

def threshold(level: int = 100, names=("mask", "peak")):
    return k.pipeline(lambda image: dict(zip(names, (image > level, image.max()))))

@k.pipeline
def look_up(image):
    return np.asarray(np.arange(200), like=image)[image]
"""


@pytest.fixture
def command(source, out, tmp_path):
    (tmp_path / "ops.py").write_text(OPERATORS)
    return [f"{tmp_path}/ops.py:threshold", source, "-o", out]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_named_output_has_its_name_in_place_of_the_index(command, source, out, monkeypatch, is_streamed):
    if is_streamed:
        monkeypatch.setattr(processing, "_SMALL_BYTES", 0)
        monkeypatch.setattr(processing, "_STREAMED_BYTES", 0)
    pixels = picture(source / "a.png")
    for file_format in {*Format} - {Format.ZARR}:
        assert counts(run(*command, "--set", "level=7", "--format", file_format)) == {"done": 1}
        assert counts(run(*command, "--set", "level=7", "--format", file_format)) == {"up_to_date": 1}
    named = [f"a.png.{name}.{suffix}" for name in ("mask", "peak") for suffix in ("npy", "png", "tiff")]
    assert outputs(out) == sorted([*named, "a.png.msgpack"])
    assert_array_equal(np.load(out / "a.png.mask.npy"), pixels > 7, strict=True)
    assert np.load(out / "a.png.peak.npy") == tifffile.imread(out / "a.png.peak.tiff") == pixels.max()
    assert np.asarray(Image.open(out / "a.png.peak.png")).any()  # it shows the figures
    assert list(load(out / "a.png.msgpack")) == ["mask", "peak"]
    assert f"peak: uint8 (), from {pixels.max()}" in call("show", out / "a.png.msgpack").stdout
    assert json.loads(call("show", out / "a.png.msgpack", "--json").stdout)["tensors"][0]["name"] == "mask"


def test_outputs_under_old_names_are_removed_and_missing_ones_redone(command, source, out, tmp_path, monkeypatch):
    picture(source / "a.png")
    command += ["--format", "npy"]
    run(*command)
    first = contents(out)
    (out / "a.png.peak.npy").unlink()
    assert counts(run(*command)) == {"done": 1}

    replace = os.replace

    def stop_at_the_second(draft, destination):
        if destination.endswith("~1.npy"):
            raise KeyboardInterrupt
        replace(draft, destination)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", stop_at_the_second)
        run(*command, "--set", "names='../up', '/'", status=130)
    assert outputs(out) == ["a.png.___up~0.npy"]
    run(*command)
    assert contents(out) == first


def test_a_journal_cannot_lead_out_of_the_folder(command, source, out, tmp_path):
    picture(source / "a.png")
    run(*command, "--format", "npy")
    journal = out / ".clspool/journal.jsonl"
    journal.write_text(journal.read_text().replace('"peak"', '"x/../../kept"'))
    (out / "a.png.x").mkdir()
    (tmp_path / "kept.npy").touch()
    assert counts(run(*command, "--format", "npy")) == {"done": 1}
    assert (tmp_path / "kept.npy").exists()


@pytest.mark.parametrize("name", ["a.png", "sub/" + "n" * 245])
def test_any_names_give_distinct_files_of_that_input(name):
    names = [
        "mean",
        "Mean",
        "a.b",
        "a_b",
        "a_b~2",
        "",
        "..",
        "a/b",
        "\0\x1b\udc80",
        "é",
        "e\u0301",
        "я" * 300,
        "я" * 301,
    ]
    keys = Format.TIFF.keys_of(name, names)
    files = [Format.TIFF.file_name(name, key) for key in keys]
    assert keys[0] == "mean"
    assert len(set(map(fold, files))) == len(names)
    for file in files:
        assert name_of_output(file) == name
        assert file.isprintable()
        assert len(os.fsencode(file.rpartition("/")[2])) <= 255


@pytest.mark.slow
def test_an_index_out_of_range_fails_only_its_file(command, source, out, tmp_path):
    for name, value in [("a", 199), ("b", 200), ("c", 0)]:
        np.save(source / name, np.full((4, value + 2), value, np.uint8))
    summary = run(f"{tmp_path}/ops.py:look_up", *command[1:], "--isolate", status=1)
    assert "ops.py, line 10" in summary["failures"][0]["error"]
    assert outputs(out) == ["a.npy.msgpack", "c.npy.msgpack"]


@pytest.mark.parametrize(
    ("function", "is_kept"),
    [
        (lambda x: x * 2 - x.mean(), True),
        (lambda x: x - x.max(axis=1, keepdims=True), True),
        (lambda x: np.asarray(np.arange(256), like=x)[x], True),
        (lambda x: k.Gaussian3x3()(x) // 2, True),
        (lambda x: x.T, False),
        (lambda x: k.Gaussian3x3()(x[::-1]), False),
        (lambda x: x[::2, ::2], False),
    ],
)
def test_an_image_that_is_rearranged_loses_its_resolution_and_place(function, is_kept):
    op, info = k.pipeline(function), k.TensorInfo((8, 8), "uint8")
    source = LabelledArray(np.zeros(info.shape, info.dtype), "YX", Metadata({"resolution": (1, 2)}))
    (output,) = label_outputs(op, source, [info], [np.zeros(each.shape, each.dtype) for each in op.validate(info)])
    assert bool(output.metadata.plane) == is_kept
