import contextlib
import tracemalloc

import msgpack
import msgpack_numpy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import clspool
from clspool import FormatError, Result

DTYPES = st.sampled_from(["?", "i1", "u1", "<i2", ">u2", "<u4", "<i8", "<f2", ">f4", "<f8", "<c8"])
ARRAYS = arrays(DTYPES, array_shapes(min_dims=0, min_side=0, max_dims=4, max_side=4))
IDS = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(0, 9), inner),
    max_leaves=5,
)
RESULT = Result({"a": [1]}, (np.arange(6, dtype="<i2").reshape(2, 3), np.float32([1.5])), None, "cpu:0").pack()
TENSOR = clspool.pack(np.arange(5))


def tensor_frame(**changes):
    fields = {"nd": True, "type": "<i2", "kind": b"", "shape": [2], "data": b"\1\0\2\0", **changes}
    return msgpack.packb({key.encode(): value for key, value in fields.items()})


@given(ARRAYS)
def test_tensors_round_trip_and_msgpack_numpy_agrees(array):
    for layout in (array, array.T):
        frame = clspool.pack(layout)
        theirs = msgpack.packb(layout, default=msgpack_numpy.encode)
        for read in (clspool.unpack(frame), clspool.unpack(theirs), msgpack_numpy.unpackb(frame)):
            np.testing.assert_array_equal(read, layout, strict=True)


@pytest.mark.slow
@given(IDS, st.lists(ARRAYS, max_size=3))
def test_results_round_trip_with_aligned_data(job_id, outputs):
    frame = Result(job_id, tuple(outputs), None, "gpu:0").pack()
    result = Result.unpack(frame, copy=False)
    assert (result.id, result.error, result.device) == (job_id, None, "gpu:0")
    start = np.frombuffer(frame, np.uint8).ctypes.data
    for read, written in zip(result.outputs, outputs, strict=True):
        np.testing.assert_array_equal(read, written, strict=True)
        assert not read.size or (read.ctypes.data - start) % 64 == 0


def test_msgpack_numpy_reads_a_result():
    fields = msgpack.unpackb(RESULT, object_hook=msgpack_numpy.decode)
    outputs = [output.tolist() for output in fields.pop("outputs")]
    assert fields == {"version": 1, "id": {"a": [1]}, "device": "cpu:0", "error": None}
    assert outputs == [[[0, 1, 2], [3, 4, 5]], [1.5]]


def test_version_1_stays_readable():
    frame = bytes.fromhex(
        "85 a776657273696f6e 01 a26964 07 a6646576696365 a56370753a30 a56572726f72 c0 a76f757470757473 91"
        "85 c4026e64 c3 c40474797065 a33c6932 c4046b696e64 c400 c4057368617065 9102 c40464617461 c404 01000200"
    )
    result = Result.unpack(frame)
    assert (result.id, result.device, result.unwrap().tolist()) == (7, "cpu:0", [1, 2])


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [(clspool.JobTimeoutError("late"), clspool.JobTimeoutError, "late"), (KeyError(1), clspool.Error, "KeyError: 1")],
)
def test_errors_survive(error, kind, message):
    with pytest.raises(kind, match=message):
        Result.unpack(Result(0, error=error).pack()).unwrap()


def test_unpacked_arrays_are_writable_copies_unless_asked_otherwise():
    frame = bytearray(TENSOR)
    copy, view = clspool.unpack(frame), clspool.unpack(frame, copy=False)
    copy += 1
    view += 2
    assert (copy.tolist(), clspool.unpack(frame).tolist()) == ([1, 2, 3, 4, 5], [2, 3, 4, 5, 6])


def test_a_frame_cannot_be_freed_under_a_view_of_it():
    frame = bytearray(clspool.pack(np.arange(5)))
    view = clspool.unpack(frame, copy=False)
    with pytest.raises(BufferError):
        frame.clear()
    assert view.tolist() == [0, 1, 2, 3, 4]


def test_a_101_mib_tensor_is_packed_with_one_copy():
    array = np.arange(101 << 17)
    tracemalloc.start()
    frame = Result(0, (array,)).pack()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * array.nbytes
    assert np.array_equal(Result.unpack(frame).unwrap(), array)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.broadcast_to(np.uint8(0), 2**32), "4 GiB"), (np.array([None]), "dtype object"), ([1], "a list")],
)
def test_what_cannot_be_packed_is_refused_by_name(value, message):
    with pytest.raises(FormatError, match=message):
        clspool.pack(value)


@pytest.mark.parametrize(("frame", "read"), [(RESULT, Result.unpack), (TENSOR, clspool.unpack)])
def test_a_frame_cut_at_any_byte(frame, read):
    for size in range(len(frame)):
        with pytest.raises(FormatError, match="cut short"):
            read(frame[:size])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (tensor_frame(type="|O"), "boolean or numeric"),
        (tensor_frame(kind=b"O"), "boolean or numeric"),
        (tensor_frame(type="<i3"), "boolean or numeric"),
        (tensor_frame(shape=[2**60, 2**60]), "has 4 bytes"),
        (tensor_frame(shape=[0, 2**63], data=b""), "not valid"),
        (tensor_frame(shape=[-1]), "list of sizes"),
        (tensor_frame(data="text"), "not a msgpack bin"),
        (tensor_frame(nd=False), "not a tensor"),
        (TENSOR + b"\0", "1 stray bytes"),
        (RESULT, "Result.unpack reads it"),
        (b"\x81\x01\xdd\xff\xff\xff\xff", "cut short"),
        (b"\x81\x01" + b"\x91" * 5000, "not valid"),
        ("text", "not str"),
    ],
    ids=range(13),
)
def test_false_tensors(frame, message):
    with pytest.raises(FormatError, match=message):
        clspool.unpack(frame)


def test_false_results():
    with pytest.raises(FormatError, match="version 2"):
        Result.unpack(RESULT.replace(b"version\x01", b"version\x02"))
    with pytest.raises(FormatError, match="single tensor"):
        Result.unpack(TENSOR)


@pytest.mark.slow
@settings(max_examples=1500)
@given(
    st.lists(st.tuples(st.integers(0, len(RESULT)), st.integers(0, 2), st.binary(max_size=3)), min_size=1, max_size=3)
)
def test_damaged_bytes_give_only_format_errors(damages):
    for frame, read in ((bytearray(RESULT), Result.unpack), (bytearray(TENSOR), clspool.unpack)):
        for position, length, replacement in damages:
            frame[position : position + length] = replacement
        with contextlib.suppress(FormatError):
            assert isinstance(read(frame), Result | np.ndarray)


def test_names_are_a_key_only_where_there_are_any():
    frame = Result(0, (np.arange(2), np.arange(3)), names=("b", "ä")).pack()
    assert (msgpack.unpackb(frame)["names"], msgpack.unpackb(frame)["version"]) == (["b", "ä"], 1)
    assert list(Result.unpack(frame).unwrap()) == ["b", "ä"]
    assert "names" not in msgpack.unpackb(RESULT)
    assert Result.unpack(msgpack.packb(msgpack.unpackb(RESULT) | {"names": None})).names is None


@pytest.mark.parametrize("names", [["a"], ["a", "a"], ["a", "b", "c"], ["a", 1], ["a", b"b"], ["a", []], "ab", 2])
def test_each_output_needs_a_name_of_its_own(names):
    with pytest.raises(FormatError, match="names"):
        Result.unpack(msgpack.packb(msgpack.unpackb(RESULT) | {"names": names}))
    with pytest.raises(FormatError, match="names"):
        Result(0, (np.arange(2), np.arange(3)), names=names).pack()
