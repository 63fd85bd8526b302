"""Keeps an `ndimage` function to a file's depth, rows and columns, so that it takes each colour and time alone."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.files.contents import looks_like_colour
from clspool.kernels import Symbol

LOST = "?"  # the letter of each axis once a step has rearranged channels or times beyond recognition

_WINDOWS = ("weights", "footprint", "structure")
_FOR_EACH_AXIS = ("sigma", "size", "order", "mode", "origin", "radius", "sampling", "shift", "zoom", "output_shape")
_NEUTRAL = {"shift": 0, "zoom": 1}  # an argument's value for an axis that stays as it is
_WITHOUT_AXES = ("label", "shift", "zoom", "affine_transform")  # the command adds that argument


@functools.cache
def functions() -> dict[str, Callable[..., Any]]:
    """Those of `ndimage` that take an image."""
    from clspool.kernels import ndimage  # here, since most runs need none of them

    exported = {name: getattr(ndimage, name) for name in ndimage.__all__}
    return {name: each for name, each in exported.items() if next(iter(inspect.signature(each).parameters)) == "input"}


def settable(function: Callable[..., Any]) -> inspect.Signature:
    """The arguments that `--set` can give it."""
    _, *parameters = inspect.signature(function).parameters.values()
    parameters = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    if function.__name__ in _WITHOUT_AXES and all(each.name != "axes" for each in parameters):
        parameters.append(inspect.Parameter("axes", inspect.Parameter.KEYWORD_ONLY, default=None))
    return inspect.Signature(parameters)


def call_along_space(
    function: Callable[..., Any], image: Symbol, named: Mapping[str, Any], space: Sequence[int]
) -> Any:
    """`space` is what `space_of` gave."""
    arguments, parameters = dict(named), inspect.signature(function).parameters
    if "axis" in parameters and space:
        arguments.setdefault("axis", space[-1])
    if "axes" in parameters:
        return function(image, **{"axes": tuple(space)} | arguments)
    arguments.pop("axes", None)
    if list(space) == list(range(image.ndim)) or function.__name__.endswith("1d"):
        return function(image, **arguments)
    name = function.__name__
    if name in _NEUTRAL:
        arguments[name] = _spread(name, arguments[name], space, [_NEUTRAL[name]] * image.ndim)
    elif name == "label":
        arguments["structure"] = _joining(arguments.get("structure"), space, image.ndim)
    elif name == "affine_transform":
        arguments |= _affine(arguments, space, image)
    else:
        raise InvalidJobError(f"it works along every axis, and only {tuple(space)} of this image's are in space")
    return function(image, **arguments)


def space_of(shape: tuple[int, ...], letters: str | None, name: str, named: Mapping[str, Any]) -> list[int]:
    """The axes for the function `name` to work along: those that the user's settings imply, or else the file's."""
    ndim = len(shape)
    every = list(range(ndim))
    if "axes" in named:
        return every if named["axes"] is None else _checked(named["axes"], ndim)
    count = 2 if name == "rotate" else _count_implied(name, named, ndim)
    if ndim < 3 or count == ndim:
        return every
    if letters and LOST in letters:
        raise InvalidJobError(
            f"an earlier step made the shape {shape}, in which the file's channels or times cannot be found; "
            "say which axes to work along, as in --set axes=0,1"
        )
    if letters is None and looks_like_colour(shape):
        raise InvalidJobError(
            f"the image has shape {shape}, and the file does not say whether its last axis holds colours; pass "
            "--axes YXS for colour, --axes YXC for channels, or --axes ZYX for a volume"
        )
    letters = letters or "Q" * ndim
    wanted = "QZY" if "X" not in letters else "YX" if count == 2 else "ZYX"
    space = [axis for axis, letter in enumerate(letters) if letter in wanted][-count if count else 0 :]
    if not 0 < len(space) <= 3:
        raise InvalidJobError(
            f"the image has shape {shape}, and the file does not say which of its axes are in space; "
            "name the last ones, as in --axes ZYX, or choose some, as in --set axes=-2,-1"
        )
    return space


def _count_implied(name: str, named: Mapping[str, Any], ndim: int) -> int | None:
    """How many axes the settings have values for, if that is two or all."""
    if name.endswith("1d"):
        return ndim if "axis" in named else 2
    counts = {np.ndim(named[key]) for key in _WINDOWS if named.get(key) is not None}
    counts |= {len(named[key]) for key in _FOR_EACH_AXIS if np.ndim(named.get(key, 0)) == 1}
    if (matrix := np.asarray(named.get("matrix", 0))).ndim:
        counts.add(len(matrix) - _is_homogeneous(matrix, ndim))
    return next((count for count in (ndim, 2) if count in counts), None)


def _checked(axes: Any, ndim: int) -> list[int]:
    given = list(axes) if isinstance(axes, tuple | list) else [axes]
    if not all(type(axis) is int and -ndim <= axis < ndim for axis in given):
        raise InvalidJobError(f"axes is {axes!r}; each must be a whole number from {-ndim} to {ndim - 1}")
    if len({axis % ndim for axis in given}) < len(given):
        raise InvalidJobError(f"axes is {axes!r}; it must not name an axis twice")
    return [axis % ndim for axis in given]


def _spread(name: str, value: Any, space: Sequence[int], others: Sequence[Any]) -> list[Any]:
    """A value for every axis, from one for all of `space` or one for each."""
    values = list(value) if np.ndim(value) else [value] * len(space)
    if len(values) != len(space):
        raise InvalidJobError(f"{name} has {len(values)} values; give one, or one for each of the axes {tuple(space)}")
    own = dict(zip(space, values, strict=True))
    return [own.get(axis, other) for axis, other in enumerate(others)]


def _joining(structure: Any, space: Sequence[int], ndim: int) -> Any:
    """A structure that joins nothing along the other axes."""
    faces = np.abs(np.indices([3] * len(space)) - 1).sum(axis=0) <= 1
    if structure is not None and np.shape(structure) != faces.shape:
        raise InvalidJobError(f"structure has the shape {np.shape(structure)}; it must be {faces.shape}")
    whole = np.zeros([3] * ndim, bool)
    whole[tuple(slice(None) if axis in space else 1 for axis in range(ndim))] = (
        faces if structure is None else structure
    )
    return whole


def _is_homogeneous(matrix: Any, ndim: int) -> bool:
    """Whether it is square with a last row of 0, ..., 0, 1, and larger than a plane's own."""
    is_square = matrix.ndim == 2 and 2 < len(matrix) == matrix.shape[1] <= ndim + 1
    return is_square and bool((matrix[-1] == np.eye(len(matrix))[-1]).all())


def _affine(arguments: Mapping[str, Any], space: Sequence[int], image: Symbol) -> dict[str, Any]:
    matrix, offset, count = np.asarray(arguments["matrix"], float), arguments.get("offset", 0), len(space)
    if matrix.ndim == 1:
        matrix = np.diag(matrix)
    elif len(matrix) == count + 1 and _is_homogeneous(matrix, image.ndim):
        matrix = matrix[:-1]
    if matrix.shape == (count, count + 1):
        matrix, offset = matrix[:, :-1], matrix[:, -1]
    if matrix.shape != (count, count):
        raise InvalidJobError(f"matrix has the shape {matrix.shape}; it must be for the {count} axes {tuple(space)}")
    whole = np.eye(image.ndim)
    whole[np.ix_(space, space)] = matrix
    changed = {"matrix": whole, "offset": _spread("offset", offset, space, [0] * image.ndim)}
    if arguments.get("output_shape") is not None:
        changed["output_shape"] = _spread("output_shape", arguments["output_shape"], space, image.shape)
    return changed
