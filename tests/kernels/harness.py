"""Runs operators on a real driver, without the engine, and more strictly than it does.

Each tensor gets a poisoned buffer of its own between guard bands, so an unwritten element or a stray
write fails. CLSPOOL_TEST_DEVICE picks "cpu" or "gpu"; by default it is the GPU if there is one.
"""

import dataclasses
import functools
import os

import numpy as np

import clspool.workers  # noqa: F401  (must precede pyopencl)

# isort: split
import pyopencl as cl

from clspool.kernels import TensorInfo
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.tensor import Space
from clspool.kernels.planning.plan import Uploaded
from clspool.kernels.planning.recorder import record_plan
from clspool.workers.backend import WorkGroupError
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.devices.discovery import listed_devices
from clspool.workers.opencl.launches import BoundPlan, Enqueued
from clspool.workers.opencl.targets import kind_of, target_of
from clspool.workers.quirks.drivers import quirks_of

POISON = 0xFD  # as float32 about -4e37, and unlike any likely integer


class Bench:
    def __init__(self):
        devices = [device for _, device, _ in listed_devices()]  # an installed driver first, as for the engine
        wanted = os.environ.get("CLSPOOL_TEST_DEVICE", "gpu")
        self.device = max(devices, key=lambda device: kind_of(device) == wanted)
        self.context = cl.Context([self.device])
        self.queue = cl.CommandQueue(self.context)
        self.programs = ProgramCache(self.context, quirks_of(self.device))
        self.launched = set()  # the programs so far
        self.target = target_of(self.device)
        # Oclgrind finds stray accesses itself, reads too, if no guard band hides them.
        self.guard = 0 if "Oclgrind" in self.device.name else 4096

    def execute(self, plan, inputs, constants, *, rolled=False, derivations=None):
        """The bytes of each output slot."""
        contents = dict(zip(plan.inputs, inputs, strict=True))
        derivations = derivations or dict(plan.derivations)
        for position, slot in enumerate(plan.slots):
            if isinstance(slot.resident, Uploaded):
                contents[position] = constants[slot.resident.constant].array
            elif slot.resident is not None:
                contents[position] = self._derive(slot, constants, rolled, derivations)
        zeroed = {Space.OUTPUT: plan.zeroed_output_bytes, Space.SCRATCH: plan.zeroed_scratch_bytes}
        zeros = {i: np.zeros(s.nbytes, np.uint8) for i, s in enumerate(plan.slots) if s.offset < zeroed.get(s.space, 0)}
        buffers = [self._buffer(slot.nbytes, contents.get(i, zeros.get(i))) for i, slot in enumerate(plan.slots)]
        self.launch([with_loops_rolled(each) if rolled else each for each in plan.launches], buffers, self.guard)
        after = [self._read(buffer, slot.nbytes) for buffer, slot in zip(buffers, plan.slots, strict=True)]
        for position, array in contents.items():
            assert after[position].tobytes() == array.tobytes(), "a kernel wrote to its input"
        return [after[position] for position in plan.outputs]

    def launch(self, launches, buffers, offset=0):
        """Each slot lies in a buffer of its own, at `offset`."""
        self.launched |= {launch.program for launch in launches}
        places, enqueued = [(position, offset) for position in range(len(buffers))], Enqueued()
        bound = BoundPlan(launches, self.programs.kernels(launches), places, len(buffers))
        bound.enqueue_in_order(self.queue, buffers, enqueued)
        self.queue.finish()

    def _derive(self, slot, constants, rolled, derivations):
        plan = derivations[slot.resident.digest]
        places = [(plan.slots[position].offset, plan.slots[position].nbytes) for position in plan.outputs]
        outputs = self.execute(plan, [], constants, rolled=rolled, derivations=derivations)
        return outputs[places.index((slot.offset, slot.nbytes))]

    def _buffer(self, nbytes, content):
        host = np.full(max(nbytes + 2 * self.guard, 1), POISON, np.uint8)
        if content is not None:
            host[self.guard : self.guard + nbytes] = np.frombuffer(content.tobytes(), np.uint8)
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=host)

    def _read(self, buffer, nbytes):
        host = np.empty(buffer.size, np.uint8)
        cl.enqueue_copy(self.queue, host, buffer)
        before, inside, beyond = np.split(host, [self.guard, self.guard + nbytes])
        assert (before == POISON).all() and (beyond == POISON).all(), "a kernel wrote outside its tensor"
        return inside


