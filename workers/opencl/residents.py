"""Brings constants to the device, and derives there what depends on constants alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyopencl as cl

from clspool.kernels.authoring.constant import Constant
from clspool.kernels.planning.plan import Resident, Uploaded
from clspool.workers.opencl.compiled import Compiled
from clspool.workers.opencl.device_memory import DeviceMemory, Reservation, ResidentKey


def _resident_key(resident: Resident, constants: Sequence[Constant]) -> ResidentKey:
    if isinstance(resident, Uploaded):
        return "", constants[resident.constant].key
    return resident.digest, *(constants[position].key for position in resident.constants)


def find_all_residents(
    memory: DeviceMemory, compiled: Compiled, constants: Sequence[Constant], reservation: Reservation
) -> list[cl.Buffer] | None:
    """The buffers of the plan's residents, held by `reservation`, if none is missing."""
    given, known = [each.key for each in constants], compiled.resident_keys
    if known[0] != given:  # a network has hundreds, and the same for every batch
        known = compiled.resident_keys = given, [_resident_key(each, constants) for each in compiled.residents]
    return memory.find_residents(reservation, known[1])


class _Step(NamedTuple):
    """A plan that waits for its residents, with the buffers of those that it has."""

    compiled: Compiled
    reservation: Reservation
    buffers: list[cl.Buffer]


def fetch_residents(
    memory: DeviceMemory,
    compiled: Compiled,
    constants: Sequence[Constant],
    reservation: Reservation,
    upload: Callable[[Constant, cl.Buffer], None],
    derive: Callable[[Compiled, Reservation, list[cl.Buffer | None]], None],
) -> list[cl.Buffer]:
    """The buffers of the plan's residents, held by `reservation`. `upload` and `derive` make those that are missing.

    Derivations may form a chain of any length, so this keeps a stack of its own.
    """
    if buffers := find_all_residents(memory, compiled, constants, reservation):
        return buffers
    stack = [_Step(compiled, reservation, [])]

    def run(step: _Step, output: cl.Buffer) -> None:
        nbytes = step.compiled.plan.scratch_bytes
        scratch = memory.take(step.reservation, nbytes) if nbytes else None
        derive(step.compiled, step.reservation, [None, output, scratch, *step.buffers])

    try:
        while len(stack) > 1 or len(stack[0].buffers) < len(compiled.residents):
            ready = stack[-1] if len(stack[-1].buffers) == len(stack[-1].compiled.residents) else None
            step = stack[-2] if ready else stack[-1]
            resident = step.compiled.residents[len(step.buffers)]
            key = _resident_key(resident, constants)
            if ready:
                with memory.adding_resident(step.reservation, key, resident.nbytes) as buffer:
                    run(ready, buffer)
                memory.release(stack.pop().reservation)
            elif found := memory.find_residents(step.reservation, [key]):
                (buffer,) = found
            elif isinstance(resident, Uploaded):
                with memory.adding_resident(step.reservation, key, resident.nbytes) as buffer:
                    upload(constants[resident.constant], buffer)
            else:
                stack.append(_Step(compiled.derivations[resident.digest], Reservation(exact=True), []))
                continue
            step.buffers.append(buffer)
        return stack[0].buffers
    finally:
        for step in stack[1:]:
            memory.release(step.reservation)
