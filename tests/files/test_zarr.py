import json
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import clspool
from clspool import files
from clspool.files import viewing
from clspool.kernels.authoring.dtypes import C_TYPES
from tests.commands.support import noise
from tests.files.support import RGB, check, check_labelled, read, refusal

zarr = pytest.importorskip("zarr")

VOLUME = noise(5, 12, 9, dtype=np.uint16)
OME_AXES = [{"name": "c", "type": "channel"}, {"name": "y"}, {"name": "x"}]


def save(path, array=VOLUME, **options):
    zarr.create_array(path, shape=array.shape, dtype=array.dtype, **options)[...] = array


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (VOLUME, {"chunks": (2, 5, 4)}),
        (VOLUME, {"chunks": (1, 3, 3), "shards": (2, 6, 6)}),
        (VOLUME, {"chunks": (2, 5, 4), "zarr_format": 2, "order": "F"}),
        (VOLUME.astype(">f4"), {"zarr_format": 2}),
        (VOLUME > 30000, {}),
        (np.array(2.5), {}),
        (np.array(7), {"zarr_format": 2}),
        (VOLUME[:, :0], {"chunks": (1, 1, 1)}),
    ],
    ids=["plain", "sharded", "Fortran", "big-endian", "bool", "0-d", "0-d format 2", "empty"],
)
def test_any_array_of_numbers(path, array, options):
    save(path, array, **options)
    assert files.is_data(str(path))
    assert not files.is_data(str(path.parent))
    check(path, array)
    assert_array_equal(np.asarray(read(path, lazy_above=0)[0].array), array)


@pytest.mark.parametrize(
    ("dtype", "cause"), [("U3", "strings"), (str, "strings"), ([("a", "i4")], "records"), ("M8[s]", "datetime64")]
)
def test_what_is_not_numbers_is_refused(path, dtype, cause):
    zarr.create_array(path, shape=(3,), dtype=dtype, zarr_format=2)
    assert cause in refusal(path)


@pytest.mark.parametrize("change", [{"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}], ids=str)
def test_pickled_chunks_are_never_loaded(path, change):
    save(path, zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text())
    (path / ".zarray").write_text(json.dumps(metadata | change))
    assert "pickle" in refusal(path)
    assert "cannot be read" not in refusal(path)


@pytest.mark.parametrize("compressors", ["auto", None])
def test_damage_is_a_format_error(path, compressors):
    save(path, chunks=(1, 12, 9), compressors=compressors)
    chunk = path / "c/3/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-10])
    assert "its data cannot be read" in refusal(path)
    (path / "zarr.json").write_text("{")
    assert "cannot decode it as Zarr" in refusal(path)


def test_the_limit_holds_for_what_is_decoded_at_once(path):
    array = zarr.create_array(path, shape=(1 << 20, 1 << 20), dtype="u1", chunks=(100, 100), fill_value=3)
    assert "--decode-limit" in refusal(path)
    lazy = clspool.read(path)
    assert (lazy.shape, lazy.dtype, lazy[5, -2:].tolist()) == (array.shape, array.dtype, [3, 3])
    with pytest.raises(clspool.FormatError, match="would decode to"):
        clspool.read(path, decode_limit=1000)


@pytest.mark.parametrize(
    ("options", "axes"),
    [
        ({"dimension_names": ["z", "y", "x"]}, "ZYX"),
        ({"dimension_names": ["angle", None, "X"]}, "QQX"),
        ({"dimension_names": ["a", "b", "d"]}, None),
        ({"zarr_format": 2, "attributes": {"_ARRAY_DIMENSIONS": ["time", "lat", "lon"]}}, "TYX"),
        ({"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"], "multiscales": 3}}, None),
    ],
)
def test_stated_axes(path, options, axes):
    save(path, **options)
    check_labelled(path, VOLUME, axes)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_groups(path, zarr_format):
    group = zarr.create_group(path, zarr_format=zarr_format)
    assert "holds no array" in refusal(path)
    group.create_array("scan/raw", data=VOLUME)
    check(path, VOLUME)
    group.create_array("half", data=VOLUME[:, ::2, ::2])
    assert f"2 arrays: half, scan/raw; name one, as in {path}/half" in refusal(path)
    check(path / "scan/raw", VOLUME)
    assert_array_equal(clspool.read(path, series=1), VOLUME)

    pyramid = {"multiscales": [{"axes": OME_AXES, "datasets": [{"path": "scan/raw"}, {"path": "half"}]}]}
    group.attrs.update(pyramid if zarr_format == 2 else {"ome": pyramid})
    check_labelled(path, VOLUME, "CYX")
    check_labelled(path / "half", VOLUME[:, ::2, ::2], "CYX")


@pytest.mark.parametrize("names", [None, ["rgb", "y", "x"]])
def test_grey_stays_lazy(path, names):
    save(path, np.moveaxis(RGB, -1, 0) if names else RGB, dimension_names=names)
    expected = np.asarray(Image.fromarray(RGB).convert("L"))
    (grey,) = read(path, grey=True, lazy_above=0)
    assert isinstance(grey.array, files.StoredArray)
    assert (grey.array.shape, grey.axes) == (expected.shape, "YX")
    for index in (..., 3, np.s_[2:9, ::4], np.s_[..., 5], np.s_[4, 5]):
        assert_array_equal(grey.array[index], expected[index])


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (4, 7)])
def test_what_is_written_comes_back(tmp_path, shape):
    for dtype in C_TYPES:
        array = np.asarray(-np.zeros(shape) if dtype.kind == "f" else noise(*shape)).astype(dtype)
        files.write_zarr(str(tmp_path / dtype.name), files.LabelledArray(array))
        again = np.asarray(zarr.open(tmp_path / dtype.name, mode="r")[...])
        assert (again.shape, again.dtype, again.tobytes()) == (shape, dtype, array.tobytes())
    with pytest.raises(FileExistsError):
        files.write_zarr(str(tmp_path / "bool"), files.LabelledArray(array))


