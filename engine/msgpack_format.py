"""The msgpack format of tensors and results. docs/format.md describes it.

msgpack's own packer copies a tensor's data twice and its unpacker once, so here it handles only the
small values around the data.
"""

import contextlib
import functools
import io
import math
import mmap
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import msgpack
import numpy as np

from clspool import errors
from clspool.errors import FormatError
from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType, native

BytesLike: TypeAlias = bytes | bytearray | memoryview | mmap.mmap
Parts: TypeAlias = list[bytes | memoryview]  # a frame's bytes, in order
_ResultFields: TypeAlias = tuple[Any, tuple[Array, ...], Exception | None, str | None, tuple[str, ...] | None]
T = TypeVar("T")

VERSION = 1
MAX_TENSOR_BYTES = 2**32 - 1  # the longest msgpack bin
ALIGNMENT = 64

_DTYPES = {order + each.str[1:]: np.dtype(order + each.str[1:]) for each in C_TYPES for order in "<>|="}
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # which UTF-8 cannot hold
_BIN_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_MAX_DIMENSIONS = 64
_SMALL_BYTES = 16 << 10  # up to this, copying data costs less than going around it
_NUMBERS = (bool, int, float)
_MAP_STARTS = {bytes([first]) for first in (*range(0x80, 0x90), 0xDE, 0xDF)}
_DATA_KEY = msgpack.packb(b"data")
_ERRORS: dict[str, type[errors.Error]] = {
    kind.__name__: kind
    for kind in (
        errors.InvalidJobError,
        errors.BuildError,
        errors.DeviceError,
        errors.JobTimeoutError,
        errors.FormatError,
        errors.ServerError,
        errors.Error,
    )
}
_MSGPACK_ERRORS = (msgpack.UnpackException, ValueError, TypeError, OverflowError, RecursionError)


def pack(array: Array) -> bytes:
    """`array` as msgpack bytes, in the form that msgpack-numpy reads."""
    return _assemble(b"", [array])


def unpack(data: BytesLike, *, copy: bool = True) -> Array:
    """The array that `pack` wrote as `data`, or a `FormatError`. Without `copy`, it is a view of `data`."""
    return _read(data, lambda reader: reader.tensor(copy))


def pack_result(
    job_id: object, outputs: Sequence[Array], error: Exception | None, device: str | None, names: Sequence[str] | None
) -> bytes:
    fields = result_fields(copy_id(job_id), len(outputs), error, device, names)
    return _assemble(_head(fields, "outputs", len(outputs)), outputs)


def result_fields(
    job_id: object, outputs: int, error: Exception | None, device: str | None, names: Sequence[str] | None
) -> dict[str, object]:
    """All but the outputs."""
    fields: dict[str, object] = {
        "version": VERSION,
        "device": device,
        "error": None if error is None else _describe(error),
    }
    if names is not None:
        fields["names"] = _checked_names(names, outputs)
    fields["id"] = job_id
    return fields


def map_parts(fields: Mapping[str, object], key: str = "", values: Sequence[Any] = ()) -> Parts:
    """A map that ends with an array of tensors or numbers under `key`, if any. Contiguous data is not copied."""
    if not key:
        return [msgpack.packb(fields)]
    parts: Parts = [_head(fields, key, len(values))]
    size = len(parts[0])
    for value in values:
        if isinstance(value, np.ndarray):
            header = _tensor_header(value, size)
            parts += header, value.tobytes() if value.nbytes <= _SMALL_BYTES else value.ravel().view(np.uint8).data
            size += len(header)
        else:
            parts.append(msgpack.packb(value))
        size += len(parts[-1])
    return parts


