"""Ways to run a pipeline's job without the engine, and the comparison of a random program's result with NumPy's."""

import contextlib
import dataclasses
import functools
import re

import numpy as np

from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.authoring.tensor import NUMBER_INFOS
from clspool.kernels.tracing.shapes import sizes_in
from clspool.kernels.tracing.unlike_jobs import UnlikeJobs
from tests.kernels.harness import POISON, assert_same, bench, run_batch
from tests.kernels.tracing.interpreter import interpret

# What NumPy takes and a pipeline refuses by name. NumPy itself takes the last two only if there are no elements.
_REFUSED = re.compile(r"may share memory|read-only|a mask needs|mask of the shape \([^)]*\b0|numbers: integers to neg")


def infos(values):
    return [NUMBER_INFOS.get(type(each)) or k.TensorInfo(each.shape, each.dtype) for each in values]


def traced(op, job):
    """The job's trace, and the inputs of its graph."""
    trace, _ = op.trace(infos(job))
    trace.numbers.check(job)
    with np.errstate(over="ignore"):
        numbers = [np.array(use.evaluate(job), use.dtype) for use in trace.numbers.uses]
    return trace, [*job[:3], *numbers]


def _without_faults(trace, outputs):
    return trace.status.applied(outputs) if trace.status else outputs


def interpreted(op, job):
    """By NumPy, from the job's graph."""
    trace, (x, y, constant, *numbers) = traced(op, job)
    return _without_faults(trace, interpret(trace.fused.graph_for(infos(job)), [x, y, constant.array, *numbers]))


def _between_guard_bands(op, job, **target_changes):
    trace, inputs = traced(op, job)
    return _without_faults(trace, run_batch(trace.fused, [inputs], **target_changes)[0])


def through_a_table(op, jobs, **target_changes):
    """The outputs, by the job's number, of those jobs that the first one's schedule holds for."""
    target, (trace, first) = dataclasses.replace(bench().target, **target_changes), traced(op, jobs[0])
    schedule = trace.fused.schedule(target, [2], sizes_in(infos(first)))
    rows, given = {}, []
    for number, job in enumerate(jobs):
        with contextlib.suppress(InvalidJobError):
            own, inputs = traced(op, job)
            if own is trace and (row := schedule.evaluate(*sizes_in(infos(inputs)))) is not None:
                rows[number] = row
                given.append(inputs)
    together = UnlikeJobs(schedule, trace.fused.configure(target), infos(first), list(rows.values()))
    offsets = iter(together.offsets([0] * (len(first) + len(schedule.outputs))))

    def places(sizes):
        starts = next(offsets)
        starts = starts if len(starts) == len(sizes) else np.arange(len(sizes)) * sizes[0]
        return [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]

    def packed(info, arrays):
        block = np.full(info.nbytes, POISON, np.uint8)
        for place, array in zip(places([each.nbytes for each in arrays]), arrays, strict=True):
            block[place] = np.frombuffer(array.tobytes(), np.uint8)
        return block.view(info.dtype)

    columns = enumerate(zip(together.inputs, zip(*given, strict=True), strict=False))
    inputs = [arrays[0] if number == 2 else packed(info, arrays) for number, (info, arrays) in columns]
    next(offsets)  # the table's
    (blocks,) = run_batch(together, [[*inputs, together.table]], **target_changes)
    outputs = {number: [] for number in rows}
    for block, *own in zip(blocks, *[trace.fused.validate(*infos(each)) for each in given], strict=True):
        for number, place, info in zip(rows, places([each.nbytes for each in own]), own, strict=True):
            outputs[number].append(block.view(np.uint8)[place].view(info.dtype).reshape(info.shape))
    return trace, outputs


def assert_like_numpy(program, number, outputs_of):
    """`outputs_of` takes the job with this number. Where NumPy raises, it must fail with the program's line."""
    job = program.jobs[number]
    expected, has_subnormals = program.expected(job)
    try:
        try:
            outputs = outputs_of(job)
        except InvalidJobError as error:
            if not (isinstance(expected, Exception) or _REFUSED.search(str(error))):
                raise
            assert re.search(r"program\w+\.py, line \d+", str(error))
            return
        assert not isinstance(expected, Exception), f"NumPy raises {expected!r}"
        assert infos(outputs) == infos(expected.values())
        for output, (name, wanted) in zip(outputs, expected.items(), strict=True):
            if name == "rounded":
                np.testing.assert_allclose(output, wanted, rtol=1e-5, atol=1e-6)
            elif not has_subnormals:  # which some devices flush to zero
                assert_same(output, wanted)
    except Exception as error:
        error.add_note(f"in job {number} of:\n{program}")
        raise


def assert_kernels_like_numpy(program, **target_changes):
    """Each job alone, and then those like the first through one job table."""
    op = k.pipeline(program.function())
    for number in range(len(program.jobs)):
        assert_like_numpy(program, number, functools.partial(_between_guard_bands, op, **target_changes))
    try:
        traced(op, program.jobs[0])
    except InvalidJobError:
        return
    trace, results = through_a_table(op, program.jobs, **target_changes)
    for number, outputs in results.items():
        assert_like_numpy(program, number, lambda _, outputs=outputs: _without_faults(trace, outputs))
