"""The base of the built-in operators that are written as a pipeline's function."""

import functools
import inspect
import threading
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.caches import PerOperator
from clspool.kernels.tracing.captures import Captures
from clspool.kernels.tracing.pipeline import Pipeline
from clspool.kernels.tracing.tracer import tracer
from clspool.kernels.tracing.traces import Traces

_traces = PerOperator(Traces)
_lock = threading.Lock()


@dataclass(frozen=True)
class BuiltInPipeline(Pipeline):
    """Unlike a `Composite`, it can take per-job numbers, name outputs and fail a job, also when it runs alone."""

    if TYPE_CHECKING:  # mypy gives a dataclass without fields the constructor of its base

        def __init__(self) -> None: ...

    def __post_init__(self) -> None:
        normalise_arguments(self)

    @abstractmethod
    def compute(self, *inputs: Any, **keywords: Any) -> Any:
        """One call on the tape, like a NumPy function's implementation. Its parameters name the inputs."""

    @property
    def label(self) -> str:
        return type(self).__name__

    @functools.cached_property
    def traces(self) -> Traces:  # type: ignore[override]
        with _lock:
            return _traces[self]

    @functools.cached_property
    def _captures(self) -> Captures:  # type: ignore[override]
        return Captures()

    @property
    def _function(self) -> Callable[..., object]:  # type: ignore[override]
        return lambda *inputs, **keywords: tracer().call(self.label, self.compute, inputs, keywords)

    @functools.cached_property
    def _parameters(self) -> inspect.Signature:
        return inspect.signature(self.compute)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **{each.name: getattr(self, each.name) for each in fields(self)}), ()