def with_loops_rolled(launch):
    source = launch.program.source.replace("#pragma unroll\n", "#pragma unroll 1\n")
    source = source.replace('_Pragma("unroll")', '_Pragma("unroll 1")')
    return launch._replace(program=launch.program._replace(source=source))


@functools.cache
def bench():
    return Bench()


def record(op, *inputs, jobs=1, split=None, **target_changes):
    """The recording for a batch of jobs like this one. `target_changes` are fields of `Target`."""
    return record_plan(
        op,
        dataclasses.replace(bench().target, **target_changes),
        [TensorInfo(value.shape, value.dtype) for value in inputs],
        constants=[position for position, value in enumerate(inputs) if isinstance(value, Constant)],
        jobs=jobs,
        split=split,
    )


def run_batch(op, jobs, **options):
    """Run jobs of one signature as one batch. Each is a tuple of arrays and shared constants."""
    recording = record(op, *jobs[0], jobs=len(jobs), **options)
    columns = list(zip(*jobs, strict=True))
    stacks = [np.stack(column) for column in columns if not isinstance(column[0], Constant)]
    constants = [column[0] for column in columns if isinstance(column[0], Constant)]
    # Unrolling changes no result, and is half of what PoCL spends on compiling a kernel that is meant for GPUs.
    rolled = options.get("kind") == "gpu" and bench().target.is_cpu and "pocl" in bench().device.version.lower()
    try:
        blocks = bench().execute(recording.plan, stacks, [*constants, *recording.captured], rolled=rolled)
    except WorkGroupError as error:  # plan again for this limit, as a worker does
        limits = options.pop("group_limits", {})
        if error.program in limits or rolled:
            raise
        return run_batch(op, jobs, group_limits={**limits, error.program: error.limit}, **options)
    infos = op.validate(*(TensorInfo(value.shape, value.dtype) for value in jobs[0]))
    outputs = [b.view(i.dtype).reshape(len(jobs), *i.shape) for b, i in zip(blocks, infos, strict=True)]
    return [tuple(output[job, ...] for output in outputs) for job in range(len(jobs))]


def run(op, *inputs, **options):
    """The output of one job, or a tuple of several. Force a variant with `preferred_variants={name}`."""
    (outputs,) = run_batch(op, [inputs], **options)
    return outputs[0] if len(outputs) == 1 else outputs


def halves(window):
    """The window cut in two along every dimension."""
    parts = [window]
    for axis in range(len(window)):
        parts = [half for part in parts for half in part.split(axis, 2)]
    return parts


def assert_same(actual, expected):
    """Equal in shape, dtype and every element, for arrays or tuples of them."""
    actual, expected = (each if isinstance(each, tuple) else (each,) for each in (actual, expected))
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_gathers_and_splits(op, jobs, **options):
    """Gathered equals alone and split windows equal the whole, in as many launches as one job takes."""
    alone = [run_batch(op, [job], **options)[0] for job in jobs]
    for split in (None, halves):
        for together, single in zip(run_batch(op, jobs, split=split, **options), alone, strict=True):
            assert_same(together, single)
    launches = [len(record(op, *jobs[0], jobs=n, **options).plan.launches) for n in (2, 50)]
    assert launches[1] <= launches[0]


def random_array(rng, shape, dtype):
    """Values over the dtype's whole range, a fifth of them at its extremes. Floats stay moderate."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape) * 100, dtype)
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    extremes = rng.choice(np.array([limits.min, limits.max, 0], dtype), shape)
    return np.where(rng.random(shape) < 0.2, extremes, values)
