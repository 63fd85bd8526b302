"""Messages between the engine and a worker process: msgpack on a Unix socket, with memory passed as descriptors."""

import dataclasses
import os
import socket
import struct
import threading
from typing import Any

import msgpack

from clspool.errors import BuildError, DeviceError, InvalidJobError
from clspool.kernels.authoring.program import LocalMemory, Program, Sampler
from clspool.kernels.authoring.target import Target
from clspool.kernels.planning import plan
from clspool.workers.backend import (
    BatchReport,
    Capacity,
    CompileError,
    Interval,
    JobValueError,
    TooLargeError,
    WorkGroupError,
)

_HEADER = struct.Struct("<Q")
# Python ignores SIGPIPE, but a program may have restored it. Older macOS lacks the flag.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)

# Only these cross, each as an extension type that holds its fields. Nothing is pickled.
_TUPLES: tuple[Any, ...] = (
    plan.Plan,
    plan.Slot,
    plan.Uploaded,
    plan.Derived,
    plan.Launch,
    plan.JobTable,
    Program,
    plan.TensorArgument,
    plan.PointerArgument,
    plan.ScalarArgument,
    plan.NumberArgument,
    plan.JobNumberArgument,
    LocalMemory,
    Sampler,
    Capacity,
    Interval,
)
_ERRORS = (TooLargeError, JobValueError, WorkGroupError, InvalidJobError, CompileError, BuildError, DeviceError)
_TYPES: tuple[Any, ...] = (*_TUPLES, *_ERRORS, BatchReport, Target, frozenset)


def encode(value: object) -> bytes:
    return msgpack.packb(value, default=_to_msgpack, strict_types=True)


def decode(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_from_msgpack, use_list=False)


def encode_plan(whole: plan.Plan) -> bytes:
    """Each program is sent once, however many launches use it."""
    programs = {launch.program: None for launch in whole.all_launches}
    numbers = {program: number for number, program in enumerate(programs)}
    return encode((tuple(programs), _with_programs(whole, numbers)))


def decode_plan(data: bytes) -> plan.Plan:
    programs, numbered = decode(data)
    return _with_programs(numbered, programs)


def _with_programs(whole: plan.Plan, replacements: Any) -> plan.Plan:
    return whole._replace(
        launches=tuple(plan.Launch(replacements[launch.program], *launch[1:]) for launch in whole.launches),
        derivations=tuple((digest, _with_programs(each, replacements)) for digest, each in whole.derivations),
    )


def _to_msgpack(value: Any) -> object:
    if type(value) is tuple:
        return list(value)
    if isinstance(value, Exception):
        fields = [str(value), *vars(value).values()]
    elif isinstance(value, BatchReport | Target):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple | frozenset):
        fields = list(value)
    else:
        return int(value)  # a NumPy integer or an IntEnum in a plan
    return msgpack.ExtType(_TYPES.index(type(value)), encode(fields))


def _from_msgpack(code: int, data: bytes) -> object:
    kind, fields = _TYPES[code], decode(data)
    if kind is Target:
        return Target(**{field.name: value for field, value in zip(dataclasses.fields(Target), fields, strict=True)})
    return frozenset(fields) if kind is frozenset else kind(*fields)


class Link:
    """One end of the socket. Any thread may send, and one receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self.socket = connection
        self.sending = threading.RLock()

    def send(self, *message: object, fd: int | None = None) -> None:
        body = encode(message)
        header = _HEADER.pack(len(body))
        with self.sending:
            if fd is None:
                self.socket.sendall(header + body, _NO_SIGPIPE)
            else:
                # `socket.send_fds` drops its flags.
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", fd)
                self.socket.sendmsg([header], [rights], _NO_SIGPIPE)
                self.socket.sendall(body, _NO_SIGPIPE)

    def receive(self) -> tuple[Any, int | None]:
        """A message and its descriptor, if any. Raises `EOFError` once the other end has gone."""
        try:
            header, fds, _, _ = socket.recv_fds(self.socket, _HEADER.size, 1)
            (size,) = _HEADER.unpack(header + self._read(_HEADER.size - len(header)))
            message = decode(self._read(size))
        except OSError:
            raise EOFError from None
        for fd in fds:
            os.set_inheritable(fd, False)
        return message, fds[0] if fds else None

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self.socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += part
        return data
