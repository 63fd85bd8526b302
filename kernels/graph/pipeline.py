"""Several operators as one, with the intermediates left on the device."""

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from typing import Any

from clspool.kernels.authoring.caches import RecentlyUsed, sizes_of
from clspool.kernels.authoring.constant import Constant, next_serial, table
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, tracer_for
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.graph.cuts import cuts_through
from clspool.kernels.graph.tracing import Operand, Symbol, Trace, adapt_step, trace

_TRACES_KEPT = 1024


class Pipeline(Operator):
    """An operator made by `@pipeline` from `function`.

    The function runs once for each signature of inputs, and again if its steps have left the cache.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._serial = next_serial()
        self._traces: RecentlyUsed[tuple[TensorInfo, ...], Trace] = RecentlyUsed(_TRACES_KEPT)
        self._by_identity: dict[int, tuple[weakref.ref[Array], Constant]] = {}
        self._by_content: weakref.WeakValueDictionary[tuple[TensorInfo, str], Constant] = weakref.WeakValueDictionary()
        self._fixed: dict[tuple[TensorInfo, ...], tuple[Pipeline, tuple[Constant, ...]]] = {}
        self._lock = threading.Lock()  # for the caches, and held only briefly
        self._tracing = threading.RLock()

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
                outputs=[homes[s.value].reshape(*s.shape) if s.value in homes else None for s in step.outputs],
            )
            values.update(zip((symbol.value for symbol in step.outputs), results, strict=True))

        # An input that is returned as it is, or a value returned twice, has no step to write it.
        for symbol, output in zip(traced.outputs, queue.outputs, strict=True):
            if values[symbol.value].storage is not output.storage:
                queue.copy(values[symbol.value], output)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return cuts_through(self._trace(inputs), len(inputs))

    def constants(self, *inputs: TensorInfo) -> tuple[Constant, ...]:
        """The arrays that the function captures for these inputs."""
        return tuple(self._trace(inputs).constants.values())

    def fixed(self, *inputs: TensorInfo) -> tuple["Pipeline", tuple[Constant, ...]]:
        """The steps for these inputs as a pipeline for pieces of them, and the constants that it takes last.

        Calling the function again on a piece could choose other steps, since it can see the shape.
        """
        traced = self._trace(inputs)
        values = [*range(len(inputs)), *traced.constants]

        def replay(*symbols: Symbol) -> tuple[Symbol, ...]:
            return traced.replay(dict(zip(values, symbols, strict=True)), pieces=True)

        replay.__name__ = self.label
        with self._lock:
            if inputs not in self._fixed:
                self._fixed = {inputs: (Pipeline(replay), tuple(traced.constants.values()))}
            return self._fixed[inputs]

    def __call__(self, *inputs: Operand) -> Any:
        """Add this pipeline's steps to the one being defined."""
        tracer = tracer_for(self)
        symbols = tracer.symbols_for(self, inputs)
        infos = tuple(symbol.info for symbol in symbols)
        # Adapted steps depend on more than the signature, so they are not kept.
        traced = self._trace_anew(infos) if adapt_step.get() else self._trace(infos)
        constants = zip(traced.constants, tracer.symbols_for(self, list(traced.constants.values())), strict=True)
        outputs = traced.replay({**dict(enumerate(symbols)), **dict(constants)})
        return outputs[0] if len(outputs) == 1 else outputs

    def _trace(self, inputs: tuple[TensorInfo, ...]) -> Trace:
        if traced := self._cached(inputs):
            return traced
        with self._tracing:
            traced = self._cached(inputs) or self._trace_anew(inputs)
            with self._lock:
                return self._traces.put(inputs, traced, sizes_of(traced.constants.values()))

    def _cached(self, inputs: tuple[TensorInfo, ...]) -> Trace | None:
        with self._lock:
            return self._traces.get(inputs)

    def _trace_anew(self, inputs: tuple[TensorInfo, ...]) -> Trace:
        self._check_count(inputs)
        with self._tracing:
            try:
                return trace(self._function, self.label, inputs, self._capture)
            finally:
                self._by_identity = {key: each for key, each in self._by_identity.items() if each[0]() is not None}

    @functools.cached_property
    def _parameters(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def _check_count(self, inputs: tuple[TensorInfo, ...]) -> None:
        try:
            self._parameters.bind(*inputs)
        except TypeError as error:
            raise self.refusal(f"got {len(inputs)} inputs: {error}") from None

    def _capture(self, array: Array) -> Constant:
        """One snapshot for all signatures, also of an array that the function computes anew each time."""
        known = self._by_identity.get(id(array))
        if known and known[0]() is array:
            return known[1]
        snapshot = table(array)
        snapshot.serial = self._serial  # whoever holds the pipeline holds its snapshots
        snapshot = self._by_content.setdefault((snapshot.info, snapshot.key), snapshot)
        with contextlib.suppress(TypeError):  # NumPy scalars allow no weak reference
            self._by_identity[id(array)] = weakref.ref(array), snapshot
        return snapshot

    def __getstate__(self) -> tuple[Callable[..., object]]:
        """Only the function travels; the copy traces it again. It takes cloudpickle, as a lambda does."""
        return (self._function,)

    def __setstate__(self, state: tuple[Callable[..., object]]) -> None:
        Pipeline.__init__(self, *state)

    def __repr__(self) -> str:
        return f"<pipeline {self.label}>"


def pipeline(function: Callable[..., object]) -> Pipeline:
    """Turn a function that calls operators into one operator.

    Arrays that the function captures become constants, as they are when it first uses them. It must give the same
    steps each time that it is called on the same shapes and dtypes.

    Parameters
    ----------
    function
        Takes a `Symbol` for each input, and returns one, or a tuple of them.

    Returns
    -------
    Pipeline
        The operator. Its intermediates stay on the device.

    Examples
    --------
    >>> from clspool import kernels as k
    >>> edges = k.pipeline(lambda image: k.MagnitudePhase()(*k.Sobel3x3()(image)))
    >>> [str(info) for info in edges.validate(k.TensorInfo((4, 6), "uint8"))]
    ['int16 (4, 6)', 'uint8 (4, 6)']
    """
    return Pipeline(function)
