"""Finds the fastest variant and local size for each `config_id` of a job, by timing them."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clspool.errors import BuildError, InvalidJobError
from clspool.kernels.authoring.constant import constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.target import Choice
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.planning.recorder import Recording, record_plan
from clspool.workers.backend import BatchReport
from clspool.workers.cache_folder import driver_identity
from clspool.workers.compiling.trials import PassedTests, random_input, same_result
from clspool.workers.compiling.variants import Variants
from clspool.workers.devices.device import Device
from clspool.workers.host_batch import HostBatch, JobSignature
from clspool.workers.memory.pool import HostPool
from clspool.workers.opencl.executor import Executor
from clspool.workers.runner import Runner
from clspool.workers.tuning.tuning_file import local_sizes

_REPEATS = 7
_WORTHWHILE = 0.95  # a smaller gain is as likely noise
_HOPELESS = 2.0


class Problem(NamedTuple):
    """`constants` are positions in `inputs`."""

    operator: Operator
    inputs: tuple[TensorInfo, ...]
    constants: tuple[int, ...] = ()


class Gain(NamedTuple):
    """Device seconds for one job."""

    before: float
    after: float


class Tuner:
    """Builds up `choices`. A `config_id` is settled by the first problem that has it."""

    def __init__(self, device: Device) -> None:
        self.choices: dict[str, Choice] = {}
        self._device = device
        self._executor = Executor(device.opencl, profile=True)
        self._pool = HostPool(1 << 30, shared=False, on_drop=self._executor.forget_block)
        self._variants = Variants(PassedTests(driver_identity(device.opencl)))
        self._variants.attach(self._executor.target)

    def tune(self, problem: Problem) -> Gain:
        batch = _random_batch(problem)
        before, expected = self._time(batch, self.choices)
        untuned = self._record(problem, self.choices)
        for configuration in untuned.configurations:
            if configuration.config_id in self.choices or configuration.program is None:
                continue
            key = configuration.config_id
            self.choices[key] = Choice()
            for variant in configuration.variants:
                self._try(problem, batch, expected, key, Choice(variant))
            for size in local_sizes(self._device):
                self._try(problem, batch, expected, key, self.choices[key]._replace(local_size=size))
        if self._record(problem, self.choices).plan == untuned.plan:
            return Gain(before, before)  # a second timing would show noise as a gain or a loss
        return Gain(before, self._time(batch, self.choices)[0])

    def close(self) -> None:
        self._pool.close()
        self._executor.close()

    def _try(self, problem: Problem, batch: HostBatch, expected: Sequence[Array], key: str, choice: Choice) -> None:
        candidate = {**self.choices, key: choice}
        if self._record(problem, candidate).plan == self._record(problem, self.choices).plan:
            return
        # Twice, in turns with the holder, so that a passing disturbance decides nothing.
        for _ in range(2):
            best, _ = self._time(batch, self.choices)
            try:
                seconds, outputs = self._time(batch, candidate, give_up=_HOPELESS * best)
            except (BuildError, InvalidJobError):
                return
            if seconds > _WORTHWHILE * best or not all(map(same_result, outputs, expected)):
                return
        self.choices = candidate

    def _record(self, problem: Problem, choices: Mapping[str, Choice]) -> Recording:
        target = replace(self._variants.target, tuning=choices)
        return record_plan(problem.operator, target, problem.inputs, constants=problem.constants)

    def _time(
        self, batch: HostBatch, choices: Mapping[str, Choice], give_up: float = np.inf
    ) -> tuple[float, list[Array]]:
        self._variants.target = replace(self._variants.target, tuning=choices)
        runner = Runner(self._executor, self._pool, self._variants)
        try:
            outputs = [column[0] for column in runner.run(batch, BatchReport())]
            return statistics.median(_kernel_times(runner, batch, give_up)), outputs
        finally:
            runner.close()


def _kernel_times(runner: Runner, batch: HostBatch, give_up: float) -> Iterator[float]:
    for _ in range(_REPEATS):
        report = BatchReport()
        runner.run(batch, report)
        yield report.kernel_seconds
        if report.kernel_seconds > give_up:
            return


def _random_batch(problem: Problem) -> HostBatch:
    rng = np.random.default_rng(0)
    arrays = [random_input(rng, info) for info in problem.inputs]
    signature = JobSignature(problem.inputs, problem.constants, problem.operator.validate(*problem.inputs))
    constants = tuple(constant(arrays[position]) for position in problem.constants)
    columns = [[array] for position, array in enumerate(arrays) if position not in problem.constants]
    return HostBatch(problem.operator, [signature], constants, columns)
