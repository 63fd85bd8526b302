"""The bodies of the Open Inference Protocol, with its binary tensor extension. There is no I/O here."""

import json
import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.engine.jobs import Options
from clspool.engine.msgpack_format import Parts
from clspool.engine.results import Result
from clspool.errors import FormatError, InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType

DATATYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
_NAMES = {dtype: name for name, dtype in DATATYPES.items()}
_NUMBERS_AT_ONCE = 1 << 15  # `json` holds the GIL throughout a call


class Inference(NamedTuple):
    """A request. `outputs` says of each that is wanted whether it is to be binary, and without any `is_binary` does."""

    id: str | None
    inputs: dict[str, Array]
    outputs: dict[str, bool]
    is_binary: bool
    options: Options


def datatype_of(dtype: DType | None) -> str:
    return "" if dtype is None else _NAMES.get(dtype, "")


def read_request(text: bytes | bytearray, data: memoryview) -> Inference:
    """From a body's JSON, and the binary tensors that follow it. Raises `FormatError`."""
    try:
        request = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the request is not JSON: {error}") from None
    parameters = _field(request, "parameters", dict, {})
    is_binary = _field(parameters, "binary_data_output", bool, False)
    inputs: dict[str, Array] = {}
    for tensor in _field(request, "inputs", list):
        if (name := _field(tensor, "name", str)) in inputs:
            raise FormatError(f"the input {reprlib.repr(name)} is given twice")
        try:
            inputs[name], data = _read_tensor(tensor, data)
        except (ValueError, OverflowError, FloatingPointError) as error:
            raise FormatError(f"the input {reprlib.repr(name)}: {error}") from None
    if data:
        raise FormatError(f"the body has {len(data):,} bytes that no input's binary_data_size accounts for")
    outputs = {
        _field(each, "name", str): _field(_tensor_parameters(each), "binary_data", bool, is_binary)
        for each in _field(request, "outputs", list, [])
    }
    # As in Triton, 1 is the most urgent and 0 the default, and a timeout is in microseconds.
    level, microseconds = (_field(parameters, key, int, 0) for key in ("priority", "timeout"))
    if not (0 <= level < 2**64 and 0 <= microseconds < 2**64):
        raise FormatError("priority and timeout must be unsigned integers of 64 bits")
    options = Options(level and 1 / level, microseconds / 1e6 or None)
    return Inference(_field(request, "id", str, "") or None, inputs, outputs, is_binary, options)


def write_response(
    model: str, request: Inference, result: Result, names: Sequence[str], most_numbers: int
) -> tuple[bytes, Parts]:
    """The JSON, and the binary tensors that follow it."""
    arrays = dict(zip(names, result.outputs, strict=True))
    tensors: list[str] = []
    data: Parts = []
    for name, is_binary in (request.outputs or dict.fromkeys(names, request.is_binary)).items():
        if (array := arrays.get(name)) is None:
            raise InvalidJobError(f"{model} has no output {reprlib.repr(name)}; it has {', '.join(names)}")
        if array.dtype not in _NAMES:
            raise InvalidJobError(f"the output {name!r} is {array.dtype}, for which the protocol has no datatype")
        tensor = {"name": name, "datatype": _NAMES[array.dtype], "shape": array.shape}
        if is_binary:
            data.append(array.ravel().view(np.uint8).data)
            tensors.append(json.dumps(tensor | {"parameters": {"binary_data_size": array.nbytes}}))
        elif array.size > most_numbers:
            raise InvalidJobError(f"the output {name!r} has too many elements for JSON; ask for it as binary_data")
        else:
            tensors.append(_with_list(tensor, "data", _as_json(array.ravel())))
    head = {"model_name": model, "model_version": "1"} | ({} if request.id is None else {"id": request.id})
    return _with_list(head, "outputs", iter(tensors)).encode(), data


def _read_tensor(tensor: Mapping[str, Any], data: memoryview) -> tuple[Array, memoryview]:
    """Also gives the rest of `data`."""
    datatype, shape = _field(tensor, "datatype", str), _field(tensor, "shape", list)
    if (dtype := DATATYPES.get(datatype)) is None:
        raise FormatError(f"its datatype is {reprlib.repr(datatype)}; it must be one of {', '.join(DATATYPES)}")
    if len(shape) > 64 or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise FormatError(f"its shape is {reprlib.repr(shape)}; it must be a list of sizes")
    count, parameters = math.prod(shape), _tensor_parameters(tensor)
    if "binary_data_size" not in parameters:
        array = _from_json(_field(tensor, "data", list), dtype)
        if array.size != count or (array.ndim > 1 and list(array.shape) != shape):
            raise FormatError(f"its shape is {shape}, but its data's is {list(array.shape)}")
        return array.reshape(shape), data
    size = _field(parameters, "binary_data_size", int)
    if size != count * dtype.itemsize or size > len(data):
        raise FormatError(
            f"{datatype} {shape} takes {count * dtype.itemsize:,} bytes, its binary_data_size is {size:,}, and the "
            f"body has {len(data):,} left after Inference-Header-Content-Length"
        )
    return np.require(np.frombuffer(data[:size], dtype), requirements="A").reshape(shape), data[size:]


def _from_json(values: list[Any], dtype: DType) -> Array:
    """Refuses what NumPy would round, wrap or parse."""
    objects = np.array(values, object)
    allowed: set[type] = {bool} if dtype.kind == "b" else {int, float} if dtype.kind == "f" else {int}
    if wrong := set(map(type, objects.ravel())) - allowed:
        raise FormatError(f"its data holds a {wrong.pop().__name__}, which is no {_NAMES[dtype]}")
    with np.errstate(over="raise"):
        return np.array(values, dtype)


def _as_json(flat: Array) -> Iterator[str]:
    for start in range(0, flat.size, _NUMBERS_AT_ONCE):
        yield json.dumps(flat[start : start + _NUMBERS_AT_ONCE].tolist(), separators=(",", ":"))[1:-1]


def _with_list(fields: Mapping[str, object], key: str, elements: Iterator[str]) -> str:
    """A JSON object that ends with a list, whose elements are JSON already."""
    return f'{json.dumps(fields)[:-1]}, "{key}": [{",".join(elements)}]}}'


def _tensor_parameters(tensor: object) -> dict[str, Any]:
    parameters: dict[str, Any] = _field(tensor, "parameters", dict, {})
    for extension in ("classification", "shared_memory_region"):
        if parameters.get(extension):
            raise FormatError(f"the parameter {extension} is not supported")
    return parameters


def _field(fields: object, key: str, kind: type, default: object = None) -> Any:
    if not isinstance(fields, dict):
        raise FormatError(f"{reprlib.repr(fields)} must be an object with the key {key!r}")
    value = default if fields.get(key) is None else fields[key]
    if type(value) is not kind:
        raise FormatError(f"{key} is {'missing' if value is None else reprlib.repr(value)}; it must be {kind.__name__}")
    return value
