"""SciPy's geometric transforms at orders 0 and 1. Each says where an output's element lies in the input."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, Shape, index_value
from clspool.kernels.operators.ndimage import degrees
from clspool.kernels.operators.ndimage.arguments import (
    Floats,
    Input,
    Output,
    as_integer,
    checked_axes,
    checked_mode,
    fixed,
    on_tape,
    output_dtype,
    per_axis,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.sampling import Code, Sampler, code, joined
from clspool.kernels.operators.numpy_functions.operands import as_node, as_shape, is_sequence, is_traced
from clspool.kernels.tracing.number import computed_number
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

Value: TypeAlias = float | Symbol  # or the stand-in for a job's number


@on_tape
def map_coordinates(
    input: Input,
    coordinates: Input,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Value = 0.0,
    prefilter: bool = True,
) -> Symbol:
    """The input's values at any coordinates, as `scipy.ndimage.map_coordinates`.

    Parameters
    ----------
    input : array_like
        Real numbers or booleans.
    coordinates : array_like
        For each of the input's axes, an array of the result's shape.
    output : dtype, optional
        The result's, by default the input's. Integers are rounded, and saturate.
    order : {0, 1}
        The nearest element, or linear interpolation. It must be given, since SciPy's default of 3 is refused.
    mode : str
        What lies beyond the edges: `"constant"`, `"grid-constant"`, `"nearest"`, `"reflect"`, `"grid-mirror"`,
        `"mirror"`, `"wrap"` or `"grid-wrap"`.
    cval : float
        The value there in the constant modes. It may differ from job to job.
    prefilter : bool
        Has no effect at these orders.

    Examples
    --------
    >>> sample = k.pipeline(lambda x, at: k.ndimage.map_coordinates(x, at, order=1))
    >>> engine.run(sample, np.float32([0, 10, 30]), np.float32([[0.5, 1.5]]))
    array([ 5., 20.], dtype=float32)
    """
    source, sampler = _source_and_sampler(input, output, order, mode, cval)
    if isinstance(coordinates, list | tuple) and is_traced(coordinates):  # stacking them would only slow the kernel
        places = [real_input(each, "coordinates") for each in coordinates]
    else:
        stacked: Any = Symbol(real_input(coordinates, "coordinates"))
        places = [each.node for each in stacked] if stacked.ndim and stacked.shape[0] == source.ndim else []
    if len(places) != source.ndim or not places[0].ndim or any(each.shape != places[0].shape for each in places):
        raise InvalidJobError(
            f"coordinates must be {source.ndim} arrays of one shape, one for each of the input's axes"
        )
    return result(sampler.sample(source, places[0].shape, [code("(double){}", each) for each in places]), output)


@on_tape
def affine_transform(
    input: Input,
    matrix: Input,
    offset: Floats | Symbol = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Value = 0.0,
    prefilter: bool = True,
) -> Symbol:
    """At each place `p`, the input's value at `matrix @ p + offset`, as `scipy.ndimage.affine_transform`.

    Parameters
    ----------
    input : array_like
        Real numbers or booleans, in n dimensions.
    matrix : array_like
        Of shape (n, n), or (n,) for its diagonal, or (n, n + 1) or (n + 1, n + 1) with the offset as its last column.
        It may be a job's input, or hold a job's numbers.
    offset : float or sequence of float
        For all axes, or for each. It may differ from job to job.
    output_shape : tuple of int, optional
        By default the input's.
    output, order, mode, cval, prefilter
        As for `map_coordinates`. `order` must be given, as 0 or 1.

    Examples
    --------
    >>> warp = k.pipeline(lambda x, matrix: k.ndimage.affine_transform(x, matrix, order=0))
    >>> engine.run(warp, np.uint8([[1, 2], [3, 4]]), np.float64([[0, 1], [1, 0]]))
    array([[1, 3],
           [2, 4]], dtype=uint8)
    """
    source, sampler = _source_and_sampler(input, output, order, mode, cval)
    shape = output.node.shape if isinstance(output, Symbol) else source.shape
    shape = shape if output_shape is None else as_shape(fixed("output_shape", output_shape))
    rows, offsets = _matrix_and_offsets(_entries("matrix", matrix), offset, source.ndim, len(shape))
    places, is_diagonal = _positions(shape), not isinstance(rows[0], list)

    def is_kept(axis: int) -> bool:
        own = [1, 0] if is_diagonal else [*(other == axis for other in range(len(shape))), 0]
        given = [rows[axis], offsets[axis]] if is_diagonal else [*rows[axis], offsets[axis]]
        return _leaves_alone(source, given, own) and len(shape) == source.ndim and shape[axis] == source.shape[axis]

    def coordinate(axis: int) -> Code:
        start = _float(offsets[axis])
        if is_diagonal:
            factor = _float(rows[axis])
            return code("({} + {} / {}) * {}", places[axis], start, factor, factor)
        terms = [(n, each) for n, each in enumerate(rows[axis]) if n not in kept or is_traced(each) or each]
        return joined("+", [start, *(code("{} * {}", places[n], _float(each)) for n, each in terms)])

    kept = list(filter(is_kept, range(source.ndim)))
    coordinates = [None if axis in kept else coordinate(axis) for axis in range(source.ndim)]
    return result(sampler.sample(source, shape, coordinates), output)


@on_tape
def shift(
    input: Input,
    shift: Floats | Symbol,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Value = 0.0,
    prefilter: bool = True,
) -> Symbol:
    """The input, moved towards higher indices, as `scipy.ndimage.shift`.

    Parameters
    ----------
    input : array_like
        Real numbers or booleans.
    shift : float or sequence of float
        The distance along all axes, or along each. It may differ from job to job.
    output, order, mode, cval, prefilter
        As for `map_coordinates`. `order` must be given, as 0 or 1.

    Examples
    --------
    >>> move = k.pipeline(lambda x, by: k.ndimage.shift(x, by, order=1))
    >>> engine.run(move, np.uint8([10, 20, 40]), 0.5)
    array([ 0, 15, 30], dtype=uint8)
    """
    source, sampler = _source_and_sampler(input, output, order, mode, cval)
    pairs = zip(_positions(source.shape), _for_each_axis("shift", shift, source.ndim), strict=True)
    coordinates = [None if _leaves_alone(source, [by], [0]) else code("{} - {}", at, _float(by)) for at, by in pairs]
    return result(sampler.sample(source, source.shape, coordinates), output)


@on_tape
def zoom(
    input: Input,
    zoom: Floats,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Value = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Symbol:
    """The input, enlarged or shrunk, as `scipy.ndimage.zoom`. It does not antialias, as `Resize` can.

    Parameters
    ----------
    input : array_like
        Real numbers or booleans.
    zoom : float or sequence of float
        The factor for all axes, or for each. The sizes are rounded.
    output, order, mode, cval, prefilter
        As for `map_coordinates`. `order` must be given, as 0 or 1.
    grid_mode : bool
        Whether the outer edges of the first and last elements stay in place, and not their centres.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.zoom(x, 2, order=1)), np.uint8([0, 30]))
    array([ 0, 10, 20, 30], dtype=uint8)
    """
    source, sampler = _source_and_sampler(input, output, order, mode, cval)
    factors = per_axis("zoom", zoom, source.ndim)
    if not all(0 <= factor < math.inf for factor in factors):
        raise InvalidJobError(f"zoom is {zoom}; it must be finite and not negative")
    if all(factor == 1 for factor in factors) and fixed("prefilter", prefilter):  # SciPy then only casts
        return result(nodes.cast(source, sampler.dtype), output)
    shape = tuple(map(_zoomed_size, source.shape, factors))
    text = "({} + 0.5) * sample_scale({}, {}) - 0.5" if grid_mode else "{} * sample_scale({} - 1, {} - 1)"
    coordinates = [
        None if _leaves_alone(source, [factor], [1]) else code(text, at, index_value(length), index_value(size))
        for at, factor, length, size in zip(_positions(shape), factors, source.shape, shape, strict=True)
    ]
    return result(sampler.sample(source, shape, coordinates), output)


@on_tape
def rotate(
    input: Input,
    angle: Value,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Value = 0.0,
    prefilter: bool = True,
) -> Symbol:
    """The input, turned about its centre, as `scipy.ndimage.rotate`.

    Parameters
    ----------
    input : array_like
        Real numbers or booleans, in two or more dimensions.
    angle : float
        In degrees, anticlockwise as an image is shown. Without `reshape`, it may differ from job to job.
    axes : (int, int)
        The plane to turn in.
    reshape : bool
        Whether the result grows to hold all of the input.
    output, order, mode, cval, prefilter
        As for `map_coordinates`. `order` must be given, as 0 or 1.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.rotate(x, 90, order=0)), np.uint8([[1], [2]]))
    array([[1, 2]], dtype=uint8)
    """
    source, sampler = _source_and_sampler(input, output, order, mode, cval)
    if source.ndim < 2 or np.shape(fixed("axes", axes)) != (2,) or not all(float(each).is_integer() for each in axes):
        raise InvalidJobError(f"axes is {axes} for an input of {source.ndim} dimensions; it must be two of its axes")
    y, x = sorted(checked_axes([int(each) for each in axes], source.ndim))
    angle = _single("angle", angle)
    if fixed("reshape", reshape) and is_traced(angle):
        raise InvalidJobError("angle decides the result's shape, so it cannot differ for each job; pass reshape=False")
    cosine, sine = _cosine_and_sine(angle)
    shape = list(source.shape)
    if reshape:
        ratios = *abs(cosine).as_integer_ratio(), *abs(sine).as_integer_ratio()
        shape[y], shape[x] = (computed(_turned, source.shape[a], source.shape[b], *ratios) for a, b in [(y, x), (x, y)])

    places, height, width = _positions(tuple(shape)), index_value(shape[y]), index_value(shape[x])
    c, s = _float(cosine), _float(sine)
    coordinates: list[Code | None] = [None] * source.ndim
    for axis, first, second in (y, code("{}", c), code("{}", s)), (x, code("-{}", s), code("{}", c)):
        start = code(
            "sample_centring({}, {}, {}, {}, {})", first, second, height, width, index_value(source.shape[axis])
        )
        coordinates[axis] = code("{} + {} * {} + {} * {}", start, places[y], first, places[x], second)
    return result(sampler.sample(source, tuple(shape), coordinates), output)


def _source_and_sampler(input: Input, output: Output, order: Any, mode: Any, cval: Any) -> tuple[Node, Sampler]:
    if as_integer("order", order) not in (0, 1):
        raise InvalidJobError(
            f"order={order}{', the default,' * (order == 3)} is not supported; pass order=1 for linear interpolation "
            "or order=0 for the nearest element"
        )
    source = real_input(input)
    if not source.ndim:
        raise InvalidJobError("input has no dimensions; it needs at least one")
    border = _float(_single("cval", cval))
    return source, Sampler(int(order), checked_mode(mode), border, output_dtype(output, source.dtype))


def _positions(shape: Shape) -> list[Node]:
    return [index_value(nodes.position(axis), shape) for axis in range(len(shape))]


def _float(value: Any) -> Node:
    return as_node(value, np.float64)


def _entries(name: str, value: Any) -> Any:
    """An argument as nested lists of single values: floats, and stand-ins for those that differ from job to job."""
    value = value.array if isinstance(value, Constant) else value
    if is_sequence(value):
        return [_entries(name, each) for each in value]
    if not is_traced(value) and np.asarray(value).dtype.kind not in "biuf":
        raise InvalidJobError(f"{name} holds {value!r}; it must hold real numbers")
    return value if is_traced(value) else float(value)


def _single(name: str, value: Any) -> Any:
    if is_sequence(value):
        raise InvalidJobError(f"{name} is a sequence; it must be one number")
    return _entries(name, value)


def _for_each_axis(name: str, value: Any, ndim: int) -> list[Any]:
    values = _entries(name, value)
    if not isinstance(values, list):
        return [values] * ndim
    if len(values) != ndim or any(isinstance(each, list) for each in values):
        raise InvalidJobError(f"{name} has {len(values)} entries for {ndim} axes; give one number, or one for each")
    return values


def _shape_of(entries: Any) -> tuple[int, ...]:
    if not isinstance(entries, list):
        return ()
    if len(shapes := set(map(_shape_of, entries))) > 1:
        raise InvalidJobError("matrix has rows of unlike lengths")
    return len(entries), *next(iter(shapes), ())


def _matrix_and_offsets(rows: Any, offset: Any, ndim: int, output_ndim: int) -> tuple[list[Any], list[Any]]:
    """The matrix is its rows, or its diagonal."""
    shape = _shape_of(rows)
    if shape == (ndim + 1, ndim + 1):
        reason = f"a matrix of shape {shape} must have {[0] * ndim + [1]} as its last row"
        differ = [each != int(axis == ndim) for axis, each in enumerate(rows.pop())]
        if any(each is True for each in differ):
            raise InvalidJobError(reason)
        if unknown := [as_node(each) for each in differ if each is not False]:
            tracer().fail_if(joined("|", unknown).node(bool), reason)
    if _shape_of(rows) == (ndim, ndim + 1):
        offset = [row.pop() for row in rows]
    if not output_ndim or _shape_of(rows) not in [(ndim, output_ndim), *[(ndim,)] * (ndim == output_ndim)]:
        raise InvalidJobError(
            f"matrix has the shape {shape}, for an input of {ndim} and an output of {output_ndim} dimensions; it needs "
            "a row for each of the input's axes and a column for each of the output's, or just its diagonal"
        )
    return rows, _for_each_axis("offset", offset, ndim)


def _leaves_alone(source: Node, given: Sequence[Any], neutral: Sequence[float]) -> bool:
    """Whether these arguments make an axis one of channels or planes, which are then transformed each by itself."""
    return source.ndim > 2 and not is_traced(given) and list(given) == list(neutral)


def _cosine_and_sine(angle: Any) -> tuple[Any, Any]:
    if isinstance(angle, Symbol):
        wide: Any = Symbol(_float(angle))
        return degrees.cosine(wide), degrees.sine(wide)
    return computed_number(_cosine, angle), computed_number(_sine, angle)


def _cosine(angle: float) -> float:
    return float(degrees.cosine(_finite(angle)))


def _sine(angle: float) -> float:
    return float(degrees.sine(_finite(angle)))


def _finite(angle: float) -> float:
    if not math.isfinite(angle):
        raise ValueError(f"angle is {angle}; it must be finite")
    return float(angle)


def _zoomed_size(size: SizeLike, factor: Any) -> SizeLike:
    if factor == int(factor):
        return size * int(factor)
    return computed(_zoomed, size, *float(factor).as_integer_ratio(), int(isinstance(factor, np.float32)))


# A size is a function of integers alone, so these two take each float as a ratio.
def _zoomed(size: int, numerator: int, denominator: int, is_float32: int) -> int:
    factor = numerator / denominator
    return round(size * (np.float32(factor) if is_float32 else factor))


def _turned(along: int, across: int, *ratios: int) -> int:
    cosine, sine = ratios[0] / ratios[1], ratios[2] / ratios[3]
    return int(cosine * along + sine * across + 0.5)
