"""The items of a `map`, and snapshots of their arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

import trio

from clspool.engine.dispatch.admission import ValidJob

# An input, a tuple of inputs, or whatever the map's `load` takes.
Item: TypeAlias = Any
Load: TypeAlias = Callable[[Any], Any]

_COPIED_IN_PLACE = 256 << 10  # more bytes than this are copied on a thread


def check_load(load: object) -> None:
    if load is not None and not callable(load):
        raise TypeError(f"load is a {type(load).__name__}; it must be a function from an item to its inputs")


def inputs_of(item: Item) -> tuple[object, ...]:
    return item if isinstance(item, tuple) else (item,)


def copied(job: ValidJob) -> ValidJob:
    """The job with copies of its arrays."""
    return job._replace(arrays=[array.copy() for array in job.arrays])


async def snapshot(job: ValidJob) -> ValidJob:
    """`copied`, without holding up other tasks."""
    if sum(array.nbytes for array in job.arrays) <= _COPIED_IN_PLACE:
        return copied(job)
    return await trio.to_thread.run_sync(copied, job, abandon_on_cancel=True)