@pytest.mark.parametrize(
    ("shape", "axes", "given", "chunks"),
    [
        ((1000, 2000, 3000), None, None, (64, 128, 128)),
        ((9, 2, 5000, 5000), "TCYX", None, (1, 1, 1024, 1024)),
        ((5000, 5000, 3), "YXS", None, (512, 512, 3)),
        ((1000, 2000, 3000), None, (1, 2000, 4096), (1, 2000, 3000)),
        ((1000, 2000, 3000), None, (4, 4, 4), (64, 128, 128)),
    ],
)
def test_an_outputs_chunks(path, shape, axes, given, chunks):
    like = files.LabelledArray(np.broadcast_to(np.uint16(0), shape), axes)
    files.create_zarr(str(path), like._replace(metadata=like.metadata._replace(chunks=given)))
    assert zarr.open(path, mode="r").chunks == chunks
    assert read(path, lazy_above=0)[0].axes == axes


def test_an_output_keeps_its_inputs_axis_names(tmp_path):
    save(tmp_path / "in", dimension_names=["angle", "lat", None])
    files.write_zarr(str(tmp_path / "out"), read(tmp_path / "in", axes="YX")[0])
    assert zarr.open(tmp_path / "out", mode="r").metadata.dimension_names == ("angle", "lat", "x")


def test_a_stored_array_is_shown_without_reading_it_whole(path, monkeypatch):
    monkeypatch.setattr("clspool.engine.stored._PART_BYTES", 100)
    save(path, chunks=(2, 5, 4))
    (labelled,) = read(path, lazy_above=0)
    assert viewing.finite_range(labelled.array) == (VOLUME.min(), VOLUME.max())
    assert viewing.text_of(labelled.array) == viewing.text_of(VOLUME)
    assert_array_equal(viewing.side_by_side([labelled]), viewing.picture_of(files.LabelledArray(VOLUME[2])))


def test_a_missing_library_names_the_extra(path, monkeypatch):
    save(path)
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert "clspool[volumes]" in refusal(path)
    with pytest.raises(clspool.FormatError, match="volumes"):
        files.check_zarr()
