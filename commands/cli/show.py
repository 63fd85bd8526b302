"""`clspool show`: prints a file's arrays, and saves a picture of them."""

import json
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from clspool import files
from clspool.commands.cli.options import FAILED, AsJson, DecodeLimit, reporting_errors
from clspool.commands.cli.text import escape, escape_lines, print_stderr, print_stdout
from clspool.commands.folder_run.errors import UsageError, cause_of
from clspool.errors import Error, FormatError

_READ_WHOLE = 256 << 20  # the most bytes of a volume


def show(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", readable=False, help="Any file, Zarr array or dataset that `run` reads.")
    ],
    picture: Annotated[
        Path | None,
        typer.Option("--save", "-o", metavar="PICTURE", help="Save the tensors side by side, as in view.png."),
    ] = None,
    decode_limit: DecodeLimit = files.DECODE_LIMIT,
    as_json: AsJson = False,
) -> None:
    """Print the tensors in a file, and save a picture of them."""
    with reporting_errors():
        contents = _load(file, decode_limit)
        facts = _facts(contents)
        print_stdout(json.dumps(facts, indent=2) if as_json else _text(facts, contents))
        if contents.error is not None:
            raise typer.Exit(FAILED)
        if picture is not None:
            _save(contents.arrays, picture, file)


def _load(file: Path, limit: int) -> files.Contents:
    if not (Path(files.split_dataset(str(file))[0]).is_file() or files.is_zarr(str(file))):
        raise UsageError(f"there is no file {file}")
    try:
        read_options = files.ReadOptions(
            limit, map_file=lambda huge: mmap.mmap(huge.fileno(), 0, access=mmap.ACCESS_READ), lazy_above=_READ_WHOLE
        )
        return files.read_contents(str(file), read_options)
    except (Error, OSError) as error:
        raise FormatError(f"{file}: {cause_of(error)}") from None


def _facts(contents: files.Contents) -> dict[str, Any]:
    # Imported here, so that other commands and --help need not load Pillow.
    from clspool.files.viewing import finite_range

    tensors = []
    for index, (array, axes, _) in enumerate(contents.arrays):
        low, high = finite_range(array) or (None, None)
        tensors.append({"dtype": array.dtype.name, "shape": array.shape, "min": low, "max": high})
        if contents.names:
            tensors[-1]["name"] = contents.names[index]
        if axes and "Y" in axes:
            tensors[-1]["axes"] = axes
    return {
        "version": 1,
        "id": contents.id if isinstance(contents.id, str | int | None) else repr(contents.id),
        "device": contents.device,
        "error": None if contents.error is None else str(contents.error),
        "tensors": tensors,
    }


def _text(facts: dict[str, Any], contents: files.Contents) -> str:
    from clspool.files.viewing import text_of

    lines = [f"{key}: {escape_lines(str(facts[key]))}" for key in ("id", "device", "error") if facts[key] is not None]
    for index, (tensor, labelled) in enumerate(zip(facts["tensors"], contents.arrays, strict=True)):
        values = "" if tensor["min"] is None else f", from {tensor['min']} to {tensor['max']}"
        axes = f", axes {escape(tensor['axes'])}" if "axes" in tensor else ""
        lines.append(f"{escape(tensor.get('name', str(index)))}: {tensor['dtype']} {tensor['shape']}{values}{axes}")
        lines.append(text_of(labelled.array))
    return "\n".join(lines)


def _save(arrays: Sequence[files.LabelledArray], path: Path, source: Path) -> None:
    from clspool.files.viewing import side_by_side

    if path.exists() and path.samefile(files.split_dataset(str(source))[0]):
        raise UsageError(f"the picture would overwrite {source}; give it another name")
    picture = side_by_side(arrays)
    try:
        picture.save(path)
    except (ValueError, KeyError):  # the latter for a kind that Pillow only reads
        raise UsageError(f"{path} has no picture's suffix; use one such as .png") from None
    except OSError as error:
        raise Error(f"cannot save {path}: {cause_of(error)}") from None
    print_stderr(f"Saved {escape(str(path))}")
