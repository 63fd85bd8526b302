"""Reads Zarr arrays of formats 2 and 3 from a local folder, and creates them in format 3."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clspool.engine.stored import StoredArray
from clspool.errors import FormatError
from clspool.files.contents import Contents, LabelledArray
from clspool.files.options import ReadOptions
from clspool.files.volumes import axis_names_of, import_extra, is_zarr, pick, volume_contents
from clspool.kernels.graph.boxes import slices_of

_CHUNK_BYTES = 2 << 20
_KEPT_CHUNK_BYTES = range(64 << 10, (32 << 20) + 1)  # an input's chunks of such a size serve for its output too
_EFFORT = 1  # higher levels take several times as long, and save a few percent


def check_zarr() -> None:
    """Raises `FormatError` if the library is not installed."""
    import_extra("zarr", "Zarr")


def read_zarr(folder: str, options: ReadOptions) -> Contents:
    """An array, a group's only array, or an OME-Zarr image at full resolution."""
    zarr = import_extra("zarr", "Zarr")
    place = Path(folder).resolve()
    node, name = _open(zarr, place), None
    if isinstance(node, zarr.Group):
        images = [levels[0] for levels, _ in _pyramids(node.attrs)]
        arrays = images or sorted(path for path, each in node.members(None) if isinstance(each, zarr.Array))
        name = pick(arrays, options, "array", f"{folder.rstrip('/')}/")
        group, level, node = node, name, node[name]
    else:
        options.select_series([node])
        group, level = _open(zarr, place.parent) if is_zarr(str(place.parent)) else node, place.name
    if "pickle" in str([getattr(node.metadata, key, None) for key in ("filters", "compressor", "codecs")]).lower():
        raise FormatError("its chunks are pickled, and are never loaded; save it with another codec")
    stated: list[object] = [axes for levels, axes in _pyramids(group.attrs) if level in levels]
    stated += [getattr(node.metadata, "dimension_names", None), node.attrs.get("_ARRAY_DIMENSIONS")]
    return volume_contents(node, name, next(filter(None, stated), None), options)


def create_zarr(folder: str, like: LabelledArray) -> StoredArray:
    """An array in a new folder, with the shape, dtype and axes of `like`, whose values are not looked at."""
    zarr = import_extra("zarr", "Zarr")
    Path(folder).mkdir()
    names = axis_names_of(like)
    array = zarr.create_array(
        zarr.storage.LocalStore(Path(folder)),
        shape=like.array.shape,
        dtype=like.array.dtype.name,
        chunks=_chunks_for(like),
        compressors=zarr.codecs.BloscCodec(cname="zstd", clevel=_EFFORT, shuffle="shuffle"),
        dimension_names=names if any(names) else None,
        zarr_format=3,
    )
    return StoredArray(array, "the output")


def write_zarr(folder: str, labelled: LabelledArray) -> None:
    stored = create_zarr(folder, labelled)
    for box in stored.parts():
        stored.write(box, labelled.array[slices_of(box)])


def _open(zarr: Any, folder: Path) -> Any:
    """A store of our own choosing, since the library would take some names for addresses."""
    store = zarr.storage.LocalStore(folder, read_only=True)
    try:
        return zarr.open_array(store, mode="r")
    except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
        return zarr.open_group(store, mode="r", use_consolidated=False)


def _pyramids(attributes: Mapping[str, Any]) -> list[tuple[list[str], list[str]]]:
    """OME-Zarr's images: the paths of each one's levels, largest first, and the names of its axes."""
    try:
        return [
            (
                [level["path"] for level in (image["datasets"][0], *image["datasets"][1:])],
                [axis if isinstance(axis, str) else axis["name"] for axis in image.get("axes", "tczyx")],
            )
            for image in attributes.get("ome", attributes)["multiscales"]
        ]
    except (LookupError, TypeError):  # there are none, or the attribute follows another convention
        return []


def _chunks_for(like: LabelledArray) -> tuple[int, ...]:
    """The input's, so that the same tiles suit both. Or else near to cubes, but one frame or channel deep."""
    array, axes, metadata = like
    shape = [max(size, 1) for size in array.shape]
    if metadata.chunks and len(metadata.chunks) == len(shape):
        chunks = list(map(min, metadata.chunks, shape))
        if math.prod(chunks) * array.dtype.itemsize in _KEPT_CHUNK_BYTES:
            return tuple(chunks)
    leading = [axis for axis, letter in enumerate((axes or "")[:-2]) if letter in "TC"]
    while math.prod(shape) * array.dtype.itemsize > _CHUNK_BYTES:
        axis = next((axis for axis in leading if shape[axis] > 1), shape.index(max(shape)))
        shape[axis] = 1 << (shape[axis] - 1).bit_length() - 1  # the next lower power of two
    return tuple(shape)
