"""The frames and messages, with no socket: whatever the bytes, a message or a `FormatError`."""

import contextlib
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import clspool
from clspool.engine.jobs import Options
from clspool.engine.server import protocol
from clspool.engine.server.addresses import Address
from clspool.engine.server.frame_memory import LargeFrame
from clspool.engine.server.frames import FrameReader, FrameWriter
from clspool.engine.server.protocol import HEADER_BYTES, Limits
from clspool.workers.memory.pool import HostPool
from tests.engine.server.support import framed

SIZES = st.integers(0, 40) | st.integers(HEADER_BYTES - 5, HEADER_BYTES + 5) | st.integers(0, 400_000)
STEPS = st.lists(st.integers(1, 9) | st.integers(1, 100_000), min_size=1).map(lambda steps: [*steps, 3000])
DTYPES = st.sampled_from(["?", "u1", "<i2", ">i2", "<f2", "<f4", ">f8", "<u8", "<c8"])
TENSORS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=4)) | st.just(np.arange(9000.0))
NUMBERS = st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False)
KEYS = st.sampled_from(["id", "op", "inputs", "cancel", "timeout", "time_limit", b"nd", b"type", b"shape", b"data", 1])
VALUES = st.recursive(
    st.none() | NUMBERS | st.sampled_from(["<f4", "|O", "|u1", "x"]) | st.binary(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
)


def encoded(*inputs, options=Options()):  # noqa: B008
    return b"".join(protocol.job(7, "op", inputs, options, Limits()))


def frames_of(data, steps, check=lambda size: None):
    reader, frames, data, turn = FrameReader(check), [], memoryview(data), 0
    while data:
        space = reader.space()
        count, turn = min(len(space), len(data), steps[turn % len(steps)]), turn + 1
        assert count
        space[:count], data = data[:count], data[count:]
        reader.advance(count)
        frames += iter(reader.next_frame, None)
    return frames, reader


def test_a_large_frames_memory_is_reused_only_once_its_last_view_is_gone(monkeypatch):
    pool = HostPool(4 << 20, shared=False, on_drop=lambda key: None)
    monkeypatch.setattr("clspool.engine.server.frame_memory._pool", lambda: pool)

    def received(value):
        (frame,), _ = frames_of(framed(encoded(np.full(100_000, value, np.int32))), [70_000])
        return protocol.read_message(frame).inputs[0][1:]

    address = received(0).ctypes.data
    stalled = [frames_of(framed(bytes(2 << 20))[:99], [99]) for _ in range(4)]
    kept = [received(value) for value in range(20)]  # more than the pool lends
    assert not any(reader.is_between_frames for _, reader in stalled)
    assert kept[0].ctypes.data == address
    assert [set(array) for array in kept] == [{value} for value in range(20)]


def test_frames_that_arrive_together_keep_to_the_pools_budget(monkeypatch):
    pool = HostPool(2 << 20, shared=False, on_drop=lambda key: None)
    monkeypatch.setattr("clspool.engine.server.frame_memory._pool", lambda: pool)
    begun = [LargeFrame(1 << 20, memoryview(bytes([value]) * (1 << 20))) for value in range(9)]
    frames = [each.finish() for each in begun]
    assert [frame[-1] for frame in frames] == list(range(9))
    assert sum(pool.locate(frame.obj) is not None for frame in frames) == 2


@settings(max_examples=100)
@given(st.lists(SIZES, max_size=8), STEPS, STEPS)
def test_frames_survive_any_division_of_their_bytes(sizes, writes, reads):
    sent = [np.random.default_rng(size).bytes(size) for size in sizes]
    writer, data = FrameWriter(), bytearray()
    for frame in sent:
        writer.add([frame[:3], b"", memoryview(frame)[3:]])
    while writer.backlog:
        part = b"".join(writer.next_parts())[: writes[len(data) % len(writes)] + 500]
        data += part
        writer.advance(len(part))
    frames, reader = frames_of(data, reads)
    assert list(map(bytes, frames)) == sent
    assert reader.is_between_frames


def test_a_length_is_refused_before_any_memory_is_taken():
    def check(size):
        raise clspool.ServerError(size)

    tracemalloc.start()
    try:
        with pytest.raises(clspool.ServerError, match="4294967295"):
            frames_of(b"\xff" * 8, [8], check)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@settings(max_examples=100)
@given(st.lists(TENSORS | NUMBERS, max_size=4), st.booleans())
def test_a_job_arrives_as_it_was_sent(inputs, from_start):
    inputs = [each.T if isinstance(each, np.ndarray) else each for each in inputs]
    options = Options(-2.5, 3, from_start=from_start)
    (frame,), _ = frames_of(framed(encoded(*inputs, options=options)), [5000])
    message = protocol.read_message(frame)
    assert (message.id, message.name, message.options) == (7, "op", options)
    for given_input, sent in zip(message.inputs, inputs, strict=True):
        assert type(given_input) is type(sent)
        np.testing.assert_array_equal(given_input, sent, strict=True)
        assert not isinstance(sent, np.ndarray) or (given_input.flags.aligned and given_input.flags.writeable)


def assert_sound_or_refused(frame):
    with contextlib.suppress(clspool.FormatError, clspool.ServerError):
        assert isinstance(protocol.read_hello(frame), str | None)
    with contextlib.suppress(clspool.FormatError):
        message = protocol.read_message(frame)
        assert type(message.id) is int
        for each in getattr(message, "inputs", ()):
            assert type(each) in (bool, int, float) or (each.dtype.kind in "biufc" and each.nbytes <= len(frame))


@settings(max_examples=300)
@given(st.sampled_from([3, 9000]), st.lists(st.tuples(st.integers(0, 140), st.binary(max_size=3), st.integers(0, 3))))
def test_a_damaged_job_is_sound_or_refused(length, edits):
    frame = bytearray(encoded(np.zeros(length, np.float32), 1.5))
    for position, new, removed in edits[:3]:
        frame[position : position + removed] = new
    assert_sound_or_refused(bytes(frame))


@settings(max_examples=300)
@given(
    st.binary(max_size=40) | (VALUES | st.builds(lambda x: {"id": 1, "op": "", "inputs": x}, VALUES)).map(msgpack.packb)
)
def test_any_frame_is_sound_or_refused(frame):
    assert_sound_or_refused(frame)


@pytest.mark.parametrize(
    "fields",
    [{"more": [[]] * 10**6}, {"inputs": [0] * 10**6}, dict.fromkeys(map(str, range(10**5))), {"op": "x" * 10**6}],
    ids=["nested", "inputs", "keys", "name"],
)
def test_a_frame_of_many_small_values_is_refused_early(fields):
    frame = msgpack.packb({"id": 1, "op": "op", "inputs": []} | fields)
    tracemalloc.start()
    try:
        with pytest.raises(clspool.FormatError, match="16,384 bytes beside its tensors' data"):
            protocol.read_message(frame)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("text", ["unix:/a b/c.sock", "unix:c.sock", "tcp://localhost:0", "tcp://[::1]:7000"])
def test_addresses_are_read_and_written_alike(text):
    assert Address.parse(text).url() == text


@pytest.mark.parametrize(
    "text", ["", "unix:", "/a.sock", "a:1", "tcp://a", "tcp://a:99999", "tcp://a:1/b", "unix:\0", 5]
)
def test_a_wrong_address_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="must be like unix:"):
        Address.parse(text)
