"""A function of arrays as one operator, with its steps fused and its intermediates left on the device."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, tracer_for
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.graph.halos import cuts_of
from clspool.kernels.tracing.captures import Captures
from clspool.kernels.tracing.lookups import Help, helped
from clspool.kernels.tracing.protocols import Traced
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import NotAnArrayError, tracer
from clspool.kernels.tracing.traces import Trace, Traces

_help = ContextVar("help", default=Help.NONE)  # so that the pipelines that it calls get the same


class Pipeline(Operator):
    """An operator made by `@pipeline` from `function`.

    The function runs once for each set of ranks and dtypes, or for each shape if it reads one, and again if its trace
    has left the cache.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._captures = Captures()
        self.traces = Traces()

    @property
    def label(self) -> str:
        return getattr(self._function, "__name__", "pipeline")

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        trace, outputs = self.trace(inputs)
        return outputs[:-1] if trace.status else outputs

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(config_id=self.label)

    def run(self, window: Window, queue: Recorder) -> None:
        trace, _ = self.trace([tensor.info for tensor in queue.inputs])
        if trace.status:
            reported = next(iter(trace.status.faults), "the lengths of its outputs")
            raise self.refusal(f"another operator cannot record it, since it may have to report: {reported}")
        trace.fused.run(window, queue)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        trace, _ = self.trace(inputs)
        graph = trace.fused.graph_for(inputs)
        arrays = trace.numbers.arrays if trace.numbers else range(len(inputs))
        numbers = [arrays.index(each) if each in arrays else None for each in range(len(inputs))]
        return cuts_of(graph, graph.outputs[:-1] if trace.status else graph.outputs, numbers)

    def constants(self, *inputs: TensorInfo) -> tuple[Constant, ...]:
        """The arrays that the function captures for these inputs."""
        return self.trace(inputs)[0].constants

    def trace(self, inputs: Sequence[TensorInfo]) -> tuple[Trace, tuple[TensorInfo, ...]]:
        """The trace that holds for these inputs, and its graph's outputs."""
        if found := self.traces.find(inputs):
            return found
        self._check_count(inputs)
        for help_ in Help:
            token = _help.set(help_)
            try:
                return self.traces.get(helped(self._function, help_), self.label, inputs, self._captures.for_one_run)
            except NotAnArrayError as error:
                reason = str(error)
            except ValueError as error:  # how NumPy reports a tensor that is stored in one element of an array
                if not isinstance(error.__cause__, NotAnArrayError):
                    raise
                reason = str(error.__cause__)
            finally:
                _help.reset(token)
                self._captures.forget_dropped()
        raise InvalidJobError(reason)

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Add this pipeline's steps to the one being defined."""
        tracer_for(self)
        self._check_count(inputs, **keywords)
        current = tracer()
        given = [
            each
            if isinstance(each, Traced | None) or type(each) in (bool, int, float)
            else current.call(self.label, _as_symbol, [each, f"{self.label}: input {number}"], {})
            for number, each in enumerate(inputs)
        ]
        outer, current.capture = current.capture, self._captures.for_one_run()
        try:
            returned = helped(self._function, _help.get())(*given, **keywords)
        finally:
            current.capture = outer
            self._captures.forget_dropped()
        if isinstance(returned, tuple | list):
            return returned[0] if len(returned) == 1 else tuple(returned)
        return returned

    @functools.cached_property
    def _parameters(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def _check_count(self, inputs: Sequence[object], /, **keywords: object) -> None:
        try:
            self._parameters.bind(*inputs, **keywords)
        except TypeError as error:
            raise self.refusal(f"got {len(inputs)} inputs: {error}") from None

    def __getstate__(self) -> tuple[Callable[..., object]]:
        """Only the function travels; the copy traces it again. It takes cloudpickle, as a lambda does."""
        return (self._function,)

    def __setstate__(self, state: tuple[Callable[..., object]]) -> None:
        Pipeline.__init__(self, *state)

    def __repr__(self) -> str:
        return f"<pipeline {self.label}>"


def _as_symbol(value: object, name: str) -> Symbol:
    return Symbol(tracer().node_of(value, name))


def pipeline(function: Callable[..., object]) -> Pipeline:
    """Turn a function of arrays into one operator. It may use NumPy and call operators, and its steps are fused.

    Arrays that the function captures become constants, as they are when it first uses them. It must give the same
    steps each time that it is called on the same shapes and dtypes.

    Parameters
    ----------
    function
        Takes a `Symbol` for each array and a stand-in for each Python number. Returns a `Symbol`, or a tuple or dict
        of them.

    Returns
    -------
    Pipeline
        The operator. Its intermediates stay on the device.

    Examples
    --------
    >>> brighten = k.pipeline(lambda image, gain: np.clip(image * gain, 0, 255).astype(np.uint8))
    >>> engine.run(brighten, np.uint8([10, 200]), 1.5)
    array([ 15, 255], dtype=uint8)
    """
    return Pipeline(function)
