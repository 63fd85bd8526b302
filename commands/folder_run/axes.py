"""Sets an operator's image steps to each file's axes, and passes the axes and metadata on to the outputs."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from contextvars import ContextVar
from operator import sub
from typing import Any, TypeAlias

import numpy as np

from clspool.commands.folder_run.ndimage_axes import LOST, functions
from clspool.engine.jobs import Input
from clspool.files.contents import LabelledArray, Metadata, looks_like_colour, row_axis
from clspool.kernels import Grey, Operator, Pipeline, Symbol, TensorInfo
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.sizes import Size
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.operators.imaging.image_operator import ImageOperator
from clspool.kernels.operators.imaging.stencil import Stencil
from clspool.kernels.tracing.tracer import adapt_step

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[str | None, ...]  # of each array in a file

_FEW_BANDS, _MAX_BANDS = 16, 512
_LEAST_SIDE = 16  # of an image with many bands
_COMPARED_CELLS = 1 << 22
MOVING = ("Resize", "zoom", "rotate", "shift", "affine_transform")

# While a pipeline is traced for a file with more than a plane in it.
file_axes: ContextVar[Axes] = ContextVar("file_axes", default=())


class _Effect(enum.Enum):
    """What a step may do to the places of an image's pixels."""

    CROPS = enum.auto()  # spacings still hold, but positions do not
    MOVES = enum.auto()  # neither holds, but each axis keeps its meaning
    REARRANGES = enum.auto()  # flips, transposes, thins out or shuffles
    UNKNOWN = enum.auto()  # a kernel, which is taken to move nothing if it keeps the shape


class AxesAdapter:
    """Makes copies of an operator whose image steps have the `channels_last` that a file's axes call for."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._fitted: dict[ImageOperator, ImageOperator] = {}
        self._pipelines: dict[Axes, Pipeline] = {}

    def __call__(self, inputs: Sequence[Input], axes: Axes) -> Operator:
        """`axes` are those of the first inputs, which come from the file."""
        files = [(names, info.shape) for names, info in zip(axes, inputs, strict=False)]
        if all(len(shape) < 3 for _, shape in files):
            return self._operator
        if isinstance(self._operator, ImageOperator):
            fitted = _fit(self._operator, inputs[0].shape, files)
            return self._fitted.setdefault(fitted, fitted)  # the engine forgets its plans when it is dropped
        if isinstance(self._operator, Pipeline):
            return self._pipelines.get(axes) or self._pipelines.setdefault(axes, _fit_pipeline(self._operator, axes))
        return self._operator


def _fit_pipeline(pipeline: Pipeline, axes: Axes) -> Pipeline:
    def fit_step(operator: Operator, infos: Sequence[TensorInfo], given: Sequence[TensorInfo]) -> Operator:
        files = [(names, info.shape) for names, info in zip(axes, given, strict=False)]
        return _fit(operator, infos[0].shape, files) if isinstance(operator, ImageOperator) and infos else operator

    def fitted(*inputs: Symbol) -> Any:
        tokens = adapt_step.set(fit_step), file_axes.set(axes)
        try:
            return pipeline(*inputs)
        finally:
            adapt_step.reset(tokens[0])
            file_axes.reset(tokens[1])

    fitted.__name__ = pipeline.label
    return Pipeline(fitted)


def fit_to(operator: ImageOperator, image: Symbol, axes: str | None) -> ImageOperator:
    return _fit(operator, image.node.info.shape, [(axes, image.node.info.shape)])


def axes_after(image: Symbol, output: Any, axes: str | None, keeps_order: bool) -> str | None:
    """The axes of a step's output. Unless the step is known to keep their order, the shapes have to show it."""
    if axes is None or not isinstance(output, Symbol) or output.ndim < 3:
        return None
    before, after = image.node.info.shape, output.node.info.shape
    if len(after) == len(before) and (keeps_order or _stems_from(after, axes, before)):
        return axes
    if len(after) + 1 == len(before):  # such as grey, or a projection
        for axis in sorted(range(len(axes)), key=lambda each: (axes[each] in "YX", axes[each] != "S")):
            if after == before[:axis] + before[axis + 1 :]:
                return axes[:axis] + axes[axis + 1 :]
    return None if set(axes) <= set("QZYX") else LOST * len(after)


