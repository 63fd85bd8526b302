"""Reads a kernel's file, with its headers written in.

The operator then holds all its source, so it runs on a cluster's other machines, and its kernel can be adapted to
batches wherever that is defined. Comments say where each part came from, since NVIDIA's messages ignore `#line`.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from clspool.kernels.authoring.headers import split_options
from clspool.kernels.authoring.program import FROM_FILE
from clspool.kernels.operators.custom.source import code_of

_DIRECTIVE = re.compile(r"\s*#\s*(pragma\s+once|\w+)")
_HEADER_NAME = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)')
_GUARD = re.compile(r"\s*#\s*(?:ifndef\s+|if\s*!\s*defined\s*\(?\s*)(\w+)[\s)]*#\s*define\s+\1\b")


def read_source(path: os.PathLike[str], options: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The text, and the options with those added that let the compiler find any header that is not written in."""
    reader = _Reader([*(each.absolute() for each in split_options(options)[0]), Path(path).absolute().parent])
    text = reader.expand(Path(path).absolute(), is_certain=True)
    return text, (*options, *(word for folder in reader.folders for word in ("-I", f'"{folder}"')))


class _Reader:
    def __init__(self, searched: Sequence[Path]) -> None:
        self.folders: dict[Path, None] = {}  # those of the files with an include that is left to the compiler
        self._searched = searched
        self._undefined: set[str] = set()
        self._open: list[Path] = []
        self._included: set[Path] = set()  # headers that would be empty from here on

    def expand(self, path: Path, *, is_certain: bool) -> str:
        """`is_certain` says that no `#if` is around it."""
        text, identity = path.read_text(encoding="utf-8-sig", errors="replace"), path.resolve()
        if "\0" in text:
            raise ValueError(f"{path} is not text in UTF-8")
        code = code_of(text)
        self._undefined.update(re.findall(r"#\s*undef\s+(\w+)", code))
        is_once, has_guard = bool(re.search(r"^\s*#\s*pragma\s+once\b", code, re.M)), _has_guard(code)
        is_single = is_once or (has_guard and self._undefined.isdisjoint(_GUARD.findall(code)[:1]))
        if is_single and (identity in self._included or identity in self._open):
            return ""
        if identity in self._open:  # it includes itself, and only the compiler knows how often
            self.folders[path.parent] = None
            return f'#include "{path}"'
        if is_single and is_certain:
            self._included.add(identity)

        self._open.append(identity)
        lines, depth = [_place(path, 1)], -has_guard
        for number, (line, bare) in enumerate(zip(text.split("\n"), code.split("\n"), strict=True), 1):
            word = directive[1] if (directive := _DIRECTIVE.match(bare)) else ""
            depth += word.startswith("if") - (word == "endif")
            if word.endswith("once"):
                line = re.sub(r"#\s*pragma\s+once", "", line, count=1)
            elif word == "include" and (found := self._find(line, path)):
                header, rest = found
                own = self.expand(header, is_certain=is_certain and depth <= 0)
                line = f"{own}\n{_place(path, number)}\n{rest}"
            lines.append(line)
        self._open.pop()
        if is_once:
            guard = f"CLSPOOL_ONCE_{hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]}"
            lines = [f"#ifndef {guard}\n#define {guard}", *lines, "\n#endif"]
        return "\n".join(lines) + "\n"

    def _find(self, line: str, includer: Path) -> tuple[Path, str] | None:
        """The header, and the rest of the line."""
        if match := _HEADER_NAME.match(line):
            for folder in (includer.parent, *self._searched) if match[1] else self._searched:
                if (header := folder / (match[1] or match[2])).is_file():
                    return header, line[match.end() :]
        else:  # a macro gives its name
            self.folders |= dict.fromkeys((includer.parent, self._searched[-1]))
        return None


def _has_guard(code: str) -> bool:
    """Whether all of the header lies in one `#ifndef X`, `#define X` and `#endif`."""
    depth = 0
    for match in re.finditer(r"^\s*#\s*(if|el|endif)", code, re.M) if _GUARD.match(code) else ():
        depth += (match[1] == "if") - (match[1] == "endif")
        if depth == 0 or (depth == 1 and match[1] == "el"):
            return depth == 0 and not code[match.end() :].strip()
    return False


def _place(path: Path, line: int) -> str:
    name = " ".join(os.fsencode(path).decode(errors="replace").splitlines()).replace("*/", "* /")
    return f"{FROM_FILE}{name}:{line}"
