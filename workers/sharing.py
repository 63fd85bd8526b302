"""Finds which jobs of a mixed batch can share launches through a job table."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.target import Target
from clspool.kernels.tracing.composite import trace_of
from clspool.kernels.tracing.number_uses import Numbers
from clspool.kernels.tracing.shapes import sizes_in
from clspool.kernels.tracing.unlike_jobs import UnlikeJobs
from clspool.workers.host_batch import JobSignature


class Shared(NamedTuple):
    """Jobs, by their positions in the batch, as one `operator`. `constants` are positions among its inputs."""

    jobs: list[int]
    operator: UnlikeJobs
    constants: Sequence[int]
    numbers: Numbers | None


def share_launches(
    operator: Operator, signatures: Sequence[JobSignature], target: Target, is_planned: Callable[[JobSignature], bool]
) -> list[Shared]:
    """The jobs that are left out run with those of their own shape."""
    found, waiting = [], list(range(len(signatures)))
    while len(waiting) > 1:
        first = signatures[waiting[0]]
        trace = trace_of(operator, first.inputs)
        if trace is None or not trace.fused.is_general:
            break
        infos, constants = trace.graph_inputs(first.inputs, first.constants)
        schedule = trace.fused.schedule(target, constants, sizes_in(infos))
        if not schedule.reads_table:
            break
        rows, ranks = {}, [len(info.shape) for info in first.inputs]
        for job in waiting:
            inputs = signatures[job].inputs
            # With one input, which is the common case, its sizes need no gathering.
            sizes = inputs[0].shape if len(inputs) == 1 else sizes_in(inputs)
            is_alike = len(sizes) == ranks[0] if len(inputs) == 1 else [len(info.shape) for info in inputs] == ranks
            if is_alike and (row := schedule.evaluate(*sizes)) is not None:
                rows[job] = row
        waiting = [job for job in waiting[1:] if job not in rows]
        counts = Counter(id(signatures[job]) for job in rows)
        if not schedule.shares_launches:  # then a shape's own plan is the cheaper if it serves more than once
            rows = {
                j: row for j, row in rows.items() if counts[id(signatures[j])] == 1 and not is_planned(signatures[j])
            }
        if len(counts) > 1 and len(rows) > 1:
            together = UnlikeJobs(schedule, trace.fused.configure(target), infos, list(rows.values()))
            found.append(Shared(list(rows), together, constants, trace.numbers))
    return found
