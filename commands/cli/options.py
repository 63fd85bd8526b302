"""The options, exit statuses and error reporting that subcommands share."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from clspool.commands.cli.text import escape_lines, print_stderr
from clspool.commands.folder_run.errors import UsageError
from clspool.errors import Error
from clspool.files import DECODE_LIMIT
from clspool.files.sizes import parse_size

FAILED, WRONG_CALL, INTERRUPTED = 1, 2, 130


def size(text: str | int) -> int:
    try:
        return parse_size(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise typer.BadParameter(f"{text!r} is not a positive number of seconds")


Devices = Annotated[
    list[str] | None,
    typer.Option("--device", metavar="DEVICE", help="auto, all, gpu, cpu or an id. Repeat it, or use commas."),
]
MemoryLimit = Annotated[
    int | None, typer.Option(parser=size, metavar="SIZE", help="On each device. Larger jobs are cut.")
]
Isolate = Annotated[bool, typer.Option("--isolate", help="Survive crashing and endless kernels, in worker processes.")]
Trace = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Chrome trace of the devices' work.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DecodeLimit = Annotated[
    int,
    typer.Option(
        parser=size,
        metavar="SIZE",
        show_default=False,
        help=f"Refuse a file that would decode to more.  [default: {DECODE_LIMIT >> 30}GiB]",
    ),
]


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends the command with a message and the right status."""
    try:
        with warnings.catch_warnings():
            # Pillow's warnings name no file, and are about metadata. Damage to the pixels is an error.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    except Error as error:
        print_stderr(f"clspool: {escape_lines(str(error))}")
        raise typer.Exit(WRONG_CALL if isinstance(error, UsageError) else FAILED) from None
