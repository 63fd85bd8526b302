"""Copies the headers that OpenCL C includes into its source, so that a program is the same wherever it is built.

Caches, ours and the drivers', know a program by its text, and another machine may lack the files. Conditions are still
the compiler's to decide: each `#include` is replaced where it stands, and one whose file is not found stays.
"""

import hashlib
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from clspool.kernels.authoring.macros import Macro, expand, parse_definition

MAIN = "<main>"  # the source's name in #line directives

_MAIN = f'"{MAIN}"'
_MOST_HEADERS = 5000
_MOST_NESTED = 100
_MOST_NESTED_IN_ITSELF = 3  # each level can multiply the text

_BLOCK_COMMENT = r"(?>/\*(?s:.*?)\*/)"
_COMMENT = rf"{_BLOCK_COMMENT}|//(?:\\\n|.)*"
_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
# Comments and literals are matched too, so that nothing in them is taken for a directive.
_DIRECTIVE = re.compile(
    rf"^(?:[ \t]|{_BLOCK_COMMENT})*#(?P<directive>(?:\\\n|{_COMMENT}|{_LITERAL}|.)*)|{_COMMENT}|{_LITERAL}", re.M
)
_HEADER_NAME = re.compile(r'"[^"]+"|<[^>]+>')
_HAS_INCLUDE = re.compile(rf"\b__has_include\s*\(\s*({_HEADER_NAME.pattern})\s*\)")
_GUARD = re.compile(r"ifndef (\w+)|if !\s*defined\b\s*\(?\s*(\w+)\s*\)?")
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)
_FOLDER_OPTION = re.compile(r"""(?<!\S)-I\s*(?:"(.*?)"|'(.*?)'|(.+?)(?= +-[\w-]| *$))""", re.M)


class Inlined(NamedTuple):
    """`options` has lost its `-I`, which drivers split at spaces. `missing` has the paths of headers not found."""

    source: str
    options: tuple[str, ...]
    missing: tuple[Path, ...] = ()


class Origin(NamedTuple):
    file: str
    line: int
    text: str


def inline_headers(source: str, options: Sequence[str]) -> Inlined:
    """Looks beside the header that includes a "name", then in the working folder, then in each `-I` folder."""
    folders, others = _split_options(options)
    if not re.search(r"#\s*include|__has_include", source):
        return Inlined(source, others)
    forced_folders, forced = _split_options([os.environ.get("PYOPENCL_BUILD_OPTIONS", "")])
    inliner = _Inliner([Path(), *folders, *forced_folders])
    for name, equals, value in re.findall(r"(?<!\S)-D\s*([^\s=]+)(=?)(\S*)", " ".join((*others, *forced))):
        inliner.define(f"{name} {value if equals else 1}".replace('\\"', '"'), f"#line 1 {_MAIN}\n")
    inliner.add(re.sub(r"\r\n?", "\n", source).removeprefix("\ufeff"), None)
    return Inlined("".join(inliner.pieces), others, tuple(inliner.missing))


def origins(source: str) -> list[Origin]:
    """Where each line of `source` comes from, by its `#line` directives. A directive itself has the number 0."""
    result, file, number = [], MAIN, 1
    for text in re.split(r"\r\n|\r|\n", source):
        if match := re.fullmatch(r'#line (\d+) "(.*)"', text):
            result.append(Origin(file, 0, text))
            file, number = match[2], int(match[1])
        else:
            result.append(Origin(file, number, text))
            number += 1
    return result


def _split_options(options: Sequence[str]) -> tuple[list[Path], tuple[str, ...]]:
    text = "\n".join(options)
    folders = [Path("".join(groups).replace("\\ ", " ")) for groups in _FOLDER_OPTION.findall(text)]
    others = filter(None, map(str.strip, _FOLDER_OPTION.sub("", text).split("\n"))) if folders else options
    return folders, tuple(others)


