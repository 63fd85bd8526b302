import pickle

import msgpack
import msgpack_numpy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import clspool
from clspool import files
from tests.commands.support import noise
from tests.files.support import GREY, RGB, check, converted, read_all, refusal


@pytest.mark.parametrize("small_bytes", [0, 1 << 20], ids=["large", "small"])
def test_arrays_in_any_order_and_container(path, monkeypatch, small_bytes):
    monkeypatch.setattr(files, "SMALL_BYTES", small_bytes)
    array = noise(4, 5, dtype=np.uint16)
    for stored in [array, np.asfortranarray(array), array.astype(">u2"), array[:0], np.array(7, np.uint16)]:
        with path.open("wb") as file:
            np.save(file, stored)
        check(path, stored)
    for frame in [
        clspool.pack(array),
        clspool.Result("id", (array,)).pack(),
        msgpack.packb(array, default=msgpack_numpy.encode),
    ]:
        path.write_bytes(frame)
        check(path, array)


def test_npz_members_come_in_the_order_saved(path):
    with path.open("wb") as file:
        np.savez_compressed(file, z=GREY, a=RGB)
    assert [array.shape for array in read_all(path)] == [GREY.shape, RGB.shape]
    assert_array_equal(read_all(path, grey=True)[1], converted(Image.fromarray(RGB), "L"))


def test_nothing_is_unpickled(path):
    for save in (np.save, np.savez):
        with path.open("wb") as file:
            save(file, np.array([{}], object))
        assert "pickled objects" in refusal(path)
    path.write_bytes(pickle.dumps(GREY))
    assert "none of PNG" in refusal(path)


def test_a_failed_result_is_no_input(path):
    path.write_bytes(clspool.Result(0, error=clspool.DeviceError("it melted")).pack())
    assert "it melted" in refusal(path)


def test_arrays_saved_one_after_the_other_are_not_taken_for_the_first(path):
    with path.open("wb") as file:
        np.save(file, GREY)
        np.save(file, GREY)
    assert "several arrays" in refusal(path)
