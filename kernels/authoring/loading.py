"""Assembles a `Program` from defines, the prelude and `.cl` files."""

import os
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeAlias

from clspool.kernels.authoring.headers import find_headers
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target

Defines: TypeAlias = dict[str, str | int | None]

_PRELUDE = Path(__file__).with_name("prelude.cl")
_ROUNDINGS = Path(__file__).with_name("roundings.cl")
_BUILT_IN = f"{Path(__file__).parents[1]}{os.sep}"


def load_program(
    target: Target,
    *sources: Path | str,
    name: str,
    defines: Mapping[str, str | int | None] | None = None,
    options: tuple[str, ...] = (),
) -> Program:
    """Assemble a program for an operator of your own, with the prelude that defines `TENSOR`, `WINDOW` and their like.

    Parameters
    ----------
    target : Target
        The device, as `configure` is given it. For a CPU, `TARGET_CPU` is defined.
    *sources : Path or str
        Files, or OpenCL C as text. They follow the defines and the prelude, in this order.
    name : str
        What a `BuildError` calls the program.
    defines : mapping, optional
        Macros and their values. `True` is 1, and one that is `None` or `False` is left out. Each distinct program
        costs a compile, so pass sizes as kernel arguments instead.
    options : tuple of str
        The compiler's options, such as `-I` with a folder of headers.

    Returns
    -------
    Program
        For a `Configuration` or a launch. A device compiles it at first use.

    Examples
    --------
    >>> source = "kernel void fill(TENSOR(int, out)) { *DATA(out, 0) = VALUE; }"
    >>> program = k.load_program(k.Target(), source, name="Fill", defines={"VALUE": 7})
    >>> "#define VALUE 7" in program.source
    True
    """
    lines = define_lines({"TARGET_CPU": target.is_cpu, **(defines or {})})
    if "misrounds_doubles" in target.features:
        lines.append(_read(_ROUNDINGS))
    texts = [_read(source) if isinstance(source, Path) else source for source in (_PRELUDE, *sources)]
    text = _joined(*lines, *texts)
    # -w turns warnings off, since PoCL would print them to the process's stderr.
    return Program(text, ("-w", *find_headers(text, options).options), name)


def define_lines(defines: Mapping[str, str | int | None]) -> list[str]:
    return [
        f"#define {macro} {1 if value is True else value}"
        for macro, value in defines.items()
        if value is not None and value is not False
    ]


@lru_cache(maxsize=256)
def _joined(*texts: str) -> str:
    """Each shape has a plan of its own. This way they share one string, whose hash is computed once."""
    return "\n".join(texts)


def _read(path: Path) -> str:
    """A user's file is read each time, since it may have been edited."""
    return _read_built_in(path) if str(path).startswith(_BUILT_IN) else path.read_text(encoding="utf-8-sig")


@cache
def _read_built_in(path: Path) -> str:
    return path.read_text(encoding="utf-8")
