"""Gives each batch its compiled plans, from a cache where it can."""

import functools
import logging
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import repeat
from operator import is_
from typing import Any, NamedTuple, TypeAlias

from clspool.kernels.authoring.caches import PerOperator, RecentlyUsed, sizes_of
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.operators.custom.custom_kernel import CustomKernel
from clspool.kernels.operators.custom.small_jobs import plan_small_jobs
from clspool.kernels.planning.plan import Plan
from clspool.kernels.planning.recorder import Recording, record_plan
from clspool.kernels.tracing.composite import trace_of
from clspool.kernels.tracing.number_uses import Numbers
from clspool.kernels.tracing.shapes import sizes_in
from clspool.kernels.tracing.unlike_jobs import UnlikeJobs
from clspool.workers.backend import Backend, TooLargeError
from clspool.workers.compiling.variants import Variants
from clspool.workers.host_batch import JobSignature
from clspool.workers.memory.staging import Column
from clspool.workers.sharing import share_launches

_PLANS_FOR_AN_OPERATOR = 2048
_BYTES_FOR_A_LAUNCH, _BYTES_FOR_A_JOB = 4096, 256  # of Python objects, roughly
_PROGRAMS_KNOWN = 500  # fewer than a backend keeps

_compiles = logging.getLogger("clspool.compiles")  # the command shows it as progress

# What a driver may compile by itself: PoCL does so for each kernel and local size.
KernelKey: TypeAlias = tuple[Program, str, tuple[int, ...] | None]
# Hears of the kernels that are about to be compiled.
BeforeCompile: TypeAlias = Callable[[Collection[KernelKey]], None]
# Runs a compiled trial on its inputs, with the last array as the memory for its outputs.
RunCompiled: TypeAlias = Callable[[Recording, Any, Sequence[Array], Array], None]


class Prepared(NamedTuple):
    """A plan that is ready to run.

    Each input and output has an offset for each job, or only one if the jobs' arrays are alike and lie end to end.
    """

    plan: Plan
    captured: tuple[Constant, ...]
    compiled: Any
    input_offsets: Sequence[Sequence[int]]
    output_offsets: Sequence[Sequence[int]]
    numbers: Numbers | None = None
    table: Array | None = None  # a job table, which is the last input
    takes_any_address: bool = False  # its kernels need an input aligned only as its elements are, and never write one

    def input_columns(self, given: Sequence[Column], constants: Sequence[int]) -> Sequence[Column]:
        """The plan's inputs, from those of its jobs. `constants` are the positions of the ones that both leave out."""
        columns = self.numbers.columns(given, constants) if self.numbers else given
        return columns if self.table is None else [*columns, [self.table]]


class _TargetChangedError(Exception):
    """A kernel turned out not to suit the device, so the job table was laid out for others than will run."""