def read_map(data: BytesLike, key: str, header_bytes: float = math.inf) -> dict[object, Any]:
    """What `map_parts` wrote, or a `FormatError`. A large frame's tensors are views of it.

    `header_bytes` bounds all but the tensors' data, since Python's objects take many times the bytes that encode them.
    """
    if len(data) <= min(header_bytes, _SMALL_BYTES):
        with contextlib.suppress(AttributeError, *_MSGPACK_ERRORS):  # the slow way names the fault
            fields: dict[object, Any] = msgpack.unpackb(data)
            if type(values := fields.get(key, [])) is list:
                values[:] = [each if type(each) in _NUMBERS else _tensor_of(each, copy=True) for each in values]
                return fields
    return _read(data, lambda reader: reader.map({key: reader.tensors_or_numbers}), header_bytes)


def copy_id(job_id: object) -> Any:
    """The id as a reader of its result will see it. Raises `FormatError` if none could."""
    if job_id is None:
        return None
    try:
        # Inside a list, since the result's map too counts towards msgpack's limit on depth.
        return _unpack_value(msgpack.packb([job_id], default=_python_number))[0]
    except _MSGPACK_ERRORS as error:
        raise FormatError(f"the id {reprlib.repr(job_id)} is not a msgpack value: {error}") from None


def unpack_result(data: BytesLike, *, copy: bool) -> _ResultFields:
    def read(reader: _Reader) -> dict[object, Any]:
        return reader.map({"version": lambda: _check_version(reader.value()), "outputs": lambda: reader.tensors(copy)})

    return result_of(_read(data, read))


def result_of(fields: Mapping[object, Any]) -> _ResultFields:
    if missing := [key for key in ("version", "id", "device", "error", "outputs") if key not in fields]:
        hint = "; it is a single tensor, which clspool.unpack reads" if b"nd" in fields else ""
        raise FormatError(f"the frame is not a result: it lacks {', '.join(missing)}{hint}")
    if not isinstance(fields["device"], str | None):
        raise FormatError(f"the result's device is {reprlib.repr(fields['device'])}; it must be text or nil")
    error = None if fields["error"] is None else _revive(fields["error"])
    names = None if fields.get("names") is None else _checked_names(fields["names"], len(fields["outputs"]))
    return fields["id"], tuple(fields["outputs"]), error, fields["device"], names


def _checked_names(names: object, outputs: int) -> tuple[str, ...]:
    if isinstance(names, tuple | list):
        valid = {name for name in names if isinstance(name, str) and not _SURROGATE.search(name)}
        if len(valid) == len(names) == outputs:
            return tuple(names)
    raise FormatError(
        f"the result's names are {reprlib.repr(names)}; each of its {outputs} outputs needs its own, as valid text"
    )


def _head(fields: Mapping[str, object], key: str, count: int) -> bytes:
    """The map up to the elements of its last value, an array."""
    packer = msgpack.Packer()
    return packer.pack({**fields, key: ()}).removesuffix(b"\x90") + packer.pack_array_header(count)


def _assemble(head: bytes, arrays: Sequence[Array]) -> bytes:
    """Each array is copied once, straight into the bytes, and without the GIL."""
    headers, size = [], len(head)
    for array in arrays:
        headers.append(_tensor_header(array, size))
        size += len(headers[-1]) + array.nbytes
    frame = io.BytesIO(bytes(size))
    with frame.getbuffer() as memory:
        memory[: len(head)], position = head, len(head)
        for header, array in zip(headers, arrays, strict=True):
            memory[position : position + len(header)] = header
            position += len(header)
            np.ndarray(array.shape, array.dtype, memory, position)[...] = array
            position += array.nbytes
    return frame.getvalue()


def _tensor_header(array: Array, position: int) -> bytes:
    is_masked = type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)  # np.ma is slow to import
    if is_masked or not isinstance(array, np.ndarray | np.generic):
        raise FormatError(f"cannot pack a {type(array).__name__}; it must be a plain NumPy array")
    if native(array.dtype) not in C_TYPES:
        raise FormatError(f"cannot pack dtype {array.dtype}; it must be boolean or numeric")
    if array.nbytes > MAX_TENSOR_BYTES:
        raise FormatError(
            f"cannot pack {array.dtype} {array.shape}: its {array.nbytes:,} bytes exceed msgpack's 4 GiB; "
            "split it, or save it as .npy"
        )
    return _header_at(position % ALIGNMENT, array.dtype, array.shape)


