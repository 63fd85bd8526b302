"""Binds a plan's launches to their kernels and arguments once, so that enqueueing them is a short loop."""

import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyopencl as cl

from clspool.kernels.authoring.program import LocalMemory
from clspool.kernels.operators.custom.rewriting import MAX_OFFSETS
from clspool.kernels.planning.plan import Launch, PointerArgument, ScalarArgument, TensorArgument
from clspool.workers.compiling.programs import Kernel
from clspool.workers.compiling.values import Reader
from clspool.workers.opencl.images import plan_images

# Where a slot lies: its buffer's position in the list that `enqueue` gets, and the offset into that.
Place: TypeAlias = tuple[int, int]

_pack_layout = struct.Struct("6q16x").pack
_pack_offsets = struct.Struct(f"{MAX_OFFSETS + 1}Q").pack
_bindings: Any = cl._cl
_ZERO = np.zeros(1, np.uint8)


class Region(NamedTuple):
    """Bytes in the buffer at this position."""

    buffer: int
    offset: int
    nbytes: int


class JobValue(NamedTuple):
    """An argument that `reader` finds in the host's copy of the buffer at this position."""

    buffer: int
    offset: int
    reader: Reader


class Enqueued:
    """A batch's commands so far, and the sub-buffers that must live until those have ended."""

    __slots__ = ("events", "sub_buffers")

    def __init__(self) -> None:
        self.events: list[cl.Event] = []
        self.sub_buffers: list[cl.Buffer] = []


class _ImageCopy(NamedTuple):
    """Between a buffer and an image, each by its position among the values."""

    buffer: int
    offset: int
    image: int
    sizes: tuple[int, ...]
    is_store: bool
    detour_bytes: int = 0  # of the temporary buffer that a store goes through, if it must

    def enqueue(self, queue: cl.CommandQueue, values: Sequence[Any], after: list[cl.Event] | None) -> cl.Event:
        # `enqueue_copy` would ask the driver what these are, which costs more than the copy of a small image.
        image, buffer, origin = values[self.image], values[self.buffer], (0, 0, 0)
        if self.detour_bytes:
            detour = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.detour_bytes)
            copied = _bindings._enqueue_copy_image_to_buffer(queue, image, detour, origin, self.sizes, 0, after)
            return cl.enqueue_copy(
                queue, buffer, detour, byte_count=self.detour_bytes, dst_offset=self.offset, wait_for=[copied]
            )
        if self.is_store:
            return _bindings._enqueue_copy_image_to_buffer(queue, image, buffer, origin, self.sizes, self.offset, after)  # type: ignore[no-any-return]
        return _bindings._enqueue_copy_buffer_to_image(queue, buffer, image, self.offset, origin, self.sizes, after)  # type: ignore[no-any-return]


