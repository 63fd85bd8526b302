"""Traces a function for some inputs, and keeps the traces for all the shapes that they hold for."""

from __future__ import annotations

import contextlib
import operator
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.caches import RecentlyUsed, sizes_of
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.operator import Trial
from clspool.kernels.authoring.sizes import Guards
from clspool.kernels.authoring.tensor import NumberInfo, TensorInfo
from clspool.kernels.graph import nodes
from clspool.kernels.graph.graph import graph_of
from clspool.kernels.graph.nodes import Kind, Node, Origin
from clspool.kernels.tracing.fused_graph import FusedGraph
from clspool.kernels.tracing.number import Number
from clspool.kernels.tracing.number_uses import Numbers
from clspool.kernels.tracing.shapes import sizes_in, with_variables
from clspool.kernels.tracing.status import JobStatus, status_of
from clspool.kernels.tracing.symbol import Selection, Symbol
from clspool.kernels.tracing.tracer import Call, Capture, StaleTapeError, Tracer

_TRACES_KEPT = 1024
_GENERAL_TRACES = 32  # for one set of ranks and dtypes. Each new shape is tried on them in turn


class _Recording(NamedTuple):
    """One run of the function: what it was given, its calls, and what it returned."""

    arguments: Sequence[Any]
    tape: Sequence[Call]
    returned: Any
    snapshots: tuple[Constant, ...]


@dataclass(eq=False)
class Trace:
    """A function's graph. `names` are the keys if it returned a dict, and `numbers` is for a job that has any.

    With a `status`, the graph has one more output.
    """

    fused: FusedGraph
    constants: tuple[Constant, ...]
    names: tuple[str, ...] | None
    status: JobStatus | None
    numbers: Numbers | None
    recording: _Recording | None
    size_fixers: tuple[Origin, ...]

    def graph_inputs(
        self, inputs: Sequence[TensorInfo], constants: Sequence[int]
    ) -> tuple[Sequence[TensorInfo], Sequence[int]]:
        """The graph's inputs and the positions of its constant ones, from a job's."""
        if self.numbers is None:
            return inputs, constants
        arrays = self.numbers.arrays
        infos = [*(inputs[position] for position in arrays), *self.fused.graph.inputs[len(arrays) :]]
        return infos, [arrays.index(position) for position in constants]


class Traces:
    """The traces of one function. Safe from several threads."""

    def __init__(self) -> None:
        self._traces: RecentlyUsed[Hashable, Trace] = RecentlyUsed(_TRACES_KEPT)
        # By ranks and dtypes: the traces that may hold for other sizes too, and the latest of all.
        self._general: dict[Hashable, list[weakref.ref[Trace]]] = {}
        self._latest: weakref.WeakValueDictionary[Hashable, Trace] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()  # for the caches, and held only briefly
        self._tracing = threading.RLock()

    def find(self, inputs: Sequence[TensorInfo]) -> tuple[Trace, tuple[TensorInfo, ...]] | None:
        """A trace that holds for these inputs, and its graph's outputs."""
        kinds, sizes = _kinds(inputs), sizes_in(inputs)
        for reference in self._general.get(kinds, ()):
            if (trace := reference()) and (outputs := trace.fused.outputs_for(sizes)):
                return trace, outputs
        with self._lock:
            trace = self._traces.get((kinds, *sizes))
        return (trace, trace.fused.outputs_for(sizes)) if trace else None

    def get(
        self,
        function: Callable[..., object],
        label: str,
        inputs: Sequence[TensorInfo],
        start_capturing: Callable[[], Capture],
        trial: Trial | None = None,
    ) -> tuple[Trace, tuple[TensorInfo, ...]]:
        """As `find`, with a new trace if need be."""
        with self._tracing:
            if found := self.find(inputs):
                return found
            kinds, sizes, capture, trace = _kinds(inputs), sizes_in(inputs), start_capturing(), None
            if (latest := self._latest.get(kinds)) and latest.recording:
                # An error too is left for the function, which may catch it.
                with contextlib.suppress(StaleTapeError, InvalidJobError):
                    trace = _trace_with(latest.recording, label, inputs, capture, trial)
            trace = self._latest[kinds] = trace or _trace_with(function, label, inputs, capture, trial)
            held = (*trace.constants, *(trace.recording.snapshots if trace.recording else ()))
            with self._lock:
                self._traces.put((kinds, *sizes), trace, sizes_of(held))
            if trace.fused.is_general:
                others = [each for each in self._general.get(kinds, ()) if each()]
                self._general[kinds] = [*others[1 - _GENERAL_TRACES :], weakref.ref(trace)]
            return trace, trace.fused.outputs_for(sizes)