@dataclass
class _Branch:
    """An open `#if`. `defined` has the macros that are certain to be defined at this point of it."""

    defined: set[str]
    place: tuple[str, int] = ("", 0)
    guard: str | None = None  # the macro of an #ifndef
    is_dead: bool = False


class _Inliner:
    """Follows include guards, or else headers that include each other would never end."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.pieces: list[str] = []
        self.missing: dict[Path, None] = {}
        self._folders = folders
        self._texts: dict[Path, str | None] = {}
        self._open_files: list[str] = []
        self._count = 0
        self._branches = [_Branch(set())]
        self._ever_undefined: set[str] = set()
        self._defined_in: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
        # For each macro and each of its definitions, the pieces that follow it.
        self._definitions: defaultdict[str, dict[Macro | None, list[int]]] = defaultdict(lambda: {None: []})

    def add(self, text: str, path: Path | None, line: int = 1) -> None:
        name = _MAIN if path is None else _quoted(path)
        text = re.sub(r"\\[ \t]+\n", "\\\\\n", text + "\n\n")  # as compilers forgive a space after a backslash
        end = 0
        for match in _DIRECTIVE.finditer(text):
            if match["directive"] is None:
                continue
            self._write(text[end : match.start()])
            here = f"#line {line + text.count(chr(10), end, match.start())} {name}\n"
            line += text.count("\n", end, match.end()) + 1
            end = match.end() + 1
            self._directive(match, path, here, f"#line {line} {name}\n")
        self._write(text[end:])

    def define(self, text: str, resume: str) -> None:
        if definition := parse_definition(text):
            self._branches[-1].defined.add(definition[0])
            self._defined_in[definition[0]].add(self._branches[-1].place)
            self._note(*definition, resume)

    def _note(self, name: str, macro: Macro | None, resume: str) -> None:
        self._definitions[name].setdefault(macro, []).append(len(self.pieces))
        self.pieces += ["", resume]  # room for `_include_computed` to mark it

    def _write(self, text: str) -> None:
        if not self._branches[-1].is_dead:
            self.pieces.append(text)

    def _directive(self, match: re.Match[str], path: Path | None, here: str, resume: str) -> None:
        """`here` and `resume` are the `#line` directives for this line and the next."""
        code = re.sub(rf"({_LITERAL})|{_COMMENT}", lambda each: each[1] or " ", match["directive"].replace("\\\n", ""))
        keyword, rest = re.findall(r"^\s*(\w*)\s*(.*?)\s*$", code)[0]
        text = match[0] + "\n"
        if keyword.startswith(("if", "el", "endif")):
            self._branch(keyword, rest, (self._open_files[-1] if self._open_files else _MAIN, match.start()))
            text = _HAS_INCLUDE.sub(lambda each: "1" if self._find(each[1], path) else each[0], text)
            self.pieces += [text, resume]  # the compiler ignores a #line in a branch that it skips
        elif self._branches[-1].is_dead:
            return
        elif keyword == "include":
            if _HEADER_NAME.match(rest):
                self._include(rest, path, here + text)
            else:
                self._include_computed(rest, path, here + text)
            self.pieces.append(resume)
        else:
            self.pieces.append(text)
            if keyword == "define":
                self.define(rest, resume)
            elif keyword == "undef":
                self._ever_undefined.add(rest)
                self._note(rest, None, resume)

    def _branch(self, keyword: str, condition: str, place: tuple[str, int]) -> None:
        if not keyword.startswith("if") and len(self._branches) > 1:
            closed = self._branches.pop()
            # If only this branch defines its guard, then it has run either now or before.
            if keyword == "endif" and self._guarded_places(closed.guard) == {closed.place}:
                self._branches[-1].defined = closed.defined
        if keyword != "endif":
            outer = self._branches[-1]
            match = _GUARD.fullmatch(f"{keyword} {condition}")
            guard = match[1] or match[2] if match else None
            is_dead = outer.is_dead or (guard in outer.defined and place in self._guarded_places(guard))
            self._branches.append(_Branch(set(outer.defined), place, guard, is_dead))

    def _guarded_places(self, guard: str | None) -> set[tuple[str, int]]:
        """A macro with a value is no guard: as with `#ifndef M_PI`, the compiler may have defined it."""
        if guard is None or guard in self._ever_undefined:
            return set()
        has_value = any(macro and macro.body not in ("", "1") for macro in self._definitions.get(guard, ()))
        return set() if has_value else self._defined_in[guard]

    def _include(self, name: str, includer: Path | None, otherwise: str) -> None:
        if not (found := self._find(name, includer)):
            self.pieces.append(otherwise)
            return
        path, text = found
        real = os.path.realpath(path)
        self._count += 1
        if (
            self._count > _MOST_HEADERS
            or len(self._open_files) == _MOST_NESTED
            or self._open_files.count(real) == _MOST_NESTED_IN_ITSELF
        ):
            self.pieces.append(f"#error {name} is included too deeply or too often; give each header a guard\n")
            return
        once = f"CLSPOOL_ONCE_{hashlib.sha256(os.fsencode(real)).hexdigest()[:16]}"
        text, is_once = _PRAGMA_ONCE.subn(f"#define {once}", text)
        self._open_files.append(real)
        if is_once:
            self.add(f"#ifndef {once}\n{text}\n\n#endif", path, line=0)
        else:
            self.pieces.append(f"#line 1 {_quoted(path)}\n")
            self.add(text, path)
        self._open_files.pop()

    def _include_computed(self, text: str, includer: Path | None, otherwise: str) -> None:
        """Which definitions are in force depends on conditions. So each is marked, and the marks choose the file."""
        names = list(self._macros_behind(text))
        for name in names:
            for number, places in enumerate(self._definitions[name].values()):
                for place in places:
                    self.pieces[place] = f"#undef CLSPOOL_CASE_{name}\n#define CLSPOOL_CASE_{name} {number}\n"
        cases = defaultdict(list)
        choices = itertools.product(*(enumerate(self._definitions[name]) for name in names))
        for choice in itertools.islice(choices, _MOST_HEADERS):
            header = expand(text, {name: macro for name, (_, macro) in zip(names, choice, strict=True)}).strip()
            if self._find(header, includer):
                marks = (f"CLSPOOL_CASE_{name} == {number}" for name, (number, _) in zip(names, choice, strict=True))
                cases[header].append(" && ".join(marks))
        self.pieces.append("#if 0\n")
        for header, conditions in cases.items():
            self.pieces.append(f"#elif {' || '.join(conditions)}\n")
            self._branches.append(_Branch(set(self._branches[-1].defined)))
            self._include(header, includer, otherwise)
            self._branches.pop()
        self.pieces.append(f"#else\n{otherwise}#endif\n")

    def _macros_behind(self, text: str) -> Iterator[str]:
        words = list(dict.fromkeys(re.findall(r"\w+", text)))
        for word in words:  # which grows
            if word in self._definitions:
                yield word
                bodies = " ".join(macro.body for macro in self._definitions[word] if macro)
                words += [each for each in dict.fromkeys(re.findall(r"\w+", bodies)) if each not in words]

    def _find(self, name: str, includer: Path | None) -> tuple[Path, str] | None:
        if not (match := _HEADER_NAME.match(name)):
            return None
        beside = [includer.parent] if includer and name.startswith('"') else []
        paths = [folder / match[0][1:-1] for folder in (*beside, *self._folders)]
        for path in paths:
            if path not in self._texts:
                self._texts[path] = _read(path)
            if (text := self._texts[path]) is not None:
                return path, text
        self.missing |= dict.fromkeys(paths)
        return None


def _quoted(path: Path) -> str:
    return json.dumps(str(path.absolute()), ensure_ascii=False).encode(errors="replace").decode()


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except PermissionError:  # another header of this name must not stand in for it
        return "#error Permission denied" if os.path.lexists(path) else None
    except (OSError, ValueError):
        return None
