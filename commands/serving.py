"""The work of `clspool serve`: it loads the operators and the token, opens the engine, and serves until a signal."""

import contextlib
import re
import resource
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import trio

import clspool
from clspool import files
from clspool.commands.folder_run.errors import UsageError
from clspool.commands.folder_run.operator_spec import OperatorSpec, is_model
from clspool.commands.folder_run.tasks import EngineOptions
from clspool.engine.engine import Engine, open_engine
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.server.addresses import Address
from clspool.engine.server.handler import refuse_connection, serve_connection
from clspool.engine.server.listeners import address_of, listening
from clspool.engine.server.ports import model_of
from clspool.engine.server.protocol import Limits
from clspool.engine.server.server import Endpoint, serve
from clspool.engine.server.service import Service
from clspool.errors import InvalidJobError, ServerError
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo

_NAME = re.compile(r"\w[\w.-]*")
_TOKEN = re.compile(r"[!-~]{1,4096}")  # what an HTTP header can carry


def load_operators(words: Sequence[str], settings: Sequence[str]) -> dict[str, Operator]:
    """From words such as `net=model.onnx`, and settings such as `net.precision=tf32`."""
    specs: dict[str, tuple[str, list[str]]] = {}
    for word in words:
        name, equals, source = word.partition("=")
        if not equals or "/" in name:
            name, source = Path(word).stem if is_model(word) else word.rpartition(":")[2], word
        if not _NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name an operator; write NAME={source}, with letters, digits and _.-")
        if name in specs:
            raise UsageError(f"two operators are named {name}; give one another name, as in other={source}")
        specs[name] = source, []
    for setting in settings:
        target, equals, value = setting.partition("=")
        name, _, key = target.rpartition(".")
        if (name := name or (next(iter(specs)) if len(specs) == 1 else "")) not in specs:
            raise UsageError(f"--set {setting} must be NAME.KEY=VALUE, where NAME is one of {', '.join(specs)}")
        specs[name][1].append(key + equals + value)
    return {
        name: OperatorSpec(source, tuple(own), (), False, files.DECODE_LIMIT, Path.cwd()).load().operator
        for name, (source, own) in specs.items()
    }


def read_token(path: Path) -> str:
    """No error shows what the file holds."""
    try:
        token = path.read_text("utf-8-sig").strip()
    except OSError as error:
        raise UsageError(f"cannot read the token file {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"the token file {path} is not UTF-8 text") from None
    if not _TOKEN.fullmatch(token):
        raise UsageError(f"the token file {path} must hold one word of printable ASCII, of up to 4,096 characters")
    return token


def bind(addresses: Sequence[Address], stack: contextlib.ExitStack, *, has_token: bool) -> list[socket.socket]:
    try:
        return [stack.enter_context(listening(address, has_token=has_token)) for address in addresses]
    except ServerError as error:
        raise UsageError(str(error)) from None


def load_http() -> Callable[[Service, socket.socket], Endpoint]:
    try:
        from clspool.engine.server.http_server import http_endpoint
    except ImportError as error:
        raise UsageError(f"--http needs {error.name}; install it with: pip install 'clspool[serve]'") from None
    return http_endpoint


async def serve_until_signalled(
    operators: Mapping[str, Operator],
    sockets: Sequence[socket.socket],
    http_sockets: Sequence[socket.socket],
    options: EngineOptions,
    limits: Limits,
    token: str | None,
    timeout: float | None,
    on_ready: Callable[[list[str]], None],
) -> None:
    """The first SIGTERM or SIGINT lets accepted jobs finish. A second has its usual effect."""
    _allow_descriptors(limits.connections)
    opener = open_engine(
        options.devices, memory_limit=options.memory_limit, isolate=options.isolate, trace=options.trace
    )
    async with open_plain_nursery() as nursery:
        await nursery.start(_set_at_signal, closing := trio.Event())
        async with opener as engine:
            for operator in operators.values():
                if not closing.is_set():
                    await _prepare(engine, operator)
            service = Service(engine, operators, limits, token, timeout, clspool.__version__, closing)
            endpoints = [Endpoint(each, serve_connection, refuse_connection) for each in sockets]
            endpoints += [load_http()(service, each) for each in http_sockets]
            urls = [address_of(each).url() for each in sockets]
            if not closing.is_set():
                on_ready(urls + [address_of(each).url("http") for each in http_sockets])
            await serve(service, endpoints)


async def _set_at_signal(closing: trio.Event, *, task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        await anext(signals)
    closing.set()


async def _prepare(engine: Engine, operator: Operator) -> None:
    """A model that declares all but its batch size is compiled before any client waits for it."""
    ports = model.inputs if (model := model_of(operator)) else []
    if ports and all(port.dtype and port.shape and all(type(size) is int for size in port.shape[1:]) for port in ports):
        batches = [port.shape[0] if type(port.shape[0]) is int else 1 for port in ports]
        infos = [TensorInfo((batch, *port.shape[1:]), port.dtype) for batch, port in zip(batches, ports, strict=True)]
        with contextlib.suppress(InvalidJobError):  # zeros, or that batch, may not suit it. A job will say why
            await engine.prepare(operator, *infos)


def _allow_descriptors(connections: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft + connections, hard), hard))
