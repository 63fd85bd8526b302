"""Builds a graph's nodes while a function runs on stand-ins, and notes its calls on a *tape*.

Sizes are variables, so one graph serves all the shapes that pass its guards. For any other shape the tape is played
again. The function itself runs again only if something that it was told, such as a `shape`, has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, DType, as_array
from clspool.kernels.authoring.operator import Operator, current_tracer
from clspool.kernels.authoring.sizes import Guards, Size
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph import nodes
from clspool.kernels.graph.graph import is_built_in
from clspool.kernels.graph.nodes import Kind, Node, Origin, current_origin
from clspool.kernels.tracing.number_uses import Evaluate, NumberUse
from clspool.kernels.tracing.origins import described, origin_of
from clspool.kernels.tracing.shapes import outputs_of

Capture: TypeAlias = Callable[[Array], Constant]
# Is given a step's operator and inputs, and the pipeline's inputs, and gives the operator to use.
Adapt: TypeAlias = Callable[[Operator, Sequence[TensorInfo], Sequence[TensorInfo]], Operator]

# A caller that knows more of the inputs than their shapes, such as a file's axes, sets this while it traces.
adapt_step: ContextVar[Adapt | None] = ContextVar("adapt", default=None)

_REFUSALS = (ValueError, TypeError, IndexError, ArithmeticError)  # what NumPy raises for bad arguments


class StaleTapeError(Exception):
    """The function would not make the same calls for these inputs."""


class NotAnArrayError(InvalidJobError):
    """NumPy was made to convert a stand-in, or to store one in an array of its own."""


@runtime_checkable
class Tensorlike(Protocol):
    """What the tracer needs of a `Symbol`."""

    trace_id: object

    @property
    def node(self) -> Node: ...


class Call(NamedTuple):
    """An entry of the tape. Its arguments hold a `_Snapshot` in place of each array."""

    implementation: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    result: Any
    origin: Origin


class _Snapshot(NamedTuple):
    constant: Constant


class Tracer:
    """`inputs` are the pipeline's. Its graph takes those that are arrays, and then one for each of the `uses`."""

    def __init__(self, inputs: Sequence[TensorInfo], arrays: int, capture: Capture, guards: Guards) -> None:
        self.id = object()
        self.inputs = inputs
        self.capture = capture
        self.tape: list[Call] = []
        self.is_replayable = True
        self.uses: dict[tuple[Evaluate, DType], tuple[NumberUse, Node]] = {}
        self.faults: list[tuple[Node, str]] = []
        self.lengths: dict[Node, Node] = {}  # of the masks that select just the first rows. Those can be outputs
        self.snapshots: dict[int, Constant] = {}  # by the identity of their own arrays
        self.size_fixers: list[Origin] = []  # the steps after which the graph holds for just one value of some size
        self._guards = guards
        self._arrays = arrays
        self._depth = 0

    @property
    def is_inside_a_call(self) -> bool:
        return self._depth > 0

    def call(
        self, name: str, implementation: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        """A call of the user's goes on the tape. Those that its implementation makes in turn do not."""
        if self._depth:
            return implementation(*arguments, **keywords)
        origin = origin_of(name)
        with self._calling(origin):
            arguments, keywords = _walk((tuple(arguments), keywords), self._freeze)
            result = self._run(implementation, arguments, keywords, {})
        self.tape.append(Call(implementation, arguments, keywords, _walk(result, lambda leaf: leaf), origin))
        return result

    def replay(self, tape: Sequence[Call], symbols: dict[int, Any]) -> None:
        """`symbols` has, by the identity of each of the tape's inputs, this trace's. It gains all the others."""
        for implementation, arguments, keywords, expected, origin in tape:
            with self._calling(origin):
                result = self._run(implementation, arguments, keywords, symbols)
            _match(expected, result, symbols)

    def node_of(self, value: object, name: str = "an operand") -> Node:
        """A `Symbol`'s value, or an array as a constant."""
        if isinstance(value, Tensorlike):
            if value.trace_id is not self.id:
                raise InvalidJobError(f"{name} belongs to another pipeline; pass it in as an argument")
            return value.node
        if not isinstance(value, Constant):
            array = as_array(value, name)
            value = self.snapshots.get(id(array)) or self.capture(array)
        return nodes.constant(value) if value.array.size else nodes.zeros(value.shape, value.dtype)

    def use(self, evaluate: Evaluate, dtype: DType) -> Node:
        """A function of the job's numbers as an input of `dtype`. A job fails if its value does not fit that."""
        if (evaluate, dtype) not in self.uses:
            node = Node(Kind.INPUT, (), dtype, detail=self._arrays + len(self.uses))
            self.uses[evaluate, dtype] = NumberUse.of(evaluate, dtype, current_origin.get()), node
        return self.uses[evaluate, dtype][1]

    def fail_if(self, condition: Node, reason: str) -> None:
        """A job fails with this reason if any element of the boolean `condition` turns out true."""
        anywhere = nodes.reshape(nodes.reduce("maximum", condition, range(condition.ndim)), ())
        self.faults.append((anywhere if condition.ndim else condition, described(current_origin.get(), reason)))

    def apply(self, operator: Operator, operands: Sequence[Node]) -> tuple[Node, ...]:
        """An operator's outputs, or its primitives if it is made of them."""
        infos = [operand.info for operand in operands]
        takes_any_size = is_built_in(operator) and operator.takes_any_size
        outputs = operator.validate(*infos) if takes_any_size else outputs_of(operator, infos)
        if is_built_in(operator) and (expand := getattr(operator, "expand", None)):
            return tuple(expand(*operands))
        return nodes.call(operator, operands, outputs)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = current_tracer.set(self)
        try:
            yield
        finally:
            current_tracer.reset(token)

    def add_step(self, operator: Operator, operands: Sequence[Any]) -> tuple[Any, ...]:
        steps: tuple[Any, ...] = self.call(
            operator.label, FUNCTIONS[Operator], (adapt_step.get(), operator, *operands), {}
        )
        return steps

    @contextmanager
    def _calling(self, origin: Origin) -> Iterator[None]:
        token, fixed = current_origin.set(origin), self._guards.fixed
        self._depth += 1
        try:
            yield
        except Exception as error:
            self.is_replayable = False  # the function may catch it, and go on in another way
            if isinstance(error, InvalidJobError) and origin.file:
                kind = NotAnArrayError if isinstance(error, NotAnArrayError) else InvalidJobError
                raise kind(described(origin, str(error))) from error.__cause__
            raise
        finally:
            self._depth -= 1
            current_origin.reset(token)
            if self._guards.fixed != fixed:
                self.size_fixers.append(origin)

    def _run(self, implementation: Callable[..., Any], arguments: Any, keywords: Any, symbols: dict[int, Any]) -> Any:
        def thaw(leaf: object) -> object:
            if isinstance(leaf, _Snapshot):
                self.snapshots[id(leaf.constant.array)] = leaf.constant
                return leaf.constant.array
            return symbols.get(id(leaf), leaf)

        arguments, keywords = _walk((arguments, keywords), thaw)
        try:
            result = implementation(*arguments, **keywords)
        except _REFUSALS as error:
            if isinstance(error, InvalidJobError) or implementation is FUNCTIONS[Operator]:
                raise  # the exception of a user's own operator keeps its type
            raise InvalidJobError(str(error)) from error
        return _walk(result, lambda leaf: int(leaf) if type(leaf) is Size else leaf)

    def _freeze(self, leaf: object) -> object:
        if not isinstance(leaf, np.ndarray):
            return leaf
        as_array(leaf, "a captured array")
        return _Snapshot(self.capture(getattr(leaf, "stands_for", leaf)))


# The implementation of each NumPy function, ufunc method or Python operator, and of each method by its name.
FUNCTIONS: dict[object, Callable[..., Any]] = {}


def tracer() -> Tracer:
    current = current_tracer.get(None)
    if not isinstance(current, Tracer):
        raise InvalidJobError("a pipeline's tensors can be used only while its function runs, on that thread")
    return current


def _walk(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples, dicts and slices, with each leaf changed."""
    if type(value) in (tuple, list):
        return type(value)([_walk(each, change) for each in value])
    if type(value) is dict:
        return {key: _walk(each, change) for key, each in value.items()}
    if type(value) is slice:
        return slice(change(value.start), change(value.stop), change(value.step))
    return change(value)


def _match(expected: Any, result: Any, symbols: dict[int, Any]) -> None:
    """A replayed call must give all that the function can see of a result without another call."""
    if type(expected) is not type(result):
        raise StaleTapeError
    if type(expected) is dict:
        _match([*expected.items()], [*result.items()], symbols)
    elif type(expected) in (tuple, list):
        if len(expected) != len(result):
            raise StaleTapeError
        for pair in zip(expected, result, strict=True):
            _match(*pair, symbols)
    elif hasattr(expected, "trace_id"):  # `isinstance` would read its node, which may be refused
        if (expected.ndim, expected.dtype) != (result.ndim, result.dtype):
            raise StaleTapeError
        if symbols.setdefault(id(expected), result) is not result:  # it gave its own argument then, and does not now
            raise StaleTapeError
    elif not np.array_equal(expected, result) if isinstance(expected, np.ndarray) else expected != result:
        raise StaleTapeError