class BoundPlan:
    """Launches with all their arguments but those that differ from batch to batch.

    Those are `given` to `enqueue`: the buffers, then one of each of the `images`, then the bytes of the `job_values`.
    `places` has one for each slot, of which the `outputs` are read afterwards. Before the first launch the `zeroed`
    regions are filled, and each of the `copies` goes from its region to its place.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        kernels: Sequence[Kernel],
        places: Sequence[Place],
        buffers: int,
        zeroed: Sequence[Region] = (),
        copies: Sequence[tuple[Region, Place]] = (),
        outputs: Sequence[int] = (),
        *,
        is_dry: bool = False,
    ) -> None:
        self._is_dry = is_dry
        self._launches = launches
        self._zeroed, self._copies = zeroed, copies
        has_images = any(kernel.images for kernel in kernels)
        self.images, self._image_uses = plan_images(launches, kernels, outputs) if has_images else ([], {})
        self.job_values: list[JobValue] = []
        # Every argument of every launch, those that are given first. A launch picks its own by their positions.
        self._buffers = buffers
        self._values: list[Any] = [None] * (buffers + len(self.images) + sum([len(each.readers) for each in kernels]))
        self._sub_buffers: dict[Region, int] = {}
        self._loads: defaultdict[int, list[_ImageCopy]] = defaultdict(list)
        self._stores: defaultdict[int, list[_ImageCopy]] = defaultdict(list)
        self._calls = [self._bind(index, kernel, places) for index, kernel in enumerate(kernels)]
        self.has_sub_buffers = bool(self._sub_buffers)
        self._waits = [launch.after for launch in launches]
        for (index, _), use in self._image_uses.items():
            self._waits[index] += use.after
        self.is_chain = all(position in own for position, own in enumerate(self._waits[1:]))

    def command_names(self) -> list[str]:
        names = ["clear"] * len(self._zeroed) + ["copy"] * len(self._copies)
        for index, launch in enumerate(self._launches):
            loads, stores = (len(each.get(index, ())) for each in (self._loads, self._stores))
            names += ["copy to image"] * loads + [launch.kernel] + ["copy from image"] * stores
        return names

    def enqueue_in_order(self, queue: cl.CommandQueue, given: Sequence[Any], enqueued: Enqueued) -> None:
        """On a queue that runs its commands in order, and so needs no wait lists."""
        values, note, enqueue = self._begin(queue, given, enqueued), enqueued.events.append, cl.enqueue_nd_range_kernel
        for index, (kernel, pick, global_size, local_size) in enumerate(self._calls):
            for copy in self._loads.get(index, ()):
                note(copy.enqueue(queue, values, None))
            kernel.set_args(*pick(values))
            note(enqueue(queue, kernel, global_size, local_size))
            for copy in self._stores.get(index, ()):
                note(copy.enqueue(queue, values, None))

    def enqueue(
        self,
        queue: cl.CommandQueue,
        given: Sequence[Any],
        enqueued: Enqueued,
        after: list[cl.Event],
        *,
        one_by_one: bool,
    ) -> list[cl.Event]:
        """On any queue, behind the commands `after`. Returns the commands that no other waits for.

        With `one_by_one`, each launch waits for the one before, even if it needs nothing from it.
        """
        events, before = enqueued.events, len(enqueued.events)
        values = self._begin(queue, given, enqueued, after)
        after = events[before:] or after
        ends: list[cl.Event] = []  # each launch's last command
        for index, (kernel, pick, global_size, local_size) in enumerate(self._calls):
            earlier = (ends[-1:] if one_by_one else [ends[position] for position in self._waits[index]]) or after
            for copy in self._loads.get(index, ()):
                events += (earlier := [copy.enqueue(queue, values, earlier)])
            kernel.set_args(*pick(values))
            events.append(cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size, None, earlier))
            for copy in self._stores.get(index, ()):
                events.append(copy.enqueue(queue, values, events[-1:]))
            ends.append(events[-1])
        awaited = range(len(ends) - 1) if one_by_one else {position for own in self._waits for position in own}
        return [event for position, event in enumerate(ends) if position not in awaited] or after

    def _begin(
        self, queue: cl.CommandQueue, given: Sequence[Any], enqueued: Enqueued, after: list[cl.Event] | None = None
    ) -> list[Any]:
        """Fill and copy the regions, and give the values of all the arguments."""
        note = enqueued.events.append
        for buffer, offset, nbytes in self._zeroed:
            note(cl.enqueue_fill_buffer(queue, given[buffer], _ZERO, offset, nbytes, after))
        for (source, start, nbytes), (buffer, offset) in self._copies:
            places = {"src_offset": start, "dst_offset": offset, "byte_count": nbytes}
            note(cl.enqueue_copy(queue, given[buffer], given[source], wait_for=after, **places))
        values = self._values.copy()
        values[: len(given)] = given
        for (buffer, offset, nbytes), position in self._sub_buffers.items():
            values[position] = given[buffer].get_sub_region(offset, nbytes)
            enqueued.sub_buffers.append(values[position])
        return values

    def _bind(
        self, index: int, kernel: Kernel, places: Sequence[Place]
    ) -> tuple[cl.Kernel, Callable[[list[Any]], Sequence[Any]], tuple[int, ...], tuple[int, ...] | None]:
        launch, signature = self._launches[index], kernel.signature
        values, picks, offsets = self._values, list[int](), [0] * MAX_OFFSETS
        lanes = signature.lanes or [None] * len(launch.arguments)
        entered = () if signature.has_all_offsets else _entered(launch, kernel, lanes, places)
        for position, argument in enumerate(launch.arguments):
            if type(argument) is TensorArgument:
                buffer, start = places[argument.slot]
                picks += buffer, len(values)
                values.append(_pack_layout(start // argument.itemsize + argument.offset, *argument.layout))
            elif position in kernel.readers:
                slot, offset = host_place(argument)
                picks.append(self._buffers + len(self.images) + len(self.job_values))
                self.job_values.append(JobValue(places[slot][0], places[slot][1] + offset, kernel.readers[position]))
            elif type(argument) is PointerArgument:
                buffer, start = places[argument.slot]
                if position in kernel.images:
                    buffer = self._image(index, position, buffer, start + argument.offset)
                elif buffer in entered and argument.nbytes:
                    buffer = self._sub_buffer(Region(buffer, start + argument.offset, argument.nbytes))
                elif (lane := lanes[position]) is not None:
                    offsets[lane] = start + argument.offset
                picks.append(buffer)
            else:
                picks.append(len(values))
                if convert := kernel.converters.get(position):
                    values.append(convert(argument))
                elif type(argument) is LocalMemory:
                    values.append(cl.LocalMemory(argument.nbytes))
                elif type(argument) is ScalarArgument:
                    values.append(argument.data)
        if signature.order:
            picks = [picks[position] for position in signature.order]
        if signature.takes_offsets:
            picks.append(len(values))
            values.append(_pack_offsets(*offsets, self._is_dry))
        pick = itemgetter(*picks) if len(picks) > 1 else lambda values: [values[position] for position in picks]
        return kernel.opencl, pick, launch.global_size, launch.local_size

    def _image(self, index: int, position: int, buffer: int, offset: int) -> int:
        number, loads, stores, _ = self._image_uses[index, position]
        image, sizes = self._buffers + number, self.images[number].sizes
        if loads:
            self._loads[index].append(_ImageCopy(buffer, offset, image, sizes, is_store=False))
        if stores:
            detour = self.images[number].nbytes if offset and self.images[number].breaks_copy_offsets else 0
            self._stores[index].append(_ImageCopy(buffer, offset, image, sizes, is_store=True, detour_bytes=detour))
        return image

    def _sub_buffer(self, region: Region) -> int:
        if region not in self._sub_buffers:
            self._sub_buffers[region] = len(self._values)
            self._values.append(None)
        return self._sub_buffers[region]


def host_place(argument: Any) -> tuple[int, int]:
    """The slot and offset at which the host finds an argument that is taken by value."""
    return getattr(argument, "original", None) or (argument.slot, argument.offset)


def _entered(launch: Launch, kernel: Kernel, lanes: Sequence[int | None], places: Sequence[Place]) -> set[int]:
    """The buffers that only sub-buffers can share out. No pointer of the launch may then be such a buffer itself."""
    without_lane, inside = set(), set()
    for position, each in enumerate(launch.arguments):
        if (
            type(each) is PointerArgument
            and each.nbytes
            and not (position in kernel.readers or position in kernel.images)
        ):
            buffer, start = places[each.slot]
            if lanes[position] is None:
                without_lane.add(buffer)
            if start + each.offset:
                inside.add(buffer)
    return without_lane & inside
