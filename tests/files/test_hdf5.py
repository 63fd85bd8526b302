import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clspool
from clspool import files
from tests.commands.support import noise
from tests.files.support import check, check_labelled, read, refusal

h5py = pytest.importorskip("h5py")

VOLUME = noise(5, 12, 9, dtype=np.uint16)


def save(path, array=VOLUME, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/raw", data=array, **options)


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (VOLUME, {}),
        (VOLUME, {"chunks": (2, 5, 4), "compression": "gzip"}),
        (VOLUME.astype(">f4"), {}),
        (VOLUME > 30000, {}),
        (VOLUME.astype(np.complex64), {}),
        (np.array(2.5), {}),
        (VOLUME[:, :0], {}),
    ],
    ids=["plain", "chunked", "big-endian", "bool", "complex", "0-d", "empty"],
)
def test_the_only_dataset(path, array, options):
    save(path, array, **options)
    assert files.is_data(str(path))
    check(path, array)
    assert_array_equal(np.asarray(read(path, lazy_above=0)[0].array), array)
    save(path)  # which fails if the file is still open


def test_one_of_several(tmp_path):
    path = tmp_path / "12:30.h5"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["mask"], file["scan/raw"] = VOLUME > 9, VOLUME
        file["alias"], file["scan/near"], file["loop"] = map(h5py.SoftLink, ["/scan", "raw", "loop"])
    assert f"2 datasets: /mask, /scan/raw; name one, as in {path}:/mask" in refusal(path)
    for name in ("/scan/raw", "scan/raw", "/scan", "/alias/near"):
        assert files.split_dataset(f"{path}:{name}") == (str(path), name)
        check(f"{path}:{name}", VOLUME)
    for name in ("/absent", "/loop", "/mask/below"):
        assert f"no dataset {name}; it holds /mask, /scan/raw" in refusal(f"{path}:{name}")
    assert_array_equal(clspool.read(path, series=1), VOLUME)
    np.save(tmp_path / "a.npy", VOLUME)
    assert "only HDF5 has datasets" in refusal(tmp_path / "a.npy:/raw")


@pytest.mark.parametrize(
    ("value", "cause"),
    [("text", "strings"), (np.bytes_("text"), "strings"), (np.zeros(2, "i4,f4"), "records"), (None, "no shape")],
)
def test_what_is_not_numbers_is_refused(path, value, cause):
    save(path, h5py.Empty("f4") if value is None else value)
    assert cause in refusal(path)


def test_no_other_file_is_read(tmp_path, path):
    other = str(tmp_path / "other.h5")
    save(other)
    layout = h5py.VirtualLayout(VOLUME.shape, VOLUME.dtype)
    layout[...] = h5py.VirtualSource(other, "scan/raw", VOLUME.shape)
    with h5py.File(path, "w") as file:
        file["link"], file["soft"] = h5py.ExternalLink(other, "/scan"), h5py.SoftLink("/link/raw")
    assert "holds no dataset" in refusal(path)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("outside", (4,), "u1", external=[(other, 0, 4)])
    for name in ("link", "link/raw", "soft"):
        assert f"in another file, {other}" in refusal(f"{path}:/{name}")
    for name in ("virtual", "outside"):
        assert "other files" in refusal(f"{path}:/{name}")


def test_stated_axes(path):
    save(path)
    check_labelled(path, VOLUME, None)
    with h5py.File(path, "a") as file:
        for axis, name in [(1, "lat"), (2, "lon")]:
            file[name] = np.arange(VOLUME.shape[axis])
            file[name].make_scale()
            file["scan/raw"].dims[axis].attach_scale(file[name])
    check_labelled(path, VOLUME, "QYX")
    for labels, axes in [(["z", "y", "x"], "ZYX"), (np.bytes_(["t", "y", "x"]), "TYX"), (5, None)]:
        with h5py.File(path, "a") as file:
            file["scan/raw"].attrs["DIMENSION_LABELS"] = labels
        check_labelled(path, VOLUME, axes)


def test_damage_is_a_format_error(path):
    save(path, chunks=(1, 12, 9), compression="gzip")
    assert "--decode-limit" in refusal(path, limit=500)
    with h5py.File(path, "a") as file:
        file["scan/raw"].id.write_direct_chunk((3, 0, 0), b"damaged")
    assert "its data cannot be read" in refusal(path)
    path.write_bytes(path.read_bytes()[:-100])
    assert "cannot decode it as HDF5" in refusal(path)


def test_a_missing_library_names_the_extra(path, monkeypatch):
    save(path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "clspool[volumes]" in refusal(path)
