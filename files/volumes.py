"""What Zarr and HDF5 have in common: telling them by their paths, picking an array, and naming its axes."""

# Paths are strings here: making a Path for each small file would cost more than its system call.
# ruff: noqa: PTH113, PTH118

import importlib
import os
import re
from collections.abc import Sequence
from typing import Any, cast

from clspool.engine.stored import StoredArray
from clspool.errors import FormatError
from clspool.files.contents import Contents, LabelledArray, Metadata
from clspool.files.options import ReadOptions
from clspool.kernels.authoring.dtypes import C_TYPES, Array, native
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.boxes import whole

ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")

_MOST_LISTED = 20
# The first name is the one that is written.
_AXIS_NAMES = {
    "X": ("x", "column", "col", "width", "lon", "longitude"),
    "Y": ("y", "row", "height", "lat", "latitude"),
    "Z": ("z", "depth", "plane"),
    "T": ("t", "time"),
    "C": ("c", "channel", "channels"),
    "B": ("band", "bands"),
    "S": ("colour", "color", "rgb", "rgba"),
}
_LETTERS = {name: letter for letter, names in _AXIS_NAMES.items() for name in names}


def is_zarr(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in ZARR_METADATA)


def split_dataset(path: str) -> tuple[str, str | None]:
    """The two parts of `file.h5:/dataset`. A path that exists has no second part, whatever colons it holds."""
    if ":" in path and not os.path.lexists(path):
        for colon in re.finditer(":", path):
            if os.path.isfile(path[: colon.start()]):
                return path[: colon.start()], path[colon.end() :]
    return path, None


def import_extra(library: str, kind: str) -> Any:
    try:
        return importlib.import_module(library)
    except ImportError as error:
        raise FormatError(f"{kind} needs {library}; install it with: pip install 'clspool[volumes]'") from error


def pick(names: Sequence[str], options: ReadOptions, noun: str, prefix: str) -> str:
    """The one array among a file's `names`. After `prefix`, a name is a path that leads to its array."""
    if not names:
        raise FormatError(f"it holds no {noun}")
    if len(names) > 1 and options.series is None:
        raise FormatError(f"it holds {len(names)} {noun}s: {listed(names)}; name one, as in {prefix}{names[0]}")
    return options.select_series(names)[0]


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")


def volume_contents(source: Any, name: str | None, axis_names: object, options: ReadOptions) -> Contents:
    """`source` is the library's array, and `name` its path within a group."""
    if native(source.dtype) not in C_TYPES:
        held = "records" if source.dtype.names else "strings or objects" if source.dtype.kind in "OSUT" else "values"
        raise FormatError(f"it holds {held} of dtype {source.dtype}; they must be booleans or numbers of 8 to 64 bits")
    stored = StoredArray(source, "its data")
    if stored.size and source.chunks and (chunk := TensorInfo(source.chunks, stored.dtype)).nbytes > options.limit:
        options.check_and_reserve(chunk.nbytes)
    if options.lazy_above is not None and stored.nbytes > options.lazy_above:
        array = cast(Array, stored)
    else:
        options.check_and_reserve(stored.nbytes)
        array = stored.read(whole(stored.shape))
    names = None
    if isinstance(axis_names, list | tuple) and len(axis_names) == stored.ndim and any(axis_names):
        names = tuple([each if each and isinstance(each, str) else None for each in axis_names])
    metadata = Metadata(chunks=source.chunks, axis_names=names)
    return Contents([LabelledArray(array, _axes_of(names or ()), metadata)], names=[name] if name else None)


def axis_names_of(labelled: LabelledArray) -> list[str | None]:
    """Those of its input, where they still fit, or else names for its letters."""
    array, axes, metadata = labelled
    names = [_AXIS_NAMES.get(letter, (None,))[0] for letter in axes or "Q" * array.ndim]
    if metadata.axis_names is None or len(metadata.axis_names) != array.ndim:
        return names
    return [own or name for own, name in zip(metadata.axis_names, names, strict=True)]


def _axes_of(names: Sequence[str | None]) -> str | None:
    letters = [_LETTERS.get((name or "").lower(), "Q") for name in names]
    axes = "".join(letter if letters.count(letter) == 1 else "Q" for letter in letters)
    return axes if axes.strip("Q") else None
