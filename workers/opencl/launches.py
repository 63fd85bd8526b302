"""Binds a plan's launches to their kernels and arguments once, so that enqueueing them is a short loop."""

import struct
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyopencl as cl

from clspool.kernels.authoring.program import LocalMemory
from clspool.kernels.operators.custom.rewriting import MAX_OFFSETS
from clspool.kernels.planning.plan import Launch, PointerArgument, ScalarArgument, TensorArgument
from clspool.workers.compiling.programs import Kernel

# Where a slot lies: its buffer's position in the list that `enqueue` gets, and the offset into that.
Place: TypeAlias = tuple[int, int]

_pack_layout = struct.Struct("6q16x").pack
_pack_offsets = struct.Struct(f"{MAX_OFFSETS + 1}Q").pack
_ZERO = np.zeros(1, np.uint8)


class Region(NamedTuple):
    """Bytes in the buffer at this position."""

    buffer: int
    offset: int
    nbytes: int


class Enqueued:
    """A batch's commands so far, and the sub-buffers that must live until those have ended."""

    __slots__ = ("events", "sub_buffers")

    def __init__(self) -> None:
        self.events: list[cl.Event] = []
        self.sub_buffers: list[cl.Buffer] = []


class BoundPlan:
    """Launches with all their arguments but the `buffers`, which differ from batch to batch.

    `places` has one for each slot, and the `zeroed` regions are filled before the first launch.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        kernels: Sequence[Kernel],
        places: Sequence[Place],
        buffers: int,
        zeroed: Sequence[Region] = (),
        *,
        is_dry: bool = False,
    ) -> None:
        self._is_dry = is_dry
        self._launches = launches
        self.zeroed = zeroed
        # Every argument of every launch, the buffers first. A launch picks its own by their positions.
        self._values: list[Any] = [None] * buffers
        self._sub_buffers: dict[Region, int] = {}
        self._calls = [self._bind(launch, kernel, places) for launch, kernel in zip(launches, kernels, strict=True)]
        self.has_sub_buffers = bool(self._sub_buffers)
        self.is_chain = all(position in launch.after for position, launch in enumerate(launches[1:]))

    def enqueue_in_order(self, queue: cl.CommandQueue, buffers: Sequence[cl.Buffer | None], enqueued: Enqueued) -> None:
        """On a queue that runs its commands in order, and so needs no wait lists."""
        values, note, enqueue = (
            self._begin(queue, buffers, enqueued),
            enqueued.events.append,
            cl.enqueue_nd_range_kernel,
        )
        for kernel, pick, global_size, local_size in self._calls:
            kernel.set_args(*pick(values))
            note(enqueue(queue, kernel, global_size, local_size))

    def enqueue(
        self,
        queue: cl.CommandQueue,
        buffers: Sequence[cl.Buffer | None],
        enqueued: Enqueued,
        after: list[cl.Event],
        *,
        one_by_one: bool,
    ) -> list[cl.Event]:
        """On any queue, behind the commands `after`. Returns the commands that no other waits for.

        With `one_by_one`, each launch waits for the one before, even if it needs nothing from it.
        """
        events, before = enqueued.events, len(enqueued.events)
        values = self._begin(queue, buffers, enqueued, after)
        after, first = events[before:] or after, len(events)
        for (kernel, pick, global_size, local_size), launch in zip(self._calls, self._launches, strict=True):
            kernel.set_args(*pick(values))
            if one_by_one:
                earlier = events[-1:] if len(events) > first else []
            else:
                earlier = [events[first + position] for position in launch.after]
            events.append(cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size, None, earlier or after))
        if one_by_one:
            return events[first:][-1:] or after
        awaited = {position for launch in self._launches for position in launch.after}
        return [event for position, event in enumerate(events[first:]) if position not in awaited] or after

    def _begin(
        self,
        queue: cl.CommandQueue,
        buffers: Sequence[Any],
        enqueued: Enqueued,
        after: list[cl.Event] | None = None,
    ) -> list[Any]:
        """Fill the zeroed regions, and give the values of all the arguments."""
        for buffer, offset, nbytes in self.zeroed:
            enqueued.events.append(cl.enqueue_fill_buffer(queue, buffers[buffer], _ZERO, offset, nbytes, after))
        values = self._values.copy()
        values[: len(buffers)] = buffers
        for (buffer, offset, nbytes), position in self._sub_buffers.items():
            values[position] = buffers[buffer].get_sub_region(offset, nbytes)
            enqueued.sub_buffers.append(values[position])
        return values

    def _bind(
        self, launch: Launch, kernel: Kernel, places: Sequence[Place]
    ) -> tuple[cl.Kernel, Callable[[list[Any]], Sequence[Any]], tuple[int, ...], tuple[int, ...] | None]:
        values, picks, offsets = self._values, list[int](), list[int]()
        has_offsets = kernel.signature.has_all_offsets
        # The buffers that a bare pointer starts inside. No pointer of the launch may then be such a buffer itself.
        entered = {
            places[each.slot][0]
            for each in (() if has_offsets else launch.arguments)
            if type(each) is PointerArgument and each.nbytes and places[each.slot][1] + each.offset
        }
        for position, argument in enumerate(launch.arguments):
            if type(argument) is TensorArgument:
                buffer, start = places[argument.slot]
                picks += buffer, len(values)
                values.append(_pack_layout(start // argument.itemsize + argument.offset, *argument.layout))
            elif type(argument) is PointerArgument:
                buffer, start = places[argument.slot]
                if has_offsets:
                    picks.append(buffer)
                    offsets.append(start + argument.offset)
                elif buffer in entered and argument.nbytes:
                    picks.append(self._sub_buffer(Region(buffer, start + argument.offset, argument.nbytes)))
                else:
                    picks.append(buffer)
            else:
                picks.append(len(values))
                if convert := kernel.converters.get(position):
                    values.append(convert(argument))
                elif type(argument) is LocalMemory:
                    values.append(cl.LocalMemory(argument.nbytes))
                elif type(argument) is ScalarArgument:
                    values.append(argument.data)
        if kernel.signature.takes_offsets:
            picks.append(len(values))
            values.append(_pack_offsets(*offsets, *[0] * (MAX_OFFSETS - len(offsets)), self._is_dry))
        pick = itemgetter(*picks) if len(picks) > 1 else lambda values: [values[position] for position in picks]
        return kernel.opencl, pick, launch.global_size, launch.local_size

    def _sub_buffer(self, region: Region) -> int:
        if region not in self._sub_buffers:
            self._sub_buffers[region] = len(self._values)
            self._values.append(None)
        return self._sub_buffers[region]
