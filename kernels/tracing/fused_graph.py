"""A graph as an operator, which is fused and generated once for each device and class of sizes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

from clspool.kernels.authoring.operator import Configuration, Operator, Recorder, Trial
from clspool.kernels.authoring.sizes import Guards, variables_of
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo, unchecked_info
from clspool.kernels.authoring.window import Window
from clspool.kernels.graph.graph import Graph, with_sizes
from clspool.kernels.tracing.schedule import Schedule
from clspool.kernels.tracing.shapes import sizes_in

_SCHEDULES_KEPT = 32


class FusedGraph(Operator):
    """It takes the inputs that pass the `guards`, whose variables are their `sizes_in`."""

    def __init__(self, label: str, graph: Graph, guards: Guards, trial: Trial | None = None) -> None:
        self.graph = graph
        self.guards = guards
        self.is_general = bool(variables_of(size for info in graph.inputs for size in info.shape) - guards.pinned)
        self._label = label
        self._trial = trial
        self._output_sizes = guards.function([size for node in graph.outputs for size in node.shape])
        ends = pairwise(accumulate((node.ndim for node in graph.outputs), initial=0))
        self._outputs = [(slice(*pair), node.dtype) for pair, node in zip(ends, graph.outputs, strict=True)]
        self._schedules: list[Schedule] = []

    @property
    def label(self) -> str:
        return self._label

    def outputs_for(self, sizes: Sequence[int]) -> tuple[TensorInfo, ...]:
        """Empty if the graph does not hold for these sizes."""
        values = self._output_sizes(*sizes)
        return () if values is None else tuple([unchecked_info(values[own], dtype) for own, dtype in self._outputs])

    def graph_for(self, inputs: Sequence[TensorInfo]) -> Graph:
        """The graph with the sizes of these inputs in place of its variables."""
        guards = self.guards_at(sizes_in(inputs))
        return with_sizes(self.graph, guards.values | guards.reports)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return self.outputs_for(sizes_in(inputs))

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(config_id=self._label, trial=self._trial)

    def run(self, window: Window, queue: Recorder) -> None:
        constants = [position for position, tensor in enumerate(queue.inputs) if tensor.is_constant]
        sizes = sizes_in([tensor.info for tensor in queue.inputs])
        self.schedule(queue.target, constants, sizes).record(queue, sizes)

    def schedule(self, target: Target, constants: Collection[int], sizes: Sequence[int]) -> Schedule:
        """`constants` are positions among the inputs. Two threads may each make the same one."""
        constants = frozenset(constants)
        for schedule in self._schedules:
            is_same_device = schedule.target is target or schedule.target == target
            if is_same_device and schedule.constants == constants and schedule.evaluate(*sizes) is not None:
                return schedule
        schedule = Schedule(self._label, self.graph, self.guards_at(sizes), target, constants)
        self._schedules = [schedule, *self._schedules[: _SCHEDULES_KEPT - 1]]
        return schedule

    def guards_at(self, sizes: Sequence[int]) -> Guards:
        return Guards(dict(zip(self.guards.values, sizes, strict=True)), self.guards)
