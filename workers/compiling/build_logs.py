"""Turns what a compiler printed into the message of a `BuildError`."""

import re
from importlib.resources import files

from clspool.kernels.authoring.program import FROM_FILE, WRITTEN_AS_EXPRESSION, Program
from clspool.workers.quirks.include_folders import restore_folders

_ERRORS_SHOWN = 10
_LOG = re.compile(r"Build on <.*?>:\n(.*?)(\(options: |\Z)", re.DOTALL)
_NOISE = re.compile(
    r" <Spelling=[^>]*>"
    r"|<unknown>:0:0: \d+ instructions in function"
    r"|Device .* failed to build.*"
    r"|.*is a kernel, so overriding noinline.*"
)
_PLACE = r"(?P<file>.+?):(?P<line>\d+):(?P<column>\d+):"
# Clang's own form, and PoCL's.
_ERRORS = [
    re.compile(rf"^{_PLACE} (?:fatal )?error: (?P<text>.*)", re.MULTILINE),
    re.compile(rf"^error: {_PLACE} (?P<text>.*)", re.MULTILINE),
]
# What drivers call the source that they were given, as opposed to a file that it includes.
_MAIN_FILE = re.compile(r".*tempfile[^/]*\.cl|<kernel>|<source>|input\.cl|program_source|.*CompileSource|\d+")


def explain_failure(program: Program, message: str) -> str:
    """The compiler's errors in one form for all drivers, or its whole log if that form is not found."""
    message = restore_folders(message, program.options)
    found = _LOG.search(message)
    log = _NOISE.sub("", found[1] if found else "").strip() or message
    errors = [error for pattern in _ERRORS for error in pattern.finditer(log)]
    if not errors:
        return f"{program.name} did not compile:\n{log}"
    if WRITTEN_AS_EXPRESSION in program.source:
        # The name shows the expression. It is expanded many times, on lines that its author never saw.
        return f"{program.name} did not compile: {errors[0]['text']}"
    lines = re.split(r"\r\n|\r|\n", program.source)
    hidden = _lines_before_the_authors(program.source)
    shown = list(dict.fromkeys(_show(error, lines, hidden) for error in errors))
    if len(shown) > _ERRORS_SHOWN:
        shown[_ERRORS_SHOWN:] = [f"and {len(shown) - _ERRORS_SHOWN} more"]
    return "\n".join([f"{program.name} did not compile:", *shown])


def _lines_before_the_authors(source: str) -> int:
    """Those of the defines and the prelude, if `load_program` made the source."""
    prelude = files("clspool.kernels.authoring").joinpath("prelude.cl").read_text(encoding="utf-8")
    defines, found, _ = source.partition(prelude + "\n")
    return (defines + found).count("\n") if found else 0


def _show(error: re.Match[str], lines: list[str], hidden: int) -> str:
    line, column = int(error["line"]), int(error["column"])
    if not _MAIN_FILE.fullmatch(error["file"]):
        return f"{error['file']}:{line}:{column}: {error['text']}"
    place = f"line {line - hidden}" if line > hidden else f"prelude line {line}"
    for distance, text in enumerate(reversed(lines[: max(line - 1, 0)])):
        if text.startswith(FROM_FILE):
            file, _, first = text.removeprefix(FROM_FILE).rpartition(":")
            place = f"{file}:{int(first) + distance}"
            break
    heading = f"{place}:{column}: {error['text']}"
    if not 1 <= line <= len(lines):
        return heading
    indent = re.sub(r"[^\t]", " ", lines[line - 1][: column - 1])
    return f"{heading}\n    {lines[line - 1]}\n    {indent}^"