def _fit(stencil: ImageOperator, shape: Shape, files: Sequence[tuple[str | None, Shape]]) -> ImageOperator:
    """The stencil for an image of `shape`, which is one of the files' arrays or was computed from one."""
    if len(shape) < 3 or not stencil.has_neighbours:
        return stencil
    related = [file for file in files if file[1] == shape] or [file for file in files if _stems_from(shape, *file)]
    axes, original = related[0] if related else (None, shape)
    rows = row_axis(axes)
    after_columns = None if rows is None else len(original) - rows - 2
    if isinstance(stencil, Grey) and shape[-1] == 2 and axes and axes[-1] in "CB":
        raise stencil.refusal("the file has two channels, which are not grey and alpha; pick one in a pipeline")
    if stencil.channels_last is not None:
        if shape == original and after_columns in (0, 1) and stencil.channels_last != after_columns:
            mistake = "columns for channels" if stencil.channels_last else "channels for columns"
            raise stencil.refusal(
                f"the file's axes are {axes}, of shape {shape}, so channels_last={stencil.channels_last} would take "
                f"its {mistake}; leave channels_last out, and it follows each file"
            )
        return stencil
    if after_columns not in (0, 1) and axes and "Y" in axes:
        raise stencil.refusal(
            f"the file's axes are {axes}, and it needs Y and X last, or just before one axis of channels; "
            "save it in that order, or set channels_last"
        )
    if rows is None and (_may_end_in_bands(original) or (axes is None and looks_like_colour(original))):
        raise stencil.refusal(
            f"the image has shape {original}, and the file does not say whether its last axis holds channels or "
            "columns; pass --axes YXC for channels or bands, --axes YX for columns, or --axes YXS for colour, "
            "which --grey then makes grey"
        )
    return dataclasses.replace(stencil, channels_last=after_columns == 1)  # type: ignore[type-var]


def _stems_from(shape: Shape, axes: str | None, original: Shape) -> bool:
    """Whether `shape` looks computed from `original`: it has the same channels or plane, or the same other axes."""
    if len(original) < 2:
        return False
    last = 1 if row_axis(axes) == len(original) - 3 else 2
    return shape[-last:] == original[-last:] or shape[:-last] == original[:-last]


def _may_end_in_bands(shape: Shape) -> bool:
    """As a stack, it would hold many narrow strips, or images that are less square than it makes as a cube."""
    if len(shape) < 3 or not all(shape):
        return False
    rows, columns, bands = map(int, shape[-3:])
    side = min(rows, columns)
    is_squarer = max(rows / columns, columns / rows) < max(columns / bands, bands / columns)
    is_cube = is_squarer and side >= _LEAST_SIDE and bands <= _MAX_BANDS
    return is_cube or side >= bands * (2 if bands <= _FEW_BANDS else 4)


def label_outputs(
    operator: Operator, source: LabelledArray, inputs: Sequence[TensorInfo], outputs: Sequence[Array]
) -> list[LabelledArray]:
    """Each output with as much of the first input's axes and metadata as is true of it."""
    if isinstance(operator, ImageOperator) and operator.channels_last is not None and row_axis(source.axes) is None:
        source = source.with_colour_guessed().named("YXB") if operator.channels_last else source.named("YX")
    # Along an axis by which a job can be cut, each output cell follows one input cell, so the spacing is the same.
    cut_axes = {cut.inputs[0] for cut in operator.cuts(*inputs)} if source.metadata.plane else set()
    labelled = [_label(source, output, cut_axes) for output in outputs]
    if isinstance(operator, Pipeline):
        pairs = zip(labelled, operator.trace(inputs)[0].fused.graph.outputs, strict=False)
        labelled = [_corrected(each, source, _effects_on(node)) for each, node in pairs]
    if operator.label in MOVING and isinstance(operator, ImageOperator):
        labelled = [_corrected(each, source, {_Effect.MOVES}) for each in labelled]
    if None in cut_axes:  # as in a product with a square matrix: it keeps the shape, but not the input's columns
        return [each._replace(metadata=Metadata()) if each.array.ndim <= inputs[0].ndim else each for each in labelled]
    return labelled


def _corrected(output: LabelledArray, source: LabelledArray, effects: set[_Effect]) -> LabelledArray:
    """`output` was labelled by its shape alone."""
    keeps_axes = output.array.ndim == source.array.ndim and effects <= {_Effect.CROPS, _Effect.MOVES}
    if effects == {_Effect.CROPS}:
        output = _label(source, output.array, {*range(source.array.ndim)})
        return output._replace(metadata=output.metadata._replace(is_cropped=True))
    if effects & {_Effect.CROPS, _Effect.MOVES, _Effect.REARRANGES}:
        return LabelledArray(output.array, source.axes if keeps_axes else output.axes, _unplaced(output.metadata))
    return output


