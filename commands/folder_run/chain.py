"""Joins the steps of a command into one pipeline, and decides what each step is given."""

import enum
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clspool import kernels as k
from clspool.commands.folder_run import axes
from clspool.commands.folder_run.ndimage_axes import call_along_space, space_of
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.operators.imaging.image_operator import ImageOperator
from clspool.kernels.operators.parameters import POSITIONAL, names_its_inputs, parameters_of
from clspool.kernels.tracing.tracer import NotAnArrayError, tracer


class Source(enum.Enum):
    """A value of `--set` that stands for the file's first array."""

    INPUT = "input"


@dataclass(frozen=True)
class Step:
    """An operator or an `ndimage` function. `named` has a function's arguments, or a pipeline's further inputs."""

    action: k.Operator | Callable[..., Any]
    named: Mapping[str, Any] = field(default_factory=dict)
    constants: Sequence[Constant] = ()

    @property
    def changes_geometry(self) -> bool:
        name = self.action.label if isinstance(self.action, k.Operator) else self.action.__name__
        return name in (*axes.MOVING, "Crop", "Grey")


def chained(steps: Sequence[Step], label: str) -> k.Pipeline:
    def chain(*inputs: k.Symbol) -> Any:
        return _run(steps, inputs)

    chain.__name__ = label
    return k.Pipeline(chain)


def _run(steps: Sequence[Step], inputs: Sequence[k.Symbol]) -> Any:
    """The first step gets all the file's arrays, and a later one as many outputs of the one before as it needs."""
    letters, returned = next(iter(axes.file_axes.get()), None), tuple(inputs)
    for number, step in enumerate(steps):
        values = _as_tuple(returned)
        named = {key: inputs[0] if value is Source.INPUT else value for key, value in step.named.items()}
        action = step.action
        if isinstance(action, ImageOperator):
            action = _decided(axes.fit_to, action, values[0], letters)
        elif isinstance(action, k.RegionProps):
            if letters and "S" in letters:
                raise action.refusal("the labels have colours; pass --grey, or --indices for a mask with a palette")
            if number and "intensity" in str(action.properties) and not (step.constants or "intensity" in named):
                moves = [each for each in steps[:number] if each.changes_geometry]
                named["intensity"] = _as_tuple(_run(moves, inputs[:1]))[0]
        is_last = number + 1 == len(steps)
        if not isinstance(action, k.Operator):
            returned = _call_function(action, values[:1] if number else values, named, letters)
        elif isinstance(action, k.Otsu) and not is_last:  # a threshold by itself is of no use to another step
            returned = _above_otsu(values[0], letters)
        elif names_its_inputs(action):
            if number:
                values = _needed_by(action, returned, named, len(step.constants))
            returned = _call_pipeline(action, [*values, *step.constants], named)
        else:
            returned = _call_operator(action, values, step.constants, may_drop=bool(number))
        if not is_last:
            keeps_order = isinstance(action, ImageOperator) or not isinstance(action, k.Operator)
            letters = _decided(axes.axes_after, values[0], _as_tuple(returned)[0], letters, keeps_order)
    return returned


def _decided(rule: Callable[..., Any], *arguments: Any) -> Any:
    """On the tape, a rule can look at sizes, and files of any size that it treats alike still share one trace."""
    return tracer().call("", rule, arguments, {})


def _as_tuple(returned: Any) -> tuple[Any, ...]:
    if isinstance(returned, dict):
        return tuple(returned.values())
    return returned if isinstance(returned, tuple) else (returned,)


def _call_function(
    function: Callable[..., Any], values: Sequence[Any], named: Mapping[str, Any], letters: str | None
) -> Any:
    try:
        if len(values) != 1:
            raise InvalidJobError(f"takes one image but got {len(values)} inputs")
        space = _decided(lambda image: space_of(image.node.info.shape, letters, function.__name__, named), values[0])
        return call_along_space(function, values[0], named, space)
    except InvalidJobError as error:
        if isinstance(error, NotAnArrayError) or str(error).startswith(function.__name__):
            raise
        raise InvalidJobError(f"{function.__name__}: {error}") from None


def _above_otsu(image: Any, letters: str | None) -> Any:
    """Each colour, channel and time has its own threshold."""

    def counts_of(image: k.Symbol) -> tuple[int, ...]:
        space = space_of(shape := image.node.info.shape, letters, "Otsu", {})
        return tuple(0 if axis in space else size for axis, size in enumerate(shape))

    if not any(counts := _decided(counts_of, image)):
        return image > k.Otsu()(image)
    places = itertools.product(*(range(count) or [slice(None)] for count in counts))
    return image > np.stack([k.Otsu()(image[place]) for place in places]).reshape([count or 1 for count in counts])


def _needed_by(pipeline: k.Operator, returned: Any, named: Mapping[str, Any], constants: int) -> tuple[Any, ...]:
    """The outputs that a later step gets in order."""
    parameters = parameters_of(pipeline)
    values = _as_tuple(returned)
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return values
    free = {name: each for name, each in parameters.items() if each.kind in POSITIONAL and name not in named}
    count = max(sum(each.default is each.empty for each in free.values()) - constants, 1)
    if not isinstance(returned, dict):
        return values[:count]
    wanted = list(free)[:count]
    others = iter([value for name, value in returned.items() if name not in wanted])
    chosen = [returned[name] if name in returned else next(others, None) for name in wanted]
    return tuple(each for each in chosen if each is not None)


def _call_pipeline(pipeline: k.Operator, values: list[Any], named: dict[str, Any]) -> Any:
    """`values` go to the parameters that are not `named`."""
    given: list[Any] = []
    missing: list[str] = []
    for name, parameter in parameters_of(pipeline).items():
        is_next = parameter.kind in POSITIONAL and not missing
        if is_next and name in named and (values or parameter.kind is parameter.POSITIONAL_ONLY):
            given.append(named.pop(name))
        elif is_next and values:
            given.append(values.pop(0))
        elif name not in named and parameter.default is parameter.empty and "VAR" not in parameter.kind.name:
            missing.append(name)
    if missing:
        raise pipeline.refusal(f"nothing is given for {' and '.join(missing)}; add --set {missing[0]}=VALUE")
    return pipeline(*given, *values, **named)


def _call_operator(
    operator: k.Operator, values: Sequence[Any], constants: Sequence[Constant], *, may_drop: bool
) -> Any:
    """Only by its refusal does an operator tell how many inputs it takes."""
    try:
        return operator(*values, *constants)
    except InvalidJobError as of_all:
        if not may_drop or len(values) == 1:
            raise
        try:
            return operator(values[0], *constants)
        except InvalidJobError as of_first:
            raise InvalidJobError(f"{of_first} (and given all {len(values)} outputs before it, {of_all})") from None
