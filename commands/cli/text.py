"""Prints safely: escapes control characters from files and their names, and survives closed streams."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from clspool.errors import Error


def print_stdout(text: str, stdout: TextIO | None = None) -> None:
    """Characters that stdout's encoding lacks become escapes."""
    try:
        _print(text, stdout or sys.stdout)
    except BrokenPipeError:  # as when piped into head
        pass
    except OSError as error:
        raise Error(f"cannot write to standard output: {error.strerror}") from None


def print_stderr(text: str) -> None:
    """A closed terminal or a full log does not end a run."""
    with contextlib.suppress(OSError):
        _print(text, sys.stderr)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Covers a kernel's printf and worker processes as well as Python's print."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # stdout or stderr is closed
            os.fstat(2)
            stack.callback(os.close, original := os.dup(1))
            stack.callback(os.dup2, original, 1)
            os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield


def _print(text: str, stream: TextIO | None) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())  # or Python fails on the same text again as it exits
        raise


def escape(text: str) -> str:
    """Control characters, and the bytes of a name that are not text, become escapes such as `\\x1b`."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def escape_lines(text: str) -> str:
    """Further lines are indented, so that none can pass for a message of its own."""
    return "\n    ".join(map(escape, text.rstrip().split("\n")))
