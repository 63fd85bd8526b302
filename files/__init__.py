"""Arrays to and from files. A file's content decides its kind, not its name.

The libraries behind a format are imported when a file first needs them.
"""

# Paths are strings here: making a Path for each small file would cost more than its system call.
# ruff: noqa: PTH123

import contextlib
import functools
import io
import os
import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from clspool.engine.stored import StoredArray
from clspool.errors import Error, FormatError
from clspool.files.colour import to_grey
from clspool.files.contents import Contents, LabelledArray
from clspool.files.hdf5 import read_hdf5
from clspool.files.options import DECODE_LIMIT, SMALL_BYTES, ReadOptions
from clspool.files.volumes import ZARR_METADATA, is_zarr, split_dataset
from clspool.files.zarr import check_zarr, create_zarr, read_zarr, write_zarr

__all__ = [
    "DECODE_LIMIT",
    "ZARR_METADATA",
    "Contents",
    "LabelledArray",
    "ReadOptions",
    "StoredArray",
    "check_zarr",
    "create_zarr",
    "is_data",
    "is_zarr",
    "read",
    "read_contents",
    "split_dataset",
    "write",
    "write_zarr",
]

_HEAD_BYTES = 512
_HDF5_SUFFIXES = (".h5", ".hdf5")  # they count, since an HDF5 file may begin with a block of the user's
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
    *(".jp2", ".j2k", ".jls", ".jxl", ".avif", ".npy", ".npz", ".msgpack", *_HDF5_SUFFIXES),
)
_READERS = {
    "PNG": (rb"\x89PNG\r\n\x1a\n", "png:read_png"),
    "JPEG": (rb"\xff\xd8\xff", "jpeg:read_jpeg"),
    "JPEG 2000": (rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51", "jpeg:read_jpeg_2000"),
    "JPEG XL": (rb"\0\0\0\x0cJXL \r\n\x87\n|\xff\x0a", "jpeg:read_jpeg_xl"),
    "AVIF": (rb"\0\0\0.ftyp(.{4}){0,8}avi[fs]", "pictures:read_avif"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "tiff:read_tiff"),
    "BMP": (rb"BM.{12}[\x0c-\x7c]\0\0\0", "pictures:read_bmp"),
    "WebP": (rb"RIFF.{4}WEBP", "pictures:read_webp"),
    "GIF": (rb"GIF8[79]a", "pictures:read_gif"),
    "PNM": (rb"P[1-6fF](\s+\d+\s+\d+\s|[\s\d]*#)", "pnm:read_pnm"),
    "npy": (rb"\x93NUMPY", "arrays:read_npy"),
    "npz": (rb"PK\x03\x04.{26}[^\0]+?\.npy", "arrays:read_npz"),  # a zip whose first member is an array
    "msgpack": (rb"[\x83-\x8f].*?(\xc4\x02nd\xc3|\xa7version|\xa7outputs)", "arrays:read_msgpack"),
}
_PATTERNS = {kind: re.compile(pattern, re.DOTALL) for kind, (pattern, _) in _READERS.items()}
_PATTERNS["HDF5"] = re.compile(rb"\x89HDF\r\n\x1a\n")
_WRITERS = {"tiff": "tiff_metadata:write_tiff", "png": "png:write_png"}


def is_data(path: str) -> bool:
    """Whether a run should take the file. A known suffix is enough, so that a damaged file is reported."""
    if path.lower().endswith(_SUFFIXES):
        return True
    try:
        with open(path, "rb") as file:
            return _kind_of(file.read(_HEAD_BYTES)) is not None
    except OSError:
        return is_zarr(path)


def read(path: str, options: ReadOptions) -> list[LabelledArray]:
    """Raises `FormatError`, or `OSError` if the file cannot be opened."""
    contents = read_contents(path, options)
    if contents.error is not None:
        raise FormatError(f"it holds no tensors, but the error of a failed job: {contents.error}")
    arrays = [each.named(options.axes) for each in contents.arrays]
    return [to_grey(each, options) for each in arrays] if options.grey else arrays


def read_contents(path: str, options: ReadOptions) -> Contents:
    """Like `read`, but it leaves the axes and colours to the reader, and keeps a msgpack result's other fields."""
    path, dataset = split_dataset(path)
    try:
        source = _open(path)
    except IsADirectoryError as error:
        if not is_zarr(path):
            raise IsADirectoryError(error.errno, "it is a folder, and not a Zarr array", path) from None
        with _decoding("Zarr"):
            return read_zarr(path, options)
    with source:
        head = source.read(_HEAD_BYTES)
        source.seek(0)
        kind = _kind_of(head) or ("HDF5" if head and path.lower().endswith(_HDF5_SUFFIXES) else None)
        if kind is None:
            raise FormatError("its content is none of " + ", ".join(_PATTERNS) if head else "the file is empty")
        if kind == "HDF5":
            with _decoding(kind):
                return read_hdf5(path, dataset, options)
        if dataset is not None:
            raise FormatError(f"its kind is {kind}, and only HDF5 has datasets; leave out :{dataset}")
        reader: Callable[[BinaryIO, ReadOptions], Contents] = _function(_READERS[kind][1])
        with _decoding(kind):
            return reader(source, options)


def write(file: BinaryIO, kind: str, labelled: LabelledArray) -> None:
    """`kind` is "tiff" or "png"."""
    _function(_WRITERS[kind])(file, labelled)


@contextlib.contextmanager
def _decoding(kind: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # decoders raise all sorts on damaged data
        raise FormatError(f"cannot decode it as {kind}: {str(error) or type(error).__name__}") from error


@functools.cache
def _function(name: str) -> Any:
    return pkgutil.resolve_name(f"{__name__}.{name}")


def _open(path: str) -> BinaryIO:
    """A small file is read in one call, since after each system call a thread has to wait for the GIL."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe may have taken the file's place
    try:
        size = os.fstat(descriptor).st_size
        if size <= SMALL_BYTES and len(data := os.read(descriptor, size)) == size:
            file = io.BytesIO(data)
            file.name = path  # an OME-TIFF may refer to itself by it
            return file
    finally:
        os.close(descriptor)
    return open(path, "rb")


def _kind_of(head: bytes) -> str | None:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.match(head)), None)
