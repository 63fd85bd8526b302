"""Assembles a `Program` from defines, the prelude and `.cl` files."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TypeAlias

from clspool.kernels.authoring.headers import find_headers
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target

Defines: TypeAlias = dict[str, str | int | None]

_PRELUDE = Path(__file__).with_name("prelude.cl")
_BUILT_IN = f"{Path(__file__).parents[1]}{os.sep}"


def load_program(
    target: Target,
    *sources: Path | str,
    name: str,
    defines: Mapping[str, str | int | None] | None = None,
    options: tuple[str, ...] = (),
) -> Program:
    """Join `defines`, the prelude (`TENSOR`, `WINDOW` and their like) and `sources`: files or text.

    A define that is `None` or `False` is left out. Each distinct program costs a compile, so pass
    sizes as kernel arguments and never as defines.
    """
    macros = {"TARGET_CPU": target.is_cpu, **(defines or {})}
    lines = [
        f"#define {macro} {1 if value is True else value}"
        for macro, value in macros.items()
        if value is not None and value is not False
    ]
    texts = [_read(source) if isinstance(source, Path) else source for source in (_PRELUDE, *sources)]
    text = "\n".join([*lines, *texts])
    # -w turns warnings off, since PoCL would print them to the process's stderr.
    return Program(text, ("-w", *find_headers(text, options).options), name)


def _read(path: Path) -> str:
    """A user's file is read each time, since it may have been edited."""
    return _read_built_in(path) if str(path).startswith(_BUILT_IN) else path.read_text(encoding="utf-8-sig")


@cache
def _read_built_in(path: Path) -> str:
    return path.read_text(encoding="utf-8")
