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
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np

from clspool import files
from clspool.commands.folder_run.errors import write_error
from clspool.commands.folder_run.formats import Format
from clspool.engine import msgpack_format
from clspool.errors import FormatError
from clspool.files import LabelledArray
from clspool.files.arrays import npy_header
from clspool.files.sizes import format_size
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo

Names: TypeAlias = Sequence[str] | None

_LARGEST_WRITE = 1 << 30  # macOS refuses 2 GiB


class Draft(NamedTuple):
    """`output` is the name of the output in it, if it holds one that has a name."""

    path: str
    size: int
    output: str | None = None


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

    def write(self, name: str, outputs: Sequence[LabelledArray], names: Names) -> list[Draft]:
        with self._drafting() as paths:
            if self._format is Format.MSGPACK:
                # With no device named, a file's bytes do not depend on which worker took the job.
                job_id, arrays = os.fsencode(name).decode(errors="replace"), [each.array for each in outputs]
                frame = msgpack_format.pack_result(job_id, arrays, None, None, names)
                return [Draft(self._name(paths), _write_bytes(paths[0], b"", memoryview(frame)))]
            sizes = [self._write_one(paths, each) for each in outputs]
            return _drafts(paths, sizes, names)

    def stream(
        self,
        name: str,
        outputs: Sequence[TensorInfo],
        names: Names,
        fill: Callable[[tuple[Array, ...]], Sequence[LabelledArray]],
    ) -> list[Draft]:
        """For outputs too large for memory: `fill` computes them straight into memory-mapped .npy files."""
        with self._drafting() as paths:
            arrays = fill(tuple(self._map(paths, info) for info in outputs))
            if self._format is Format.NPY:
                return _drafts(paths, [os.stat(path).st_size for path in paths], names)
            drafts = self.write(name, arrays, names)
            _remove(paths)
            return drafts

    def _write_one(self, paths: list[str], labelled: LabelledArray) -> int:
        """Gives the file's size."""
        if self._format is Format.NPY:
            data = np.ascontiguousarray(labelled.array).reshape(-1).view(np.uint8).data
            return _write_bytes(self._name(paths), npy_header(labelled.array), data)
        with self._create(paths) as file:
            files.write(file, self._format, labelled)
            return file.seek(0, io.SEEK_END)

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
        return open(self._name(paths), "x+b")

    def _map(self, paths: list[str], info: TensorInfo) -> Array:
        with self._create(paths) as file:
            file.write(npy_header(info))
            file.flush()
            start = file.tell()
            # Allocating now makes a full disk an OSError. While writing to the mapping it would be SIGBUS.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, start + info.nbytes)
            else:
                file.truncate(start + info.nbytes)
            return np.ndarray(info.shape, info.dtype, mmap.mmap(file.fileno(), 0), start)


def _drafts(paths: Sequence[str], sizes: Sequence[int], names: Names) -> list[Draft]:
    return list(map(Draft, paths, sizes, names or itertools.repeat(None)))


def _remove(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # the run clears the folder at its end
            os.unlink(path)


def _write_bytes(path: str, head: bytes, body: memoryview) -> int:
    """Gives the file's size. A file object makes more system calls, after each of which it waits for the GIL."""
    descriptor, size = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), 0
    try:
        while size < len(head) + len(body):
            size += os.writev(descriptor, [head[size:], body[max(size - len(head), 0) :][:_LARGEST_WRITE]])
    finally:
        os.close(descriptor)
    return size
