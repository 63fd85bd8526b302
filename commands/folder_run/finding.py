"""Lists the input files: each once, however many links lead to it, and always in the same order."""

# Paths are strings here: making a Path for each small file would cost more than its system call.
# ruff: noqa: PTH110, PTH112, PTH116, PTH118, PTH120

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clspool.commands.folder_run.errors import UsageError, cause_of
from clspool.files import ZARR_METADATA, is_zarr, split_dataset

HIDDEN = "it is hidden"


class FoundFile(NamedTuple):
    """A file, an HDF5 dataset, or a folder that is not searched, such as a Zarr array.

    `path` is absolute and the same however the input was spelled, and `real` has no link among its folders.
    `route` leads there from the output folder, and `shown` is as the user would write it. `is_named` marks an
    argument of the command. `skipped` is the reason for leaving it out, `error` the cause of a failure, and
    `same_as` the path by which the same file was found before.
    """

    path: str
    real: str
    route: str
    relative: str
    shown: str
    is_named: bool = False
    skipped: str | None = None
    error: str | None = None
    same_as: str | None = None


def check_inputs(inputs: Sequence[Path], output: Path) -> None:
    for given in inputs:
        try:
            mode = os.stat(split_dataset(str(given))[0]).st_mode
        except OSError as error:
            raise UsageError(f"{given}: {cause_of(error)}") from None
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise UsageError(f"{given} is neither a file nor a folder")
        if is_zarr(str(given)) and given.resolve() in (output.resolve(), *output.resolve().parents):
            raise UsageError(f"the output folder {output} is within the Zarr input {given}; choose another")
        if stat.S_ISDIR(mode) and output.is_dir() and output.samefile(given):
            raise UsageError(f"{given} is both an input and the output folder; try -o {given / 'results'}")


def find(inputs: Sequence[Path], output: Path) -> Iterator[FoundFile]:
    """In the order of `inputs` and then by name, with links last. `output` must exist, and is not entered."""
    return iter(_Search(inputs, output))


class _Search:
    """One walk over the inputs. It remembers folders, links and arguments, but not ordinary files, to save memory."""

    def __init__(self, inputs: Sequence[Path], output: Path) -> None:
        self._output = os.path.realpath(output)
        self._output_status = output.stat()
        self._arguments = [self._argument(given) for given in inputs]
        self._named = {found.real for found in self._arguments}
        self._met: set[str] = set()  # the folders entered so far
        self._searched: set[str] = set()  # those whose files were listed
        self._taken: dict[str, str] = {}  # from a file's real path to the one by which it was found
        self._folder_links: deque[FoundFile] = deque()
        self._file_links: dict[str, FoundFile] = {}

    def __iter__(self) -> Iterator[FoundFile]:
        for found in self._arguments:
            if os.path.isdir(found.real):
                yield from self._walk(found)
            elif found.real in self._file_links:
                continue
            elif (target := os.path.realpath(found.real)) != found.real and self._is_in_arguments(target):
                self._file_links[found.real] = found
            else:
                yield from self._take(found, target)
        # Links come last, so that a file that is also found directly goes by its own name.
        while self._folder_links:
            yield from self._follow(self._folder_links.popleft())
        for link in self._file_links.values():
            yield from self._follow(link)

    def _argument(self, given: Path) -> FoundFile:
        text, dataset = split_dataset(str(given))
        file = Path(text)
        if file.is_dir():
            path = str(file.resolve())
            name = Path(os.path.abspath(file)).name if is_zarr(path) else ""  # noqa: PTH100 (a link keeps its name)
        else:
            path, name = str(file.parent.resolve() / file.name), file.name
        route = os.path.relpath(path, self._output)
        if dataset := (dataset or "").strip("/"):
            path, route, name = f"{path}:/{dataset}", f"{route}:/{dataset}", f"{name}_{dataset.replace('/', '_')}"
        return FoundFile(path, path, route, name, str(given), is_named=True)

    def _walk(self, top: FoundFile) -> Iterator[FoundFile]:
        stack = [self._list(top)]  # not recursion, which Python limits
        while stack:
            for found, is_folder in stack[-1]:
                if is_folder:
                    stack.append(self._list(found))
                    break
                if found.is_named and not found.skipped and not found.error:
                    yield from self._take(found, found.real)
                elif found.real not in self._taken:
                    yield found
            else:
                stack.pop()

    def _list(self, folder: FoundFile) -> Iterator[tuple[FoundFile, bool]]:
        """Each entry but the links, and whether it is a folder to search."""
        if folder.real in self._met:
            return
        self._met.add(folder.real)
        try:
            if os.path.samestat(os.stat(folder.real), self._output_status):
                return
            with os.scandir(folder.real) as listing:
                kinds = {entry.name: (entry.is_symlink(), entry.is_dir(follow_symlinks=False)) for entry in listing}
        except OSError as error:
            yield folder._replace(error=f"cannot list the folder: {cause_of(error)}"), False
            return
        if any(name in kinds for name in ZARR_METADATA):
            yield folder, False
            return
        self._searched.add(folder.real)
        starts = folder.path, folder.real, folder.route, folder.relative, folder.shown
        path, real, route, relative, shown = (os.path.join(start, "") for start in starts)
        for name, (is_link, is_folder) in sorted(kinds.items()):
            is_named = real + name in self._named
            found = FoundFile(path + name, real + name, route + name, relative + name, shown + name, is_named)
            if name.startswith("."):
                if not is_named:  # or else it is taken as that argument
                    yield found._replace(skipped=HIDDEN), False
            elif not is_link:
                yield found, is_folder
            elif os.path.isdir(found.real):
                self._folder_links.append(found)
            else:
                self._file_links.setdefault(found.real, found)

    def _follow(self, link: FoundFile) -> Iterator[FoundFile]:
        if _is_endless(link.real):
            yield link
            return
        target = os.path.realpath(link.real)
        if _is_endless(link.path):  # the system follows only 40 links in one path
            link = link._replace(path=target)
        if target == self._output:
            return
        if not link.is_named and self._is_in_output(target):
            yield link._replace(skipped="it links into the output folder")
        elif os.path.isdir(target):
            yield from self._walk(link._replace(real=target))
        elif not os.path.exists(target):
            yield link
        elif target not in self._taken and self._was_listed(target):
            yield link._replace(same_as=target)
        else:
            yield from self._take(link, target)

    def _take(self, found: FoundFile, target: str) -> Iterator[FoundFile]:
        if target not in self._taken:
            self._taken[target] = found.real
            yield found
        elif self._taken[target] != found.real:
            yield found._replace(same_as=self._taken[target])

    def _was_listed(self, file: str) -> bool:
        folder, name = os.path.split(file)
        return folder in self._searched and not name.startswith(".")

    def _is_in_arguments(self, path: str) -> bool:
        return any(each in self._named for each in _upwards(path))

    def _is_in_output(self, path: str) -> bool:
        """An input folder inside the output folder does not count, since no output is put there."""
        nearest = next((each for each in _upwards(path) if each == self._output or each in self._named), None)
        return nearest == self._output


def _upwards(path: str) -> Iterator[str]:
    """`path`, and each folder that it lies in."""
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def _is_endless(link: str) -> bool:
    """Whether the path has a loop of links, or more than the system follows."""
    try:
        os.stat(link)
    except OSError as error:
        return error.errno == errno.ELOOP
    return False
