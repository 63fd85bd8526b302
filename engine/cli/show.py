"""`clspool show`."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from clspool.engine.batch.errors import UsageError, cause_of
from clspool.engine.cli.options import DECODE_LIMIT, FAILED, AsJson, DecodeLimit, reporting_errors
from clspool.engine.cli.text import note, plain, plain_lines, say
from clspool.engine.results import Result
from clspool.kernels.errors import Error, FormatError
from clspool.kernels.model.dtypes import Array


def show(
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False, help="Any file that `run` reads.")],
    picture: Annotated[
        Path | None,
        typer.Option("--save", "-o", metavar="PICTURE", help="Save the tensors side by side, as in view.png."),
    ] = None,
    decode_limit: DecodeLimit = DECODE_LIMIT,
    as_json: AsJson = False,
) -> None:
    """Print the tensors in a file, and save a picture of them."""
    with reporting_errors():
        result = _load(file, decode_limit)
        facts = _facts(result)
        say(json.dumps(facts, indent=2) if as_json else _text(facts, result))
        if result.error is not None:
            raise typer.Exit(FAILED)
        if picture is not None:
            _save(result.outputs, picture, file)


def _load(file: Path, limit: int) -> Result:
    # Imported here, so that other commands and --help need not load the image libraries.
    from clspool.engine.batch import reading

    if not file.is_file():
        raise UsageError(f"there is no file {file}")
    try:
        return reading.read_result(str(file), reading.Request(limit))
    except (Error, OSError) as error:
        raise FormatError(f"{file}: {cause_of(error)}") from None


def _facts(result: Result) -> dict[str, Any]:
    from clspool.engine.batch.viewing import finite_range

    tensors = []
    for array in result.outputs:
        low, high = finite_range(array) or (None, None)
        tensors.append({"dtype": array.dtype.name, "shape": array.shape, "min": low, "max": high})
    return {
        "version": 1,
        "id": result.id if isinstance(result.id, str | int | None) else repr(result.id),
        "device": result.device,
        "error": None if result.error is None else str(result.error),
        "tensors": tensors,
    }


def _text(facts: dict[str, Any], result: Result) -> str:
    lines = [f"{key}: {plain_lines(str(facts[key]))}" for key in ("id", "device", "error") if facts[key] is not None]
    for index, (tensor, array) in enumerate(zip(facts["tensors"], result.outputs, strict=True)):
        values = "" if tensor["min"] is None else f", from {tensor['min']} to {tensor['max']}"
        lines.append(f"{index}: {tensor['dtype']} {tensor['shape']}{values}")
        lines.append(np.array2string(array, threshold=100))
    return "\n".join(lines)


def _save(arrays: tuple[Array, ...], path: Path, source: Path) -> None:
    from clspool.engine.batch.viewing import side_by_side

    if path.exists() and path.samefile(source):
        raise UsageError(f"the picture would overwrite {source}; give it another name")
    picture = side_by_side(arrays)
    try:
        picture.save(path)
    except (ValueError, KeyError):  # the latter for a kind that Pillow only reads
        raise UsageError(f"{path} has no picture's suffix; use one such as .png") from None
    except OSError as error:
        raise Error(f"cannot save {path}: {cause_of(error)}") from None
    note(f"Saved {plain(str(path))}")