def _kinds(inputs: Sequence[TensorInfo]) -> tuple[object, ...]:
    return tuple([(len(info.shape), info.dtype, type(info)) for info in inputs])


def _trace_with(
    source: Callable[..., object] | _Recording,
    label: str,
    inputs: Sequence[TensorInfo],
    capture: Capture,
    trial: Trial | None,
) -> Trace:
    """Run the function, or play its recording."""
    guards = Guards({f"s{number}": size for number, size in enumerate(sizes_in(inputs))})
    with guards.active():
        infos = with_variables(inputs)
        arrays = [position for position, info in enumerate(inputs) if not isinstance(info, NumberInfo)]
        tracer = Tracer(infos, len(arrays), capture, guards)
        with tracer.active():
            arguments = [_stand_in(infos, position, arrays) for position in range(len(infos))]
            if isinstance(source, _Recording):
                recording, symbols = source, dict(zip(map(id, source.arguments), arguments, strict=True))
                tracer.replay(source.tape, symbols)
            else:
                returned = _checked(label, source(*arguments))
                recording, symbols = _Recording(arguments, tracer.tape, returned, (*tracer.snapshots.values(),)), {}
            names = tuple(recording.returned) if isinstance(recording.returned, dict) else None
            values = recording.returned.values() if names else recording.returned
            outputs, status = _outputs(tracer, label, [symbols.get(id(value), value) for value in values])
        uses = tuple(use for use, _ in tracer.uses.values())
        graph = graph_of([*(infos[each] for each in arrays), *(TensorInfo((), use.dtype) for use in uses)], outputs)
        fused = FusedGraph(label, graph, guards, trial)
    numbers = Numbers(tuple(arrays), uses) if len(arrays) < len(inputs) else None
    replayable = recording if tracer.is_replayable else None
    return Trace(fused, graph.constants, names, status, numbers, replayable, tuple(tracer.size_fixers))


def _stand_in(inputs: Sequence[TensorInfo], position: int, arrays: Sequence[int]) -> Symbol | Number:
    info = inputs[position]
    if isinstance(info, NumberInfo):
        return Number(operator.itemgetter(position), type(info.dtype.type().item()))
    if not all(info.shape):
        return Symbol(nodes.zeros(info.shape, info.dtype))
    return Symbol(Node(Kind.INPUT, info.shape, info.dtype, detail=arrays.index(position)))


def _checked(label: str, returned: Any) -> tuple[Any, ...] | dict[str, Any]:
    """What the function returned, as a tuple or a dict of its own. Arrays that it computed on the host are copied."""
    is_named = isinstance(returned, dict)
    values = returned.values() if is_named else returned if isinstance(returned, tuple | list) else (returned,)
    kinds = Symbol | Number | Constant | np.ndarray | np.generic | int | float
    if not all(isinstance(value, kinds) for value in values) or not any(isinstance(v, Symbol | Number) for v in values):
        raise InvalidJobError(f"{label} returned {returned!r}; it must return a tensor, or a tuple or dict of them")
    if is_named and not all(isinstance(name, str) for name in returned):
        raise InvalidJobError(f"{label} returned a dict with the keys {list(returned)}; they must be strings")
    values = [
        np.array(value) if isinstance(value, np.ndarray | np.generic | int | float) else value for value in values
    ]
    return dict(zip(returned, values, strict=True)) if is_named else tuple(values)


def _outputs(tracer: Tracer, label: str, values: Sequence[object]) -> tuple[list[Node], JobStatus | None]:
    outputs, lengths = [], []
    for value in values:
        length = None
        if isinstance(value, Selection) and value.values.ndim == 1 and value.mask in tracer.lengths:
            value, length = value.values, tracer.lengths[value.mask]
        if isinstance(value, Number):
            value = Symbol(value.to(np.dtype(value.kind)))
        outputs.append(tracer.node_of(value, f"{label}: an output"))
        lengths.append(length)
    if not (tracer.faults or any(lengths)):
        return outputs, None
    status, node = status_of(tracer.faults, lengths)
    return [*outputs, node], status
