"""Tries a fast variant before a device relies on it, and falls back if it fails."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from clspool.kernels.errors import BuildError, InvalidJobError
from clspool.kernels.model.dtypes import Array
from clspool.kernels.model.operator import Configuration, Operator, Trial
from clspool.kernels.model.recorder import Recording
from clspool.kernels.model.target import Choice, Target
from clspool.kernels.model.tensor import TensorInfo
from clspool.workers.backend import TooLargeError, WorkerKilledError

RunOn: TypeAlias = Callable[[Target, Operator, Sequence[Array]], Sequence[Array]]

_FLOAT_TOLERANCE = 1e-4  # relative, in the L2 norm

_log = logging.getLogger("clspool")


class Variants:
    """What is known about one device's variants. It outlives a worker, so a variant that crashed one stays out."""

    def __init__(self, tuning: Mapping[str, Choice] | None = None) -> None:
        self.target = Target(tuning=tuning or {})
        self._passed: set[str] = set()
        self._lock = threading.Lock()

    def attach(self, target: Target) -> None:
        self.target = replace(target, tuning=self.target.tuning, broken_variants=self.target.broken_variants)

    def accept(self, recording: Recording, build: Callable[[Recording], None], run_on: RunOn) -> bool:
        """False if one of the recording's variants turned out broken: record again, with the new `target`."""
        risky = {each.variant: each for each in recording.configurations if each.trial and _can_fall_back(each)}
        if not risky:
            return True
        with self._lock:
            for variant, configuration in risky.items():
                if variant in self.target.broken_variants or not self._check(configuration, run_on):
                    return False
            try:
                build(recording)
            except BuildError as error:
                # Another form of a variant may fail where its trial did not.
                culprits = [name for name, each in risky.items() if each.program and each.program.name in str(error)]
                if not culprits:
                    raise
                self._exclude(culprits[0], str(error))
                return False
        return True

    def _check(self, configuration: Configuration, run_on: RunOn) -> bool:
        variant = configuration.variant
        if variant in self._passed or configuration.trial is None:
            return True
        try:
            if _agrees(configuration.trial, configuration, self.target, run_on):
                self._passed.add(variant)
                return True
            self._exclude(variant, "its results differ from the general kernel's")
        except TooLargeError:
            self._exclude(variant, "its trial does not fit in the device's memory", logging.INFO)
        except (BuildError, InvalidJobError) as error:
            self._exclude(variant, str(error))
        except WorkerKilledError:
            raise
        except Exception as error:
            self._exclude(variant, str(error))
            raise
        return False

    def _exclude(self, variant: str, reason: str, level: int = logging.WARNING) -> None:
        _log.log(level, "not using the %s kernels on %s: %s", variant, self.target.architecture, reason)
        self.target = replace(self.target, broken_variants=self.target.broken_variants | {variant})


def _can_fall_back(configuration: Configuration) -> bool:
    return configuration.variant != configuration.variants[-1]


def _agrees(trial: Trial, configuration: Configuration, target: Target, run_on: RunOn) -> bool:
    rng = np.random.default_rng(0)
    inputs = [random_input(rng, info) for info in trial.inputs]
    fast = replace(target, preferred_variants=frozenset([configuration.variant]))
    general = replace(target, preferred_variants=frozenset(), broken_variants=frozenset(configuration.variants[:-1]))
    return all(map(same_result, run_on(fast, trial.operator, inputs), run_on(general, trial.operator, inputs)))


def random_input(rng: np.random.Generator, info: TensorInfo) -> Array:
    if info.dtype.kind in "iu":
        return np.frombuffer(rng.bytes(info.nbytes), info.dtype).reshape(info.shape)
    return np.asarray(rng.standard_normal(info.shape), info.dtype)


def same_result(actual: Array, expected: Array) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return bool(np.linalg.norm(actual - expected) <= _FLOAT_TOLERANCE * np.linalg.norm(expected))
