"""The messages between a client and a server, with no I/O. docs/protocol.md describes them."""

import dataclasses
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.engine import msgpack_format
from clspool.engine.jobs import InputLike, Options
from clspool.engine.msgpack_format import BytesLike, Parts
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics, WorkerStatistics
from clspool.errors import FormatError, InvalidJobError, ServerError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import as_array
from clspool.kernels.authoring.tensor import NUMBER_INFOS

VERSION = 1
HEADER_BYTES = 16 << 10  # the most that a client's frame holds beside its tensors' data


@dataclasses.dataclass(frozen=True)
class Limits:
    """What a server allows. The pending jobs and bytes are each client's, and the compiles each operator's."""

    frame_bytes: int = 256 << 20
    pending_jobs: int = 4096
    pending_bytes: int = 256 << 20
    connections: int = 512
    compiles: int = 100


class Welcome(NamedTuple):
    operators: tuple[str, ...]
    limits: Limits


class JobMessage(NamedTuple):
    id: int
    name: str
    inputs: Sequence[Any]
    options: Options


class CancelMessage(NamedTuple):
    id: int


class StatisticsMessage(NamedTuple):
    id: int


def hello(token: str | None) -> Parts:
    if not isinstance(token, str | None):
        raise TypeError(f"token is a {type(token).__name__}; it must be text or None")
    # It may be all the text of the token's file, which an editor can start with a byte order mark.
    return msgpack_format.map_parts({"version": VERSION, "token": token and token.removeprefix("\ufeff").strip()})


def job(job_id: int, name: str, inputs: Sequence[InputLike], options: Options, limits: Limits) -> Parts:
    """Raises `InvalidJobError`. The parts refer to the inputs' own memory."""
    check_name(name)
    options.check()
    fields: dict[str, object] = {"id": job_id, "op": name}
    if options.priority:
        fields["priority"] = float(options.priority)
    if options.timeout is not None:
        fields["time_limit" if options.from_start else "timeout"] = float(options.timeout)
    values = [_sendable(value, name, position) for position, value in enumerate(inputs)]
    try:
        parts = msgpack_format.map_parts(fields, "inputs", values)
    except (FormatError, OverflowError, UnicodeError) as error:
        raise InvalidJobError(f"{name}: the job cannot be sent: {error}") from None
    size = size_of(parts)
    if size > limits.frame_bytes:
        raise InvalidJobError(f"{name}: {too_large('the job', size, limits)}")
    if size - sum(getattr(value, "nbytes", 0) for value in values) > HEADER_BYTES:
        raise InvalidJobError(f"{name}: a server cannot take so many inputs ({len(values)}), or so long a name")
    return parts


def cancel(job_id: int) -> Parts:
    return msgpack_format.map_parts({"cancel": job_id})


def ask_statistics(request_id: int) -> Parts:
    return msgpack_format.map_parts({"id": request_id, "statistics": True})


def answer(result: Result, **more: object) -> Parts:
    """Every frame of a server's is a result. One without an id is about the connection."""
    try:
        fields = msgpack_format.result_fields(result.id, len(result.outputs), result.error, result.device, result.names)
        return msgpack_format.map_parts(fields | more, "outputs", result.outputs)
    except FormatError as error:
        return answer(Result(result.id, error=error, device=result.device))


def welcome(operators: Sequence[str], limits: Limits) -> Parts:
    return answer(Result(None), protocol=VERSION, operators=list(operators), limits=dataclasses.asdict(limits))


def read_hello(frame: BytesLike) -> str | None:
    """The token."""
    fields = msgpack_format.read_map(frame, "", HEADER_BYTES)
    version, token = fields.get("version"), fields.get("token")
    if type(version) is not int or version != VERSION:
        raise ServerError(f"the client speaks version {reprlib.repr(version)}; this server speaks version {VERSION}")
    if not isinstance(token, str | None):
        raise FormatError("the token must be text or nil")
    return token


def read_message(frame: BytesLike) -> JobMessage | CancelMessage | StatisticsMessage:
    """Raises `FormatError`. A job's options are not checked yet, since a wrong one fails only that job."""
    fields = msgpack_format.read_map(frame, "inputs", HEADER_BYTES)
    message_id = fields.get("cancel", fields.get("id"))
    if type(message_id) is not int:
        raise FormatError(f"the message's id is {reprlib.repr(message_id)}; it must be an integer")
    if "cancel" in fields:
        return CancelMessage(message_id)
    if "statistics" in fields:
        return StatisticsMessage(message_id)
    name, limit = fields.get("op"), fields.get("time_limit")
    if not isinstance(name, str) or "inputs" not in fields:
        raise FormatError("a job needs an op, as text, and an array of inputs")
    if limit is not None and fields.get("timeout") is not None:
        raise FormatError("a job may have a timeout or a time_limit, but not both")
    timeout = fields.get("timeout") if limit is None else limit
    options = Options(fields.get("priority", 0), timeout, from_start=limit is not None)
    return JobMessage(message_id, name, fields["inputs"], options)


def read_answer(frame: BytesLike) -> tuple[Result, Mapping[object, Any]]:
    """The result and all of the frame's fields. Raises the error of a server that ends the connection."""
    fields = msgpack_format.read_map(frame, "outputs")
    result = Result(*msgpack_format.result_of(fields))
    if result.id is None and result.error:
        raise ServerError(str(result.error))
    return result, fields


def read_welcome(frame: BytesLike) -> Welcome:
    _, fields = read_answer(frame)
    if fields.get("protocol") != VERSION:
        raise FormatError(f"it speaks version {fields.get('protocol')}, and this client version {VERSION}")
    return Welcome(tuple(fields["operators"]), Limits(**_known(Limits, fields["limits"])))


def statistics_of(fields: Mapping[object, Any]) -> Statistics:
    totals = _known(Statistics, fields["statistics"])
    totals["workers"] = tuple(WorkerStatistics(**_known(WorkerStatistics, each)) for each in totals["workers"])
    totals["batch_sizes"] = tuple(totals["batch_sizes"])
    return Statistics(**totals)


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise InvalidJobError(f"the operator is a {type(name).__name__}; a server takes the name that it serves one by")


def size_of(parts: Iterable[bytes | memoryview]) -> int:
    return sum(map(len, parts))


def too_large(what: str, size: int, limits: Limits) -> str:
    return f"{what} has {size:,} bytes, and the server allows {limits.frame_bytes:,}; raise its --max-frame"


def _sendable(value: InputLike, name: str, position: int) -> Any:
    if type(value) is np.ndarray or type(value) in NUMBER_INFOS:
        return value
    return value.array if isinstance(value, Constant) else as_array(value, f"{name}: input {position}")


def _known(kind: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """A later server may send more."""
    return {field.name: fields[field.name] for field in dataclasses.fields(kind)}
