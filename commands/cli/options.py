"""The options, exit statuses and error reporting that subcommands share."""

import contextlib
import warnings
from collections.abc import Iterator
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