@functools.lru_cache(256)
def _header_at(position: int, dtype: DType, shape: tuple[int, ...]) -> bytes:
    # The map is packed with an empty pad and no data, and then those two are written out by hand.
    fields = {b"nd": True, b"type": dtype.str, b"kind": b"", b"shape": shape, b"pad": b"", b"data": b""}
    head = msgpack.packb(fields).removesuffix(b"\xc4\x00" + _DATA_KEY + b"\xc4\x00")
    data = _DATA_KEY + b"\xc6" + (math.prod(shape) * dtype.itemsize).to_bytes(4, "big")
    padding = -(position + len(head) + 2 + len(data)) % ALIGNMENT
    return head + bytes([0xC4, padding]) + bytes(padding) + data


def _python_number(value: object) -> object:
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    raise TypeError(f"msgpack has no {type(value).__name__}")


def _unpack_value(data: BytesLike) -> Any:
    return msgpack.unpackb(data, strict_map_key=False, object_pairs_hook=_as_dict)


def _as_dict(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_as_key(key): value for key, value in pairs}


def _as_key(value: object) -> object:
    """msgpack writes a tuple as an array, and the list that it reads for one cannot be a key."""
    return tuple(map(_as_key, value)) if isinstance(value, list) else value


def _describe(error: Exception) -> dict[str, str]:
    name = next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), type(error).__name__)
    return {"type": name, "message": str(error).encode(errors="backslashreplace").decode()}


def _revive(fields: object) -> Exception:
    match fields:
        case {"type": str(name), "message": str(message)}:
            return _ERRORS[name](message) if name in _ERRORS else errors.Error(f"{name}: {message}")
    raise FormatError(f"the result's error is {reprlib.repr(fields)}; it must be nil, or a map of type and message")


def _check_version(version: object) -> object:
    if type(version) is not int or version != VERSION:
        raise FormatError(
            f"the result has format version {reprlib.repr(version)}; this clspool reads version {VERSION}"
        )
    return version


def _refuse_result() -> None:
    raise FormatError("the frame is a result, not a single tensor; Result.unpack reads it")


def _tensor_of(fields: Mapping[object, Any], copy: bool) -> Array:
    if fields.get(b"nd") is not True or b"data" not in fields:
        raise FormatError("the map is not a tensor: it needs the binary keys nd (true), type, shape and data")
    name, shape, data = fields.get(b"type"), fields.get(b"shape", "missing"), fields[b"data"]
    if fields.get(b"kind") or not isinstance(name, str) or (dtype := _DTYPES.get(name)) is None:
        raise FormatError(f"the tensor's type is {reprlib.repr(name)}; {_fault_of_type(name)}")
    is_list = isinstance(shape, list) and len(shape) <= _MAX_DIMENSIONS
    if not is_list or not all(type(size) is int and size >= 0 for size in shape):
        raise FormatError(f"the tensor's shape is {reprlib.repr(shape)}; it must be a list of sizes")
    if math.prod(shape) * dtype.itemsize != len(data):
        raise FormatError(f"the tensor is {dtype} {reprlib.repr(shape)} but has {len(data):,} bytes of data")
    array = np.frombuffer(data, dtype).reshape(shape)
    return array.copy() if copy else array


def _fault_of_type(name: object) -> str:
    if isinstance(name, str) and name[1:] in ("f12", "f16", "c24", "c32"):
        return "its layout differs from machine to machine"
    return "it must be boolean or numeric, such as '<f4'"


