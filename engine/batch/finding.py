"""Walks the inputs, always in the same order, holding only one listing for each level of folders."""

# Making a Path for each file would cost more than the system call.
# ruff: noqa: PTH116, PTH118

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clspool.engine.batch.errors import UsageError, cause_of


class Found(NamedTuple):
    """A file, or a folder that cannot be listed.

    `path` is absolute and the same however the input was spelled. `route` leads there from the output
    folder, and `shown` is as the user would write it.
    """

    path: str
    route: str
    relative: str
    shown: str
    is_hidden: bool = False
    error: str | None = None


def check_inputs(inputs: Sequence[Path], output: Path) -> None:
    for given in inputs:
        try:
            mode = given.stat().st_mode
        except OSError as error:
            raise UsageError(f"{given}: {cause_of(error)}") from None
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise UsageError(f"{given} is neither a file nor a folder")
        if output.is_dir() and output.samefile(given):
            raise UsageError(f"{given} is both an input and the output folder; try -o {given / 'results'}")


def find(inputs: Sequence[Path], output: Path) -> Iterator[Found]:
    """Each file once, in the order of `inputs` and then by name. `output` must exist, and is not entered."""
    avoided = frozenset([_identity(str(output))])
    top = output.resolve()
    seen: set[str] = set()
    for given in inputs:
        is_folder = given.is_dir()
        path = str(given.resolve() if is_folder else given.parent.resolve() / given.name)
        start = Found(path, os.path.relpath(path, top), "" if is_folder else given.name, str(given))
        for found in _walk(start, avoided) if is_folder else [start]:
            if found.is_hidden or len(inputs) == 1:
                yield found
            elif found.path not in seen:
                seen.add(found.path)
                yield found


def _walk(folder: Found, avoided: frozenset[tuple[int, int]]) -> Iterator[Found]:
    """Links are followed, except to an `avoided` folder: the output, or one that this one lies in."""
    try:
        identity = _identity(folder.path)
        if identity in avoided:
            return
        with os.scandir(folder.path) as entries:
            is_folder = {entry.name: _is_folder(entry) for entry in entries}
    except OSError as error:
        yield folder._replace(error=f"cannot list the folder: {cause_of(error)}")
        return
    starts = folder.path, folder.route, folder.relative, folder.shown
    path, route, relative, shown = (os.path.join(start, "") for start in starts)
    for name in sorted(is_folder):
        found = Found(path + name, route + name, relative + name, shown + name, is_hidden=name.startswith("."))
        if is_folder[name] and not found.is_hidden:
            yield from _walk(found, avoided | {identity})
        else:
            yield found


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # such as a loop of links
        return False


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
