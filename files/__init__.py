"""Arrays to and from files. A file's content decides its kind, not its name.

A format's module, and the libraries behind it, are imported when a file first needs them.
"""

# Paths are strings here: making a Path for each small file would cost more than its system call.
# ruff: noqa: PTH123

import functools
import io
import os
import pkgutil
import re
from collections.abc import Callable
from typing import Any, BinaryIO

from clspool.errors import Error, FormatError
from clspool.files.colour import to_grey
from clspool.files.contents import Contents, LabelledArray
from clspool.files.options import SMALL_BYTES, ReadOptions

__all__ = ["Contents", "LabelledArray", "ReadOptions", "is_data", "read", "read_contents", "write"]

_HEAD_BYTES = 512
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
    *(".jp2", ".j2k", ".jls", ".jxl", ".avif", ".npy", ".npz", ".msgpack"),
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
_WRITERS = {"tiff": "tiff_metadata:write_tiff", "png": "png:write_png"}


def is_data(path: str) -> bool:
    """Whether a run should take the file. A known suffix is enough, so that a damaged file is reported."""
    if path.lower().endswith(_SUFFIXES):
        return True
    try:
        with open(path, "rb") as file:
            return _kind_of(file.read(_HEAD_BYTES)) is not None
    except OSError:
        return False


def read(path: str, options: ReadOptions) -> list[LabelledArray]:
    """Raises `FormatError`, or `OSError` if the file cannot be opened."""
    contents = read_contents(path, options)
    if contents.error is not None:
        raise FormatError(f"it holds no tensors, but the error of a failed job: {contents.error}")
    arrays = [each.named(options.axes) for each in contents.arrays]
    return [to_grey(each, options) for each in arrays] if options.grey else arrays


def read_contents(path: str, options: ReadOptions) -> Contents:
    """Like `read`, but it leaves the axes and colours to the reader, and keeps a msgpack result's other fields."""
    with _open(path) as source:
        head = source.read(_HEAD_BYTES)
        source.seek(0)
        if (kind := _kind_of(head)) is None:
            raise FormatError("its content is none of " + ", ".join(_READERS) if head else "the file is empty")
        reader: Callable[[BinaryIO, ReadOptions], Contents] = _function(_READERS[kind][1])
        try:
            return reader(source, options)
        except (Error, MemoryError):
            raise
        except Exception as error:  # decoders raise all sorts on damaged data
            raise FormatError(f"cannot decode it as {kind}: {str(error) or type(error).__name__}") from error


def write(file: BinaryIO, kind: str, labelled: LabelledArray) -> None:
    """`kind` is "tiff" or "png"."""
    _function(_WRITERS[kind])(file, labelled)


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
