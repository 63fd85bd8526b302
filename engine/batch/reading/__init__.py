"""Reads any supported file as the inputs of one job. A file's content decides its kind, not its name."""

# Making a Path for each file would cost more than the system call.
# ruff: noqa: PTH123

import io
import os
import re
from collections.abc import Callable
from typing import BinaryIO, TypeAlias

from clspool.engine.batch.reading.arrays import read_msgpack, read_npy, read_npz
from clspool.engine.batch.reading.pictures import read_picture
from clspool.engine.batch.reading.pngs import read_png
from clspool.engine.batch.reading.request import SMALL_BYTES, Request
from clspool.engine.batch.reading.tiffs import read_tiff
from clspool.engine.results import Result
from clspool.kernels.errors import Error, FormatError
from clspool.kernels.model.dtypes import Array

__all__ = ["Request", "is_data", "read", "read_result"]

Reader: TypeAlias = Callable[[BinaryIO, Request], Result]

_HEAD_BYTES = 512
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".npy", ".npz", ".msgpack")
_SIGNATURES: dict[str, tuple[bytes, Reader]] = {
    "PNG": (rb"\x89PNG\r\n\x1a\n", read_png),
    "JPEG": (rb"\xff\xd8\xff", read_picture),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", read_tiff),
    "BMP": (rb"BM.{12}[\x0c-\x7c]\0\0\0", read_picture),
    "WebP": (rb"RIFF.{4}WEBP", read_picture),
    "npy": (rb"\x93NUMPY", read_npy),
    "npz": (rb"PK\x03\x04.{26}[^\0]+?\.npy", read_npz),  # a zip whose first member is an array
    "msgpack": (rb"[\x83-\x8f].*?(\xc4\x02nd\xc3|\xa7version|\xa7outputs)", read_msgpack),
}
_PATTERNS = {kind: re.compile(pattern, re.DOTALL) for kind, (pattern, _) in _SIGNATURES.items()}


def is_data(path: str) -> bool:
    """A file with a data suffix counts whatever it holds, so that a damaged one is reported."""
    if path.lower().endswith(_SUFFIXES):
        return True
    try:
        with open(path, "rb") as file:
            return _kind_of(file.read(_HEAD_BYTES)) is not None
    except OSError:
        return False


def read(path: str, request: Request) -> list[Array]:
    """Raises `FormatError`, or `OSError` if the file cannot be opened. Large arrays are memory-mapped."""
    result = read_result(path, request)
    if result.error is not None:
        raise FormatError(f"it holds no tensors, but the error of a failed job: {result.error}")
    return list(result.outputs)


def read_result(path: str, request: Request) -> Result:
    """As `read`, and with the id, device and error of a msgpack result."""
    with _open(path) as source:
        head = source.read(_HEAD_BYTES)
        source.seek(0)
        if (kind := _kind_of(head)) is None:
            found = "its content is none of " + ", ".join(_SIGNATURES) if head else "the file is empty"
            raise FormatError(found)
        try:
            return _SIGNATURES[kind][1](source, request)
        except (Error, MemoryError):
            raise
        except Exception as error:  # decoders raise all sorts on damaged data
            raise FormatError(f"cannot decode it as {kind}: {str(error) or type(error).__name__}") from error


def _open(path: str) -> BinaryIO:
    """Each system call gives up the GIL, which is slow to win back. So a small file is read at once."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        size = os.fstat(descriptor).st_size
        if size <= SMALL_BYTES and len(data := os.read(descriptor, size)) == size:
            return io.BytesIO(data)
    finally:
        os.close(descriptor)
    return open(path, "rb")


def _kind_of(head: bytes) -> str | None:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.match(head)), None)
