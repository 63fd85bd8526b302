"""`clspool serve`: its options."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import trio
import typer

from clspool.commands.cli.options import Devices, Isolate, MemoryLimit, Trace, reporting_errors, seconds, size
from clspool.commands.cli.text import escape_lines, print_stdout, stdout_to_stderr
from clspool.commands.folder_run.errors import UsageError
from clspool.engine.server.addresses import Address
from clspool.engine.server.protocol import HEADER_BYTES, Limits

_DEFAULT = Limits()
_LARGEST_FRAME = 4095 << 20  # a length has 32 bits


def _size_option(text: str, default: int) -> Any:
    return typer.Option(parser=size, metavar="SIZE", help=text, show_default=f"{default >> 20}MiB")


def serve(
    operators: Annotated[
        list[str],
        typer.Argument(metavar="[NAME=]OP...", help="As for run: edges, model.onnx, file.py:name and the rest."),
    ],
    listen: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="unix:PATH or tcp://HOST:PORT, for clspool.connect.")
    ] = None,
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve the Open Inference Protocol and /metrics.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What clients must know. Needed beyond loopback.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME.KEY=VALUE", help="An argument of that operator.")
    ] = None,
    devices: Devices = None,
    memory_limit: MemoryLimit = None,
    isolate: Isolate = False,
    timeout: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="SECONDS", help="For each job's computation. Implies --isolate."),
    ] = None,
    trace: Trace = None,
    max_frame: Annotated[
        int, _size_option("Bytes in one request, and in one result.", _DEFAULT.frame_bytes)
    ] = _DEFAULT.frame_bytes,
    max_pending_bytes: Annotated[
        int, _size_option("Of one client's unanswered jobs.", _DEFAULT.pending_bytes)
    ] = _DEFAULT.pending_bytes,
    max_pending_jobs: Annotated[
        int, typer.Option(min=1, max=2**32, metavar="N", help="One client's unanswered jobs.")
    ] = _DEFAULT.pending_jobs,
    max_connections: Annotated[
        int, typer.Option(min=1, max=2**32, metavar="N", help="Open at once, over all addresses.")
    ] = _DEFAULT.connections,
    max_compiles: Annotated[
        int, typer.Option(min=1, max=2**32, metavar="N", help="How often one operator's jobs may need new kernels.")
    ] = _DEFAULT.compiles,
) -> None:
    """Serve operators to other processes, from one engine.

    It prints a line that starts with "ready" once it takes jobs. SIGTERM lets the accepted ones finish.
    """
    from clspool.commands import serving
    from clspool.commands.folder_run.tasks import EngineOptions

    with reporting_errors(), contextlib.ExitStack() as stack:
        if not (listen or http):
            raise UsageError("say where to serve, as with --listen unix:clspool.sock or --http 127.0.0.1:8000")
        if not HEADER_BYTES <= max_frame <= _LARGEST_FRAME:
            raise UsageError(f"--max-frame must be from {HEADER_BYTES >> 10}KiB to {_LARGEST_FRAME >> 20}MiB")
        addresses = [_address(each, "--listen", "unix:clspool.sock or tcp://127.0.0.1:7000") for each in listen or ()]
        if http:
            addresses.append(_address(http, "--http", "127.0.0.1:8000", "tcp://"))
            serving.load_http()
        token = serving.read_token(token_file) if token_file else None
        stdout = stack.enter_context(os.fdopen(os.dup(1), "w")) if sys.stdout else None
        stack.enter_context(stdout_to_stderr())  # the user's code may print
        loaded = serving.load_operators(operators, settings or ())
        sockets = serving.bind(addresses, stack, has_token=token is not None)

        def announce(urls: list[str]) -> None:
            print_stdout(escape_lines(f"ready: {', '.join(loaded)} on {' '.join(urls)}"), stdout)

        trio.run(
            serving.serve_until_signalled,
            loaded,
            sockets[: len(listen or ())],
            sockets[len(listen or ()) :],
            EngineOptions.from_flags(devices, memory_limit, isolate, timeout, trace),
            Limits(max_frame, max_pending_jobs, min(max_pending_bytes, 2**62), max_connections, max_compiles),
            token,
            timeout,
            announce,
        )


def _address(text: str, option: str, example: str, scheme: str = "") -> Address:
    try:
        return Address.parse(scheme + text.removeprefix("http://") if scheme else text)
    except ValueError:
        raise UsageError(f"{option} is {text!r}; it must be like {example}") from None