class _Reader:
    """Walks a frame. Every length is checked against the bytes at hand before anything is allocated."""

    def __init__(self, memory: memoryview, header_bytes: float) -> None:
        self._memory = memory
        self._header_bytes = self._header_ends = header_bytes  # the latter moves on by each tensor's data
        self.position = 0
        self._restart()

    def value(self) -> Any:
        start = self.position
        self._step(msgpack.Unpacker.skip)
        return _unpack_value(self._memory[start : self.position])

    def map(self, special: dict[object, Callable[[], object]]) -> dict[object, Any]:
        fields = {}
        for _ in range(self._step(msgpack.Unpacker.read_map_header)):
            key = self.value()
            fields[key] = special.get(key, self.value)()
        return fields

    def tensors(self, copy: bool) -> tuple[Array, ...]:
        return tuple(self.tensor(copy) for _ in range(self._step(msgpack.Unpacker.read_array_header)))

    def tensor(self, copy: bool) -> Array:
        return _tensor_of(self.map({b"data": self._data, "outputs": _refuse_result}), copy)

    def tensors_or_numbers(self) -> list[Any]:
        return [self._tensor_or_number() for _ in range(self._step(msgpack.Unpacker.read_array_header))]

    def _tensor_or_number(self) -> Any:
        if self._memory[self.position : self.position + 1].tobytes() in _MAP_STARTS:
            return self.tensor(copy=False)
        if type(value := self.value()) not in _NUMBERS:
            raise FormatError(f"{reprlib.repr(value)} is neither a tensor nor a number")
        return value

    def _data(self) -> memoryview:
        width = _BIN_LENGTH_BYTES.get(self._take(1)[0])
        if width is None:
            raise FormatError("the tensor's data is not a msgpack bin")
        size = int.from_bytes(self._take(width), "big")
        self._header_ends += size
        return self._take(size)

    def _take(self, size: int) -> memoryview:
        if self.position + size > len(self._memory):
            raise msgpack.OutOfData
        self.position += size
        return self._memory[self.position - size : self.position]

    def _step(self, read: Callable[[msgpack.Unpacker], T]) -> T:
        """Apply the unpacker's method here, showing it only as many bytes as it turns out to need."""
        if self._origin + self._unpacker.tell() != self.position:
            self._restart()
        while True:
            try:
                value = read(self._unpacker)
            except msgpack.OutOfData:
                if self._shown == len(self._memory):
                    raise
                self._check_header(self._shown)
                more = self._memory[self._shown : self._shown + max(self._shown - self._origin, 256)]
                self._unpacker.feed(more)
                self._shown += len(more)
            else:
                self.position = self._origin + self._unpacker.tell()
                self._check_header(self.position)
                return value

    def _check_header(self, position: int) -> None:
        if position > self._header_ends:
            raise FormatError(f"the frame has over {self._header_bytes:,} bytes beside its tensors' data")

    def _restart(self) -> None:
        """A new unpacker, since the last one cannot jump over a tensor's data."""
        self._unpacker = msgpack.Unpacker(max_buffer_size=len(self._memory) + 256, read_size=256)
        self._origin = self._shown = self.position


def _read(data: BytesLike, read: Callable[[_Reader], T], header_bytes: float = math.inf) -> T:
    try:
        memory = memoryview(data).cast("B")
    except TypeError:
        raise FormatError(f"a frame must be contiguous bytes, not {type(data).__name__}") from None
    reader = _Reader(memory, header_bytes)
    try:
        value = read(reader)
    except FormatError:
        raise
    except msgpack.OutOfData:
        raise FormatError(f"the frame is cut short: it ends after {len(memory):,} bytes") from None
    except _MSGPACK_ERRORS as error:
        raise FormatError(f"the frame is not valid at byte {reader.position:,}: {error!r}") from None
    if reader.position != len(memory):
        raise FormatError(f"the frame has {len(memory) - reader.position:,} stray bytes after its end")
    return value
