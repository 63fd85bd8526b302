"""Writes a job's outputs as drafts: temporary files, which the run then moves into place."""

# Paths are strings here: making a Path for each small file would cost more than its system call.
# ruff: noqa: PTH112, PTH123

import contextlib
import io
import itertools
import mmap
import os
import secrets
import shutil
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple, TypeAlias, cast

import numpy as np

from clspool import files
from clspool.commands.folder_run.errors import write_error
from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.rows import columns_of, encode_rows
from clspool.commands.folder_run.stamps import folder_size
from clspool.engine import msgpack_format
from clspool.engine.stored import WriteError
from clspool.errors import FormatError
from clspool.files import LabelledArray
from clspool.files.arrays import npy_header
from clspool.files.sizes import format_size
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo

Names: TypeAlias = Sequence[str] | None

_LARGEST_WRITE = 1 << 30  # macOS refuses 2 GiB


class Draft(NamedTuple):
    """`output` stands for the output in it, if it holds one that does not go by its place among the drafts.

    A job's rows for the table come last.
    """

    path: str
    size: int
    output: str | None = None
    holds_rows: bool = False


class DraftWriter:
    """Its drafts never share a name with those of another writer, in any process."""

    def __init__(self, folder: str, file_format: Format, *, has_table: bool = False) -> None:
        self._prefix = f"{folder}/{secrets.token_hex(8)}-"
        self._serial = itertools.count()
        self._format = file_format
        self._has_table = has_table

    def check(self, outputs: Sequence[TensorInfo], names: Names) -> None:
        """Refuse what the format cannot hold, before it is computed."""
        columns = self._columns(outputs, names)
        for index, info in enumerate(outputs):
            if index not in columns:
                self._check(info)

    def write(
        self, name: str, outputs: Sequence[LabelledArray], names: Names, written: Mapping[int, Draft] = {}
    ) -> list[Draft]:
        """`written` has the drafts of outputs that were computed straight into them."""
        with self._drafting() as paths:
            if not self._has_table:
                return self._write_files(paths, name, outputs, names, written)
            columns = columns_of([each.array for each in outputs], names)
            with self._create(paths) as file:
                file.writelines(encode_rows(name, {key: outputs[index].array for index, key in columns.items()}))
                rows = Draft(paths[0], file.tell(), holds_rows=True)
            others = [index for index in range(len(outputs)) if index not in columns]
            if not others:
                return [rows]
            # In a file's name, an output keeps the index that it has without a table.
            keys = [names[index] if names else str(index) for index in others]
            own_names = None if self._format is Format.MSGPACK and not names else keys
            written = {place: written[index] for place, index in enumerate(others) if index in written}
            return [*self._write_files(paths, name, [outputs[index] for index in others], own_names, written), rows]

    def stream(
        self,
        name: str,
        examples: Sequence[LabelledArray],
        names: Names,
        fill: Callable[[tuple[Array, ...]], Sequence[LabelledArray]],
    ) -> list[Draft]:
        """For outputs too large for memory: `fill` computes them straight into Zarr arrays or mapped .npy files.

        `examples` have their shapes, dtypes and axes.
        """
        columns = self._columns([each.array for each in examples], names)
        is_final = [self._format in (Format.NPY, Format.ZARR) and i not in columns for i in range(len(examples))]
        is_zarr = self._format is Format.ZARR
        with self._drafting() as paths:
            targets = [
                cast(Array, files.create_zarr(self._name(paths), each)) if is_zarr and final else self._map(paths, each)
                for each, final in zip(examples, is_final, strict=True)
            ]
            outputs = fill(tuple(targets))
            size_of = folder_size if is_zarr else os.path.getsize
            written = {index: Draft(path, size_of(path)) for index, path in enumerate(paths) if is_final[index]}
            drafts = self.write(name, outputs, names, written)
            _remove([path for index, path in enumerate(paths) if index not in written])
            return drafts

    def _columns(self, outputs: Sequence[TensorInfo | Array], names: Names) -> Container[int]:
        return columns_of(outputs, names) if self._has_table else ()

    def _check(self, output: TensorInfo | Array) -> None:
        if self._format is Format.MSGPACK and output.nbytes > msgpack_format.MAX_TENSOR_BYTES:
            raise FormatError(
                f"an output of {format_size(output.nbytes)} exceeds msgpack's 4 GiB; use --format npy or zarr"
            )
        if self._format in (Format.TIFF, Format.PNG) and not output.size:
            info = TensorInfo(output.shape, output.dtype)
            raise FormatError(f"an output is {info}, and a picture cannot be empty; use --format npy")

    def _write_files(
        self, paths: list[str], name: str, outputs: Sequence[LabelledArray], names: Names, written: Mapping[int, Draft]
    ) -> list[Draft]:
        if self._format is Format.MSGPACK:
            # With no device named, a file's bytes do not depend on which worker took the job.
            job_id, arrays = os.fsencode(name).decode(errors="replace"), [each.array for each in outputs]
            frame = msgpack_format.pack_result(job_id, arrays, None, None, names)
            return [Draft(path := self._name(paths), _write_bytes(path, b"", memoryview(frame)))]
        drafts = [written.get(index) or self._write_one(paths, each) for index, each in enumerate(outputs)]
        return [draft._replace(output=key) for draft, key in zip(drafts, names, strict=True)] if names else drafts

    def _write_one(self, paths: list[str], labelled: LabelledArray) -> Draft:
        if self._format is Format.NPY:
            data = np.ascontiguousarray(labelled.array).reshape(-1).view(np.uint8).data
            return Draft(path := self._name(paths), _write_bytes(path, npy_header(labelled.array), data))
        if self._format is Format.ZARR:
            files.write_zarr(path := self._name(paths), labelled)
            return Draft(path, folder_size(path))
        self._check(labelled.array)  # it may have been trimmed to nothing
        with self._create(paths) as file:
            files.write(file, self._format, labelled)
            return Draft(paths[-1], file.seek(0, io.SEEK_END))

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[list[str]]:
        paths: list[str] = []
        try:
            yield paths
        except Exception as error:
            _remove(paths)
            if isinstance(cause := error.__cause__ if isinstance(error, WriteError) else error, OSError):
                raise write_error(cause) from error
            raise

    def _name(self, paths: list[str]) -> str:
        paths.append(f"{self._prefix}{next(self._serial)}")
        return paths[-1]

    def _create(self, paths: list[str]) -> BinaryIO:
        return open(self._name(paths), "x+b")

    def _map(self, paths: list[str], like: LabelledArray) -> Array:
        info = like.array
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


def _remove(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # the run clears the folder at its end
            (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)


def _write_bytes(path: str, head: bytes, body: memoryview) -> int:
    """Gives the file's size. A file object makes more system calls, after each of which it waits for the GIL."""
    descriptor, size = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), 0
    try:
        while size < len(head) + len(body):
            size += os.writev(descriptor, [head[size:], body[max(size - len(head), 0) :][:_LARGEST_WRITE]])
    finally:
        os.close(descriptor)
    return size
