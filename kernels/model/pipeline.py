"""Several operators as one, with the intermediates left on the device."""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable

from clspool.kernels.model.constant import Constant, constant
from clspool.kernels.model.dtypes import Array
from clspool.kernels.model.operator import Configuration, Operator
from clspool.kernels.model.recorder import Recorder
from clspool.kernels.model.target import Target
from clspool.kernels.model.tensor import Tensor, TensorInfo
from clspool.kernels.model.tracing import Trace, trace
from clspool.kernels.model.window import Window

_TRACES_KEPT = 1024


class Pipeline(Operator):
    """An operator made by `@pipeline`. Its function runs once for each signature of inputs."""

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traces: dict[tuple[TensorInfo, ...], Trace] = {}
        self._captured: dict[int, tuple[weakref.ref[Array], Constant]] = {}
        self._lock = threading.RLock()

    @property
    def label(self) -> str:
        return getattr(self._function, "__name__", "pipeline")

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return tuple(symbol.info for symbol in self._trace(inputs).outputs)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(config_id=self.label)

    def run(self, window: Window, queue: Recorder) -> None:
        traced = self._trace(tuple(tensor.info for tensor in queue.inputs))
        values: dict[int, Tensor] = dict(enumerate(queue.inputs))
        values |= {value: queue.constant(captured) for value, captured in traced.constants.items()}
        homes = {symbol.value: tensor for symbol, tensor in zip(traced.outputs, queue.outputs, strict=True)}

        for step in traced.steps:
            results = queue.record(
                step.operator,
                *(values[symbol.value].reshape(*symbol.shape) for symbol in step.inputs),
                outputs=[
                    homes[s.value].reshape(*s.shape) if s.value in homes else None for s in step.outputs
                ],
            )
            values.update(zip((symbol.value for symbol in step.outputs), results, strict=True))

        # An input that is returned as it is, or a value returned twice, has no step to write it.
        for symbol, output in zip(traced.outputs, queue.outputs, strict=True):
            if values[symbol.value].storage is not output.storage:
                queue.copy(values[symbol.value], output)

    def _trace(self, inputs: tuple[TensorInfo, ...]) -> Trace:
        with self._lock:
            if inputs not in self._traces:
                self._check_count(inputs)
                if len(self._traces) == _TRACES_KEPT:
                    del self._traces[next(iter(self._traces))]
                self._traces[inputs] = trace(self._function, self.label, inputs, self._capture)
            return self._traces[inputs]

    def _check_count(self, inputs: tuple[TensorInfo, ...]) -> None:
        try:
            inspect.signature(self._function).bind(*inputs)
        except TypeError as error:
            raise self.refusal(f"got {len(inputs)} inputs: {error}") from None

    def _capture(self, array: Array) -> Constant:
        """One snapshot for each array, however many signatures use it."""
        self._captured = {key: entry for key, entry in self._captured.items() if entry[0]() is not None}
        if id(array) not in self._captured:
            try:
                self._captured[id(array)] = weakref.ref(array), constant(array)
            except TypeError:  # NumPy scalars allow no weak reference
                return constant(array)
        return self._captured[id(array)][1]

    def __repr__(self) -> str:
        return f"<pipeline {self.label}>"


def pipeline(function: Callable[..., object]) -> Pipeline:
    """Turn a function that calls operators into one operator.

    Arrays that the function captures become constants, as they are when it first uses them.
    """
    return Pipeline(function)
