"""Runs a `Trial`, judges its result, and remembers on disk the ones that a device has passed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Configuration, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import round_up
from clspool.kernels.planning.recorder import Recording, record_plan
from clspool.workers.cache_folder import Markers

# Runs a plan on its inputs, with the last array as the memory for its outputs.
RunTrial: TypeAlias = Callable[[Recording, Sequence[Array], Array], None]

_POISON = 0xFD  # unlike any likely result, so an element that was never written shows too
_FLOAT_TOLERANCE = 1e-4  # relative, in the L2 norm


class PassedTests(Markers):
    """The plans that gave the right result. A plan holds its kernels' source, so a changed kernel is tested again."""

    folder = "self-tests"


def passes(trial: Trial, configuration: Configuration, target: Target, run: RunTrial, known: PassedTests) -> bool:
    """Whether the configuration's variant gives the trial's reference, or without one what the general variant does."""
    operator, infos, reference = trial
    chosen = record_plan(operator, replace(target, preferred_variants=frozenset([configuration.variant])), infos)
    if reference and chosen.plan in known:
        return True
    rng = np.random.default_rng(0)
    inputs = [random_input(rng, info) for info in infos]

    def outputs_of(recording: Recording) -> list[Array] | None:
        return _run_guarded(run, recording, inputs, operator.validate(*infos), target.alignment)

    if reference is None:
        general = replace(
            target, preferred_variants=frozenset(), broken_variants=frozenset(configuration.variants[:-1])
        )
        return _same_results(outputs_of(chosen), outputs_of(record_plan(operator, general, infos)))
    expected = reference(operator, *inputs)
    passed = _same_results(outputs_of(chosen), [expected] if isinstance(expected, np.ndarray) else expected)
    known.note(chosen.plan, passed)
    return passed


def _run_guarded(
    run: RunTrial, recording: Recording, inputs: Sequence[Array], infos: Sequence[TensorInfo], guard: int
) -> list[Array] | None:
    """The outputs, or `None` if a kernel wrote within `guard` bytes of one. In a batch, another job's lie there."""
    plan = recording.plan
    slots, end = list(plan.slots), guard
    for position in plan.outputs:
        slots[position] = slots[position]._replace(offset=end)
        end += round_up(slots[position].nbytes, guard) + guard
    memory = np.full(end, _POISON, np.uint8)
    for position in plan.outputs if plan.zeroed_output_bytes else ():
        memory[slots[position].offset :][: slots[position].nbytes] = 0
    guarded = plan._replace(slots=tuple(slots), output_bytes=end, zeroed_output_bytes=0)
    run(recording._replace(plan=guarded), inputs, memory)
    outputs = []
    for position, info in zip(plan.outputs, infos, strict=True):
        written = memory[slots[position].offset :][: info.nbytes]
        outputs.append(written.view(info.dtype).reshape(info.shape).copy())
        written[:] = _POISON
    return outputs if (memory == _POISON).all() else None


def random_input(rng: np.random.Generator, info: TensorInfo) -> Array:
    if info.dtype.kind in "iu":
        return np.frombuffer(rng.bytes(info.nbytes), info.dtype).reshape(info.shape)
    values = rng.standard_normal(info.shape)
    return np.asarray(values > 0 if info.dtype.kind == "b" else values, info.dtype)


def same_result(actual: Array, expected: Array) -> bool:
    """Floats need only be close, and NaN matches NaN. A masked element of `expected` may hold anything."""
    if actual.shape != expected.shape:
        return False
    judged = ~np.ma.getmaskarray(expected) if hasattr(expected, "mask") else ...
    actual, expected = actual[judged], np.asarray(expected)[judged]
    if actual.dtype.kind != "f":
        return np.array_equal(actual, expected, equal_nan=actual.dtype.kind == "c")
    tolerance = max(_FLOAT_TOLERANCE, float(np.finfo(actual.dtype).eps))
    with np.errstate(all="ignore"):  # a wrong result may hold anything
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        equal = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        error = np.where(equal, 0, actual - expected)  # subtracting equal infinities would give NaN
        return bool(np.linalg.norm(error) <= tolerance * np.linalg.norm(expected[np.isfinite(expected)]))


def _same_results(actual: Sequence[Array] | None, expected: Sequence[Array] | None) -> bool:
    if actual is None or expected is None:
        return False
    return len(actual) == len(expected) and all(map(same_result, actual, expected))
