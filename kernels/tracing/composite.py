"""Built-in operators that are made of the graph's primitives, and the trace of any operator by itself."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from clspool.kernels.authoring.caches import PerOperator
from clspool.kernels.authoring.constant import table
from clspool.kernels.authoring.job_table import Routine
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.graph.graph import is_built_in
from clspool.kernels.graph.nodes import Node
from clspool.kernels.tracing.pipeline import Pipeline
from clspool.kernels.tracing.shapes import sizes_in
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer
from clspool.kernels.tracing.traces import Trace, Traces

_traces = PerOperator(Traces)
_lock = threading.Lock()


class Composite(Operator):
    """In a pipeline it is fused with its neighbours. `validate` also takes shapes that hold a `Size`."""

    takes_any_size = True

    @abstractmethod
    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        """The outputs for valid inputs."""

    def trial(self, *inputs: TensorInfo) -> Trial | None:
        """A small job that builds the same program, for when the operator runs by itself."""
        return None

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        self.validate(*inputs)
        fused, sizes = _trace_alone(self, inputs).fused, sizes_in(inputs)
        schedule, own = fused.schedule(target, (), sizes), fused.configure(target, *inputs)
        routine = next((step.work for step in schedule.steps if isinstance(step.work, Routine)), None)
        if routine is None:
            return own
        return replace(own, config_id=routine.config_id, program=routine.launches[0].program, border=routine.border)

    def run(self, window: Window, queue: Recorder) -> None:
        _trace_alone(self, [tensor.info for tensor in queue.inputs]).fused.run(window, queue)


def trace_of(operator: Operator, inputs: Sequence[TensorInfo]) -> Trace | None:
    """For valid inputs. There is none for an operator that needs its sizes known."""
    if isinstance(operator, Pipeline):
        return operator.trace(inputs)[0]
    return _trace_alone(operator, inputs) if operator.takes_any_size and is_built_in(operator) else None


def _trace_alone(operator: Operator, inputs: Sequence[TensorInfo]) -> Trace:
    def alone(*symbols: Symbol) -> tuple[Symbol, ...]:
        operands = [symbol.node for symbol in symbols]
        tracer().is_replayable = False  # these steps are not on the tape
        outputs = operator.expand(*operands) if isinstance(operator, Composite) else tracer().apply(operator, operands)
        return tuple(map(Symbol, outputs))

    with _lock:
        traces = _traces[operator]
    if found := traces.find(inputs):
        return found[0]
    trial = operator.trial(*inputs) if isinstance(operator, Composite) else None
    return traces.get(alone, operator.label, inputs, lambda: table, trial)[0]
