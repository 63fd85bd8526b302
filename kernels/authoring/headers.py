"""Finds the headers that OpenCL C may include, so that no cache hides an edit of one.

Caches, ours and the drivers', know a program by its source and options alone. So the options gain a digest of the
headers. The compiler still does all the preprocessing: a header too many in the digest costs only a compile.
"""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_GAP = r"(?:\s|/\*(?s:.*?)\*/)*+"
# Captures the header's name, which is empty for `#include MACRO`.
_INCLUDE = re.compile(
    rf"(?:#{_GAP}(?:include(?:_next)?|import)\b|__has_include(?:_next)?{_GAP}\(){_GAP}(?:[\"<]([^\">\n]+))?"
)
_CONTINUATION = re.compile(r"\\[ \t\r]*\n")
_FOLDER_OPTION = re.compile(r"""(?<!\S)-I\s*(?:"(.*?)"|'(.*?)'|(.+?)(?= +-[\w-]| *$))""", re.M)
_HEADER_SUFFIXES = (".h", ".hpp", ".cl", ".clh", ".cuh", ".inc", ".inl", ".def")


class Headers(NamedTuple):
    """The build options to use, and the text of all the headers that were found."""

    options: tuple[str, ...]
    text: str = ""


def find_headers(source: str, options: Sequence[str]) -> Headers:
    """Each `-I` folder of the options is made absolute, since a worker process may have another working folder."""
    if not options and not _may_include(source):
        return Headers(())
    folders, others = split_options(options)
    forced_folders, forced = split_options([os.environ.get("PYOPENCL_BUILD_OPTIONS", "")])
    found = _read_all(source, " ".join((*others, *forced)), [Path(), *folders, *forced_folders])
    if found:
        folders.insert(0, Path())  # not every driver looks in the working folder
        # The digest covers each file's change time too. Otherwise a header that is edited and then restored would get
        # its old digest back, under which the edited text may have been compiled.
        digest = hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:32]
        others = (*others, f"-DCLSPOOL_HEADERS=0x{digest}")
    includes = (f"-I{folder.absolute()}" for folder in folders if os.path.isdir(folder))  # noqa: PTH112 (never raises)
    return Headers((*includes, *others), "\n".join(text for text, _ in found.values()))


@functools.lru_cache(maxsize=256)
def _may_include(source: str) -> bool:
    """This is asked for every new plan, and mostly of the same sources."""
    return _INCLUDE.search(_CONTINUATION.sub("", source)) is not None


def split_options(options: Sequence[str]) -> tuple[list[Path], tuple[str, ...]]:
    """The folders of the `-I` options, and the other options."""
    text = "\n".join(options)
    folders = [Path("".join(groups).replace("\\ ", " ")) for groups in _FOLDER_OPTION.findall(text)]
    others = filter(None, map(str.strip, _FOLDER_OPTION.sub("", text).split("\n"))) if folders else options
    return folders, tuple(others)


def _read_all(source: str, options: str, folders: Sequence[Path]) -> dict[Path, tuple[str, int]]:
    """The text and status-change time of every file that an include could mean, under any condition."""
    found: dict[Path, tuple[str, int]] = {}
    tried: set[Path] = set()
    includers = [(_CONTINUATION.sub("", source), Path())]
    while True:
        code = "\n".join([options, *(text for text, _ in includers)])
        paths: set[Path] = set()
        for text, beside in includers:
            for name in set(_INCLUDE.findall(text)):
                for folder in {beside, *folders}:
                    paths.update([folder / name] if name else _computed_names(code, folder))
        if paths <= tried:
            return found
        for path in sorted(paths - tried):
            with contextlib.suppress(OSError, ValueError), path.open(encoding="utf-8", errors="replace") as file:
                beside = path.parent.resolve()  # else headers that include "../lib/other.h" make ever longer paths
                if beside / path.name not in found:
                    text = _CONTINUATION.sub("", file.read())
                    found[beside / path.name] = text, os.fstat(file.fileno()).st_ctime_ns
                    includers.append((text, beside))
        tried |= paths


def _computed_names(code: str, folder: Path) -> Iterator[Path]:
    """What `#include MACRO` could mean: a file that `code` names, or a header in `folder` or a folder that it names."""
    words = set(re.findall(r"[\w./+-]*\w", code)) | set(re.findall(r'"([^"\\\n]+)', code))
    yield from (folder / word for word in words if "." in word and os.path.isfile(folder / word))  # noqa: PTH113
    for name in words | {word.rpartition("/")[0] for word in words}:
        with contextlib.suppress(OSError, ValueError):
            yield from (path for path in (folder / name).iterdir() if path.suffix in _HEADER_SUFFIXES)
