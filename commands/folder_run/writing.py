"""Writes a job's outputs as drafts: temporary files, which the run then moves into place."""

# Paths are strings here: making a Path for each small file would cost more than its system call.
# ruff: noqa: PTH108, PTH116, PTH123

import contextlib
import io
import itertools
import mmap
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from clspool import files
from clspool.commands.folder_run.errors import write_error
from clspool.commands.folder_run.formats import Format
from clspool.engine import msgpack_format
from clspool.errors import FormatError
from clspool.files import LabelledArray
from clspool.files.arrays import write_npy_header
from clspool.files.sizes import format_size
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo


class Draft(NamedTuple):
    path: str
    size: int


class DraftWriter:
    """Its drafts never share a name with those of another writer, in any process."""

    def __init__(self, folder: str, file_format: Format) -> None:
        self._prefix = f"{folder}/{secrets.token_hex(8)}-"
        self._serial = itertools.count()
        self._format = file_format

    def check(self, outputs: Sequence[TensorInfo]) -> None:
        """Refuse what the format cannot hold, before it is computed."""
        for info in outputs:
            if self._format is Format.MSGPACK and info.nbytes > msgpack_format.MAX_TENSOR_BYTES:
                raise FormatError(f"an output of {format_size(info.nbytes)} exceeds msgpack's 4 GiB; use --format npy")
            if self._format in (Format.TIFF, Format.PNG) and not info.size:
                raise FormatError(f"an output is {info}, and a picture cannot be empty; use --format npy")
            if self._format is Format.TIFF and info.dtype == bool and info.shape in ((), (1,)):
                raise FormatError("an output is a single bool, which tifffile cannot write; use --format npy")

    def write(self, name: str, outputs: Sequence[LabelledArray]) -> list[Draft]:
        with self._drafting() as paths:
            if self._format is Format.MSGPACK:
                # With no device named, a file's bytes do not depend on which worker took the job.
                arrays = [each.array for each in outputs]
                frame = msgpack_format.pack_result(os.fsencode(name).decode(errors="replace"), arrays, None, None)
                _write_bytes(self._name(paths), frame)
                return [Draft(paths[0], len(frame))]
            for labelled in outputs:
                with self._create(paths) as file:
                    files.write(file, self._format, labelled)
            return _drafts(paths)

    def stream(
        self, name: str, outputs: Sequence[TensorInfo], fill: Callable[[tuple[Array, ...]], Sequence[LabelledArray]]
    ) -> list[Draft]:
        """For outputs too large for memory: `fill` computes them straight into memory-mapped .npy files."""
        with self._drafting() as paths:
            arrays = fill(tuple(self._map(paths, info) for info in outputs))
            if self._format is Format.NPY:
                return _drafts(paths)
            drafts = self.write(name, arrays)
            _remove(paths)
            return drafts

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[list[str]]:
        paths: list[str] = []
        try:
            yield paths
        except Exception as error:
            _remove(paths)
            if isinstance(error, OSError):
                raise write_error(error) from error
            raise

    def _name(self, paths: list[str]) -> str:
        paths.append(f"{self._prefix}{next(self._serial)}")
        return paths[-1]

    def _create(self, paths: list[str]) -> BinaryIO:
        return open(
            self._name(paths), "x+b", buffering=io.DEFAULT_BUFFER_SIZE
        )  # a given size saves Python's isatty call

    def _map(self, paths: list[str], info: TensorInfo) -> Array:
        with self._create(paths) as file:
            write_npy_header(file, info)
            file.flush()
            start = file.tell()
            # Allocating now makes a full disk an OSError. While writing to the mapping it would be SIGBUS.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, start + info.nbytes)
            else:
                file.truncate(start + info.nbytes)
            return np.ndarray(info.shape, info.dtype, mmap.mmap(file.fileno(), 0), start)


def _drafts(paths: Sequence[str]) -> list[Draft]:
    return [Draft(path, os.stat(path).st_size) for path in paths]


def _remove(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # the run clears the folder at its end
            os.unlink(path)


def _write_bytes(path: str, data: bytes) -> None:
    """With fewer system calls than a file object makes."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)
