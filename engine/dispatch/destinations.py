"""The `out` argument: arrays of the caller's to fill."""

from collections.abc import Mapping, Sequence

import numpy as np
import trio

from clspool.engine.dispatch.admission import ValidJob
from clspool.kernels.authoring.dtypes import Array, native

_FILLED_ON_TRIO = 256 << 10  # a larger array is filled on a thread


def check_out(job: ValidJob, out: object) -> tuple[Array, ...]:
    if job.type.status and any(job.type.status.lengths):
        raise job.operator.refusal("out cannot be given, since the length of an output depends on the values")
    if isinstance(out, Mapping):
        names = job.type.names
        if names is None or set(out) != set(names):
            wanted = f"the outputs are named {list(names)}" if names else "the outputs have no names; pass a tuple"
            raise job.operator.refusal(f"out has the keys {list(out)}, and {wanted}")
        out = [out[name] for name in names]
    arrays = tuple(out) if isinstance(out, tuple | list) else (out,)
    infos = job.type.outputs
    if len(arrays) != len(infos):
        raise job.operator.refusal(f"out has {len(arrays)} arrays, and there are {len(infos)} outputs")
    for array, info in zip(arrays, infos, strict=True):
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise job.operator.refusal(f"out must be a writable NumPy array, {info}")
        if (array.shape, native(array.dtype)) != (info.shape, info.dtype):
            raise job.operator.refusal(f"out is {array.dtype} {array.shape}; it must be {info}")
    return arrays


async def fill(destinations: Sequence[Array], outputs: Sequence[Array]) -> None:
    for destination, output in zip(destinations, outputs, strict=True):
        if destination is output:
            continue
        if output.nbytes <= _FILLED_ON_TRIO:
            destination[...] = output
        else:
            await trio.to_thread.run_sync(np.copyto, destination, output)
