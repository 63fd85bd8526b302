"""Enqueues a plan's launches."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from clspool.kernels.planning.plan import Launch, Plan, PointerArgument, ScalarArgument, TensorArgument

_pack_layout = struct.Struct("6q16x").pack


class Binding(NamedTuple):
    """Where a slot lies. A slot without bytes has no buffer."""

    buffer: cl.Buffer | None
    offset: int


class Enqueued:
    """A batch's commands so far, and the sub-buffers that must live until those have ended.

    With `one_by_one`, each launch waits for the one before, even if it needs nothing from it.
    """

    def __init__(self, *, one_by_one: bool = False) -> None:
        self.one_by_one = one_by_one
        self.events: list[cl.Event] = []
        self.sub_buffers: list[cl.Buffer] = []


def enqueue_launches(
    queue: cl.CommandQueue, plan: Plan, kernels: Sequence[cl.Kernel], bindings: Sequence[Binding], enqueued: Enqueued
) -> list[cl.Event]:
    """Enqueue the launches behind the commands in `enqueued`. Returns those that no other waits for."""
    uploads = list(enqueued.events)
    events: list[cl.Event] = []
    alone = -1  # the latest launch with sub-buffers. OpenCL forbids using one and its buffer at once, even other bytes.
    for launch, kernel in zip(plan.launches, kernels, strict=True):
        made = len(enqueued.sub_buffers)
        kernel.set_args(*_arguments(launch, bindings, enqueued.sub_buffers))
        if enqueued.one_by_one:
            earlier = events[-1:]
        elif len(enqueued.sub_buffers) > made:
            earlier, alone = events[max(alone, 0) :], len(events)
        else:
            earlier = [events[position] for position in launch.after]
            if alone >= 0:
                earlier.append(events[alone])
        wait_for = earlier or uploads
        event = cl.enqueue_nd_range_kernel(queue, kernel, launch.global_size, launch.local_size, None, wait_for)
        events.append(event)
        enqueued.events.append(event)
    awaited = {position for launch in plan.launches for position in launch.after}
    return [event for position, event in enumerate(events) if position not in awaited]


def _arguments(launch: Launch, bindings: Sequence[Binding], sub_buffers: list[cl.Buffer]) -> list[Any]:
    values: list[object] = []
    for argument in launch.arguments:
        if isinstance(argument, TensorArgument):
            buffer, start = bindings[argument.slot]
            values += buffer, _pack_layout(start // argument.itemsize + argument.offset, *argument.layout)
        elif isinstance(argument, ScalarArgument):
            values.append(argument.data)
        elif isinstance(argument, PointerArgument):
            buffer, start = bindings[argument.slot]
            if buffer is not None and argument.nbytes and _needs_sub_buffers(buffer, launch, bindings):
                buffer = buffer.get_sub_region(start + argument.offset, argument.nbytes)
                sub_buffers.append(buffer)
            values.append(buffer)
        else:
            values.append(cl.LocalMemory(argument.nbytes))
    return values


def _needs_sub_buffers(buffer: cl.Buffer, launch: Launch, bindings: Sequence[Binding]) -> bool:
    """If any of the launch's pointers starts inside the buffer, none of them may be the buffer itself."""
    return any(
        isinstance(each, PointerArgument)
        and bindings[each.slot].buffer is buffer
        and bindings[each.slot].offset + each.offset
        for each in launch.arguments
    )