class Planner:
    """Safe from several threads."""

    def __init__(self, backend: Backend, variants: Variants, run_trial: RunCompiled) -> None:
        self._backend = backend
        self._variants = variants
        self._run_trial = run_trial
        self._lock = threading.Lock()
        self._plans = _no_plans()
        self._programs: set[Program] = set()
        self._kernels: set[KernelKey] = set()
        self._uncounted_builds = 0

    def cached(self, operator: Operator, signature: JobSignature, jobs: int) -> Prepared | None:
        with self._lock:
            return self._plans[operator].get((signature.inputs, signature.constants, jobs))

    def parts(
        self, operator: Operator, signatures: Sequence[JobSignature], before_compile: BeforeCompile
    ) -> list[tuple[Prepared, Sequence[int]]]:
        """The plans for a batch, each with the positions of its jobs."""
        everyone = range(len(signatures))
        if all(map(is_, signatures, repeat(signatures[0]))):
            return [(self._for_like_jobs(operator, signatures[0], len(signatures), before_compile), everyone)]
        if prepared := self._for_small_jobs(operator, signatures, before_compile):
            return [(prepared, everyone)]
        parts = self._for_unlike_jobs(operator, signatures, before_compile)
        shared = {job for _, jobs in parts for job in jobs}
        by_shape: dict[int, list[int]] = {}
        for position, signature in enumerate(signatures):
            if position not in shared:
                by_shape.setdefault(id(signature), []).append(position)
        return parts + [
            (self._for_like_jobs(operator, signatures[jobs[0]], len(jobs), before_compile), jobs)
            for like in by_shape.values()
            for jobs in _in_powers_of_two(like)
        ]

    def take_builds(self) -> int:
        """How many programs were built since the last call."""
        with self._lock:
            builds, self._uncounted_builds = self._uncounted_builds, 0
        return builds

    def close(self) -> None:
        """Let go of the compiled plans, whose kernels keep the driver's context."""
        with self._lock:
            self._plans = _no_plans()

    def _for_like_jobs(
        self, operator: Operator, signature: JobSignature, jobs: int, before_compile: BeforeCompile
    ) -> Prepared:
        if prepared := self.cached(operator, signature, jobs):
            return prepared

        prepared = self._for_small_jobs(operator, [signature] * jobs, before_compile)
        if prepared is None:
            trace = trace_of(operator, signature.inputs)
            infos, constants = trace.graph_inputs(*signature[:2]) if trace else signature[:2]
            recorded = trace.fused if trace else operator
            (plan, captured, _), compiled = self._prepare(
                lambda target: record_plan(recorded, target, infos, constants=constants, jobs=jobs), before_compile
            )
            inputs, outputs = ([[plan.slots[slot].offset] for slot in slots] for slots in (plan.inputs, plan.outputs))
            prepared = Prepared(plan, captured, compiled, inputs, outputs)
            if trace:
                schedule = trace.fused.schedule(self._variants.target, constants, sizes_in(infos))
                prepared = prepared._replace(numbers=trace.numbers, takes_any_address=schedule.shares_launches)
        key = signature.inputs, signature.constants, jobs
        own_size = {key: len(prepared.plan.all_launches) * _BYTES_FOR_A_LAUNCH + jobs * _BYTES_FOR_A_JOB}
        with self._lock:
            plans = self._plans[operator]
            plans.put(key, prepared, sizes_of(prepared.captured) | own_size)
            self._plans.note_size(operator, plans.nbytes)
        return prepared

    def _for_unlike_jobs(
        self, operator: Operator, signatures: Sequence[JobSignature], before_compile: BeforeCompile
    ) -> list[tuple[Prepared, Sequence[int]]]:
        """The plans of the jobs that share launches with others of another shape. They are never used again."""
        target = self._variants.target
        parts: list[tuple[Prepared, Sequence[int]]] = []
        for jobs, together, constants, numbers in share_launches(
            operator, signatures, target, lambda signature: bool(self.cached(operator, signature, 1))
        ):

            def record(latest: Target, together: UnlikeJobs = together, constants: Any = constants) -> Recording:
                if latest is not target:
                    raise _TargetChangedError
                return record_plan(together, target, together.inputs, constants=constants)

            try:
                (plan, captured, _), compiled = self._prepare(record, before_compile)
            except _TargetChangedError:
                return self._for_unlike_jobs(operator, signatures, before_compile)
            offsets = together.offsets([plan.slots[slot].offset for slot in (*plan.inputs, *plan.outputs)])
            inputs, outputs = offsets[: len(plan.inputs)], offsets[len(plan.inputs) :]
            parts.append((Prepared(plan, captured, compiled, inputs, outputs, numbers, together.table), jobs))
        return parts

    def _for_small_jobs(
        self, operator: Operator, signatures: Sequence[JobSignature], before_compile: BeforeCompile
    ) -> Prepared | None:
        calls = [(inputs, call) for inputs, _, _, call in signatures if call]
        if len(calls) < len(signatures) or not isinstance(operator, CustomKernel):
            return None
        small = plan_small_jobs(operator, self._variants.target, calls, signatures[0].constants)
        if small is None:
            return None
        _, compiled = self._prepare(lambda target: Recording(small.plan, (), ()), before_compile)
        return Prepared(small.plan, (), compiled, small.input_offsets, small.output_offsets)

    def _prepare(self, record: Callable[[Target], Recording], before_compile: BeforeCompile) -> tuple[Recording, Any]:
        build = functools.partial(self._compile, before_compile)
        return self._variants.prepare(
            lambda target: self._checked(record(target)),
            build,
            lambda trial, inputs, memory: self._run_trial(trial, build(trial.plan), inputs, memory),
        )

    def _checked(self, recording: Recording) -> Recording:
        plan, capacity = recording.plan, self._backend.capacity
        if (nbytes := plan.nbytes) <= capacity.largest:
            return recording
        if nbytes > capacity.total:
            raise TooLargeError(f"needs {nbytes:,} bytes on a device limited to {capacity.total:,}")
        if plan.largest_buffer > capacity.largest:
            raise TooLargeError(
                f"needs a buffer of {plan.largest_buffer:,} bytes on a device whose largest is {capacity.largest:,}"
            )
        return recording

    def _compile(self, before_compile: BeforeCompile, plan: Plan) -> Any:
        new = {(launch.program, launch.kernel, launch.local_size) for launch in plan.all_launches} - self._kernels
        if not new:
            return self._backend.compile(plan)
        before_compile(new)
        _compiles.info("compiling %s", ", ".join(sorted({program.name for program, _, _ in new})))
        compiled = self._backend.compile(plan)
        with self._lock:
            if len(self._programs) > _PROGRAMS_KNOWN:
                self._programs, self._kernels = set(), set()
            programs = {program for program, _, _ in new} - self._programs
            self._uncounted_builds += len(programs)
            self._programs |= programs
            self._kernels |= new
        return compiled


def _no_plans() -> PerOperator[RecentlyUsed[Hashable, Prepared]]:
    return PerOperator(lambda: RecentlyUsed(_PLANS_FOR_AN_OPERATOR))


def _in_powers_of_two(jobs: list[int]) -> list[list[int]]:
    """A shape's share of a mixed batch may be any number, and each number would need a plan of its own."""
    sizes = [1 << bit for bit in range(len(jobs).bit_length()) if len(jobs) >> bit & 1]
    return [jobs[len(jobs) % size :][:size] for size in sizes]