def _effects_on(output: Node) -> set[_Effect]:
    effects: set[_Effect] = set()
    seen, waiting = {output}, [output]
    while waiting:
        node = waiting.pop()
        own = [each.text for each in nodes.positions(node.shape) if isinstance(each, Size)]
        if len(own) < 2 and node.kind is not Kind.CALL:  # such as a table or a mean, which has no plane
            continue
        if effect := _effect_of(node, own):
            effects.add(effect)
        waiting += (operands := set(node.operands) - seen)
        seen |= operands
    return effects


def _effect_of(node: Node, positions: Sequence[str]) -> _Effect | None:
    """A built-in image step is known by its name, whatever primitives it is made of."""
    if node.origin.name in MOVING:
        return _Effect.MOVES
    if node.origin.name == "Crop":
        return _Effect.CROPS
    if node.origin.name in ("Canny", "Grey") or node.origin.name in functions():
        return None
    if node.kind is Kind.RESHAPE or (node.kind is Kind.GATHER and node.operands[0].ndim > 1):
        return _Effect.REARRANGES
    if node.kind is Kind.MAP:
        # In a slice or a broadcast, an index differs from its start by one position or none, and in their order.
        starts = nodes.index_at(node.index, [0] * node.ndim)
        moves = [move.text for move in map(sub, node.index, starts) if isinstance(move, Size)]
        return None if moves == [each for each in positions if each in moves] else _Effect.REARRANGES
    is_opaque = node.kind is Kind.CALL and not isinstance(node.detail[0], Stencil)
    return _Effect.UNKNOWN if is_opaque else None


def _unplaced(metadata: Metadata) -> Metadata:
    return Metadata(samples=metadata.samples, is_measured=metadata.is_measured)


def _label(source: LabelledArray, output: Array, cut_axes: set[int | None]) -> LabelledArray:
    array, axes, metadata = source
    if output.shape == array.shape:
        nodata = metadata.nodata if metadata.nodata and _has_same_gaps(array, output, metadata.nodata) else None
        return LabelledArray(output, axes, metadata._replace(nodata=nodata))
    if axes is None or (rows := row_axis(axes)) is None:
        return LabelledArray(output, axes if output.ndim == array.ndim else None)
    plane = slice(rows, rows + 2)
    others = [(*shape[: plane.start], *shape[plane.stop :]) for shape in (array.shape, output.shape)]
    if output.ndim == array.ndim and others[0] == others[1]:
        if {rows, rows + 1} <= cut_axes:
            return LabelledArray(output, axes, metadata._replace(nodata=None, is_cropped=True))
        # It may have been scaled.
        return LabelledArray(output, axes, _unplaced(metadata))
    of_plane = Metadata(metadata.plane, metadata.georeferencing, is_measured=metadata.is_measured)
    if output.ndim == array.ndim and output.shape[plane] == array.shape[plane] and "S" not in axes:
        return LabelledArray(output, axes, of_plane)
    channels = "S" if looks_like_colour(output.shape) else "B"
    for ending, sizes in [("YX", output.shape[-2:]), ("YX" + channels, output.shape[-3:-1])]:
        if sizes == array.shape[plane]:
            return LabelledArray(output, metadata=of_plane).named(ending)
    return LabelledArray(output)


def _has_same_gaps(source: Array, output: Array, nodata: str) -> bool:
    """Whether the value that marked the input's missing cells marks just those in the output. NaN may spread."""
    try:
        value = float(nodata)
    except ValueError:
        return False
    if output.dtype.kind not in "fc":
        limits = np.iinfo(output.dtype if output.dtype != bool else np.uint8)
        if not (value.is_integer() and limits.min <= value <= limits.max):
            return False
    elif math.isfinite(value) and abs(value) > float(np.finfo(output.dtype).max) * (1 + 1e-6):  # it may be rounded up
        return False
    with np.errstate(over="ignore"):
        for before, after in np.nditer([source, output], ["external_loop", "buffered"], buffersize=_COMPARED_CELLS):
            differ = np.isnan(before) > np.isnan(after) if np.isnan(value) else (before == value) != (after == value)
            if differ.any():
                return False
    return True
