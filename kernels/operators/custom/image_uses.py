"""Finds the functions with which a kernel reads and writes an image, since those decide the format that it needs."""

import functools
import re
from typing import NamedTuple

from clspool.kernels.authoring.headers import find_headers
from clspool.kernels.authoring.program import Program
from clspool.kernels.operators.custom.source import code_of

_ACCESS = re.compile(r"(read|write)_image(f|h|i|ui)")
_CALL = re.compile(r"\b(\w+)\s*\(")
_MACRO = re.compile(r"^[ \t]*#\s*define\s+(\w+)(?:\(([^)]*)\))?(.*)", re.M)


class _Definition(NamedTuple):
    """A function or macro, with the names of its parameters. A macro that has none stands for its `body`."""

    parameters: list[str] | None
    body: str


def suffixes_used(program: Program, kernel: str, image: str, *, is_written: bool) -> set[str]:
    """Of "f", "i" and "ui", those of the `read_image` and `write_image` calls on the kernel's parameter `image`.

    If no such call is found, they are those of all the source's reads, or writes.
    """
    code = _whole_code(program)
    definitions = _definitions(code)
    waiting, seen, names = [(each.body, image) for each in definitions.get(kernel, ())], set(), set[str]()
    while waiting:
        body, name = use = waiting.pop()
        if use in seen:
            continue
        seen.add(use)
        for call in _CALL.finditer(body):
            arguments = [each.strip("() \t\n") for each in _split(body[call.end() : _closing(body, call.end())])]
            aliases = [each.body.strip() for each in definitions.get(call[1], ()) if each.parameters is None]
            for callee in (call[1], *aliases):
                if arguments[0] == name and _ACCESS.fullmatch(callee):
                    names.add(callee)
                for parameters, inner in definitions.get(callee, ()):
                    passed = [own for own, given in zip(parameters or (), arguments, strict=False) if given == name]
                    waiting += [(inner, each) for each in passed]
    if not names and re.search(r"_image\s*##", code):
        return {"f", "i", "ui"}
    found = _ACCESS.findall(" ".join(names) or code)
    return {suffix.replace("h", "f") for way, suffix in found if names or (way == "write") == is_written}


@functools.lru_cache(maxsize=256)
def asks_for_rows(program: Program, kernel: str) -> bool:
    """Whether the kernel, or a function or macro that it uses, calls `get_global_id(1)`."""
    definitions, waiting = _definitions(_whole_code(program)), [kernel]
    while waiting:
        for _, body in definitions.pop(waiting.pop(), ()):
            if re.search(r"get_global_id\s*\(\s*1", body):
                return True
            waiting += re.findall(r"\w+", body)
    return False


def _whole_code(program: Program) -> str:
    """With the headers, and the macros that the options define."""
    macros = [f"#define {name} {body}" for name, body in re.findall(r"-D\s*([^\s=]+)=(\S+)", " ".join(program.options))]
    text = "\n".join([*macros, find_headers(program.source, program.options).text, program.source])
    return code_of(text.replace("\\\n", " "))


def _definitions(code: str) -> dict[str, list[_Definition]]:
    """There may be several of one name, under different conditions."""
    found: dict[str, list[_Definition]] = {}
    for macro in _MACRO.finditer(code):
        found.setdefault(macro[1], []).append(_Definition(None if macro[2] is None else _names(macro[2]), macro[3]))
    for call in _CALL.finditer(code):
        end = _closing(code, call.end())
        if call[1] not in ("if", "for", "while", "switch") and (brace := re.compile(r"\)\s*\{").match(code, end)):
            body = code[brace.end() : _closing(code, brace.end())]
            found.setdefault(call[1], []).append(_Definition(_names(code[call.end() : end]), body))
    return found


def _names(parameters: str) -> list[str]:
    return ["".join(re.findall(r"\w+", each)[-1:]) for each in _split(parameters)]


def _closing(code: str, start: int) -> int:
    """The position of the bracket that closes the one before `start`."""
    depth = 1
    for bracket in re.compile(r"[(){}]").finditer(code, start):
        depth += 1 if bracket[0] in "({" else -1
        if depth == 0:
            return bracket.start()
    return len(code)


def _split(arguments: str) -> list[str]:
    parts, depth = [""], 0
    for token in re.split(r"([(),])", arguments):
        depth += (token == "(") - (token == ")")
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return parts
