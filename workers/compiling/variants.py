"""Finds kernels that work on a device: they compile, fit its work-groups, and pass their trials."""

import logging
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import TypeVar

from clspool.errors import BuildError, InvalidJobError
from clspool.kernels.authoring.caches import RecentlyUsed
from clspool.kernels.authoring.operator import Configuration, Trial
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Choice, Target
from clspool.kernels.planning.plan import Plan
from clspool.kernels.planning.recorder import Recording
from clspool.workers.backend import CompileError, CompileLimitError, TooLargeError, WorkerKilledError, WorkGroupError
from clspool.workers.compiling.trials import PassedTests, RunTrial, passes

T = TypeVar("T")

_VERDICTS_KEPT = 1024
_ADVICE = "; update this device's OpenCL driver, or choose another device. `clspool doctor` shows which work"

_log = logging.getLogger("clspool")


class _BrokenVariantError(Exception):
    def __init__(self, configuration: Configuration, reason: str, level: int = logging.WARNING) -> None:
        self.configuration = configuration
        self.reason = reason
        self.level = level


class Variants:
    """What is known about one device's kernels. It outlives a worker, so a variant that crashed one stays out.

    No lock is held while a trial runs, so it holds up no other operator. Two threads may then run the same one.
    With `advise`, a refusal ends with what the user can do; a self-test gives its own advice.
    """

    def __init__(self, passed: PassedTests, tuning: Mapping[str, Choice] | None = None, *, advise: bool = True) -> None:
        self.target = Target(tuning=tuning or {})
        self._passed = passed
        self._advice = _ADVICE if advise else ""
        self._verdicts: RecentlyUsed[Hashable, bool] = RecentlyUsed(_VERDICTS_KEPT)
        self._lock = threading.Lock()

    def attach(self, target: Target) -> None:
        known = self.target
        self.target = replace(
            target, tuning=known.tuning, broken_variants=known.broken_variants, group_limits=known.group_limits
        )

    def prepare(
        self, record: Callable[[Target], Recording], build: Callable[[Plan], T], run: RunTrial
    ) -> tuple[Recording, T]:
        """Record and build a plan, again and again until all its kernels work or no others are left to try."""
        while True:
            target = self.target
            recording = record(target)
            try:
                for configuration in recording.configurations:
                    self._test(configuration, target, run)
                return recording, build(recording.plan)
            except _BrokenVariantError as error:
                if error.configuration.variant in target.broken_variants or not _can_fall_back(error.configuration):
                    raise self._refusal(error.configuration, error.reason) from None
                self._exclude(error.configuration.variant, error.reason, error.level)
            except WorkGroupError as error:
                if error.limit < target.for_program(error.program).max_local_size:
                    self._limit(error.program, error.limit)
                elif not self._exclude_user_of(error.program, recording, target, str(error)):
                    raise InvalidJobError(str(error)) from None
            except CompileError as error:
                # The job's defines can differ from the trial's, so a variant that passed may yet fail to compile.
                if not self._exclude_user_of(error.program, recording, target, str(error)):
                    raise BuildError(str(error)) from None

    def _test(self, configuration: Configuration, target: Target, run: RunTrial) -> None:
        trial = configuration.trial
        if trial is None or not (trial.reference or _can_fall_back(configuration)):
            return
        key = configuration.variant, trial.operator, *trial.inputs
        with self._lock:
            passed = self._verdicts.get(key)
        if passed is None:
            passed = self._run_trial(trial, configuration, target, run)
            with self._lock:
                self._verdicts.put(key, passed)
        if not passed:
            raise _BrokenVariantError(configuration, "they gave a wrong result in a test")

    def _run_trial(self, trial: Trial, configuration: Configuration, target: Target, run: RunTrial) -> bool:
        try:
            return passes(trial, configuration, target, run, self._passed)
        except TooLargeError:
            reason = "their test does not fit in the device's memory"
            if _can_fall_back(configuration):
                raise _BrokenVariantError(configuration, reason, logging.INFO) from None
            _log.warning("using the %s untested on %s: %s", _kernels(configuration), target.architecture, reason)
            return True
        except (CompileLimitError, WorkGroupError, WorkerKilledError):
            raise
        except Exception as error:
            if _can_fall_back(configuration):
                if isinstance(error, BuildError | InvalidJobError):
                    raise _BrokenVariantError(configuration, str(error)) from None
                self._exclude(configuration.variant, str(error))
            raise

    def _exclude_user_of(self, program: Program, recording: Recording, target: Target, reason: str) -> bool:
        """False if the program belongs to no variant that the recording can do without."""
        for each in recording.configurations:
            is_new = each.variant not in target.broken_variants
            if each.program == program and each.trial and _can_fall_back(each) and is_new:
                self._exclude(each.variant, reason)
                return True
        return False

    def _exclude(self, variant: str, reason: str, level: int = logging.WARNING) -> None:
        with self._lock:
            if variant not in self.target.broken_variants:
                _log.log(level, "not using the %s kernels on %s: %s", variant, self.target.architecture, reason)
                self.target = replace(self.target, broken_variants=self.target.broken_variants | {variant})

    def _limit(self, program: Program, items: int) -> None:
        with self._lock:
            items = min(items, self.target.for_program(program).max_local_size)
            self.target = replace(self.target, group_limits={**self.target.group_limits, program: items})

    def _refusal(self, configuration: Configuration, reason: str) -> InvalidJobError:
        return InvalidJobError(
            f"the {_kernels(configuration)} cannot be used on {self.target.architecture}: {reason}{self._advice}"
        )


def _can_fall_back(configuration: Configuration) -> bool:
    return configuration.variant != configuration.variants[-1]


def _kernels(configuration: Configuration) -> str:
    return f"{configuration.program.name if configuration.program else configuration.config_id} kernels"
