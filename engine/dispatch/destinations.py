"""The `out` argument: arrays of the caller's to fill."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import trio

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.stored import StoredArray, WriteError, as_stored
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, native
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.boxes import slices_of

Destination: TypeAlias = Array | StoredArray

_FILLED_ON_TRIO = 256 << 10  # a larger array is filled on a thread


def check_out(job: ValidJob, out: object) -> tuple[Any, ...]:
    """The caller's own objects, in the order of the outputs."""
    if job.type.status and any(job.type.status.lengths):
        raise job.operator.refusal("out cannot be given, since the length of an output depends on the values")
    return match_out(job.operator.label, job.type.names, job.type.outputs, out)


def match_out(label: str, names: Sequence[str] | None, infos: Sequence[TensorInfo], out: object) -> tuple[Any, ...]:
    if isinstance(out, Mapping):
        if names is None or set(out) != set(names):
            wanted = f"the outputs are named {list(names)}" if names else "the outputs have no names; pass a tuple"
            raise InvalidJobError(f"{label}: out has the keys {list(out)}, and {wanted}")
        out = [out[name] for name in names]
    arrays = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(arrays) != len(infos):
        raise InvalidJobError(f"{label}: out has {len(arrays)} arrays, and there are {len(infos)} outputs")
    for array, info in zip(destinations_of(label, arrays), infos, strict=True):
        if isinstance(array, StoredArray):
            if not array.is_writable:
                raise InvalidJobError(f"{label}: out is read-only; open it for writing, as with mode='r+'")
        elif not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise InvalidJobError(f"{label}: out must be a writable NumPy array, {info}, or one of Zarr or h5py")
        if (array.shape, native(array.dtype)) != (info.shape, info.dtype):
            raise InvalidJobError(f"{label}: out is {array.dtype} {array.shape}; it must be {info}")
    return arrays


def destinations_of(label: str, out: Sequence[Any]) -> list[Destination]:
    return [each if type(each) is np.ndarray else as_stored(each, f"{label}: out") or each for each in out]


def place_for(info: TensorInfo, destination: Destination | None, job: ValidJob, small_bytes: int) -> Destination:
    """Where the pieces put an output, which may block. Filling an input would spoil what later pieces read."""
    if isinstance(destination, StoredArray):
        if info.nbytes <= small_bytes:  # it may be a total, which later stages read
            return np.empty(info.shape, info.dtype)
        is_input = any(isinstance(each, StoredArray) and each.is_same_as(destination) for each in job.arrays)
        return _temporary(info, job.operator.label) if is_input else destination
    if destination is None or any(isinstance(a, np.ndarray) and _may_overlap(destination, a) for a in job.arrays):
        return np.empty(info.shape, info.dtype)
    return destination


async def fill(destinations: Sequence[Destination], outputs: Sequence[Array]) -> None:
    """No write goes on after this has ended, even if it is cancelled."""
    for destination, output in zip(destinations, outputs, strict=True):
        if destination is output:
            continue
        if isinstance(destination, StoredArray):
            for box in destination.parts():
                await trio.to_thread.run_sync(destination.write, box, output[slices_of(box)])
        elif output.nbytes <= _FILLED_ON_TRIO:
            destination[...] = output
        else:
            await trio.to_thread.run_sync(np.copyto, destination, output)


def _temporary(info: TensorInfo, label: str) -> Array:
    """An array in a file with no name. Its room is taken now, since a full disk would later be SIGBUS."""
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, info.nbytes)
            else:
                file.truncate(info.nbytes)
            return np.ndarray(info.shape, info.dtype, mmap.mmap(file.fileno(), 0))
    except OSError as error:
        raise WriteError(
            f"{label}: out is also an input, so the output needs {info.nbytes:,} bytes in {tempfile.gettempdir()} "
            f"first: {error}; pass another out, or set TMPDIR"
        ) from error


def _may_overlap(first: Array, second: Array) -> bool:
    files = _mapped_file(first), _mapped_file(second)
    with contextlib.suppress(OSError):
        if files[0] and files[1] and Path(files[0]).samefile(files[1]):
            return True
    return np.may_share_memory(first, second)


def _mapped_file(array: object) -> str | None:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return array.filename if isinstance(array, np.memmap) else None
