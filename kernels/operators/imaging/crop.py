"""`Crop`, which takes a window of one size from each image, at a place that may differ from job to job."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from clspool.kernels.authoring.operator import Operator, tracer_for
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Kind, Node, formula, index_value, position
from clspool.kernels.operators.imaging.image_operator import ImageOperator
from clspool.kernels.operators.numpy_functions.operands import as_node
from clspool.kernels.tracing.built_in_pipeline import BuiltInPipeline
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import Adapt, adapt_step, tracer
from clspool.kernels.tracing.views import Layout


@dataclass(frozen=True)
class Crop(ImageOperator, BuiltInPipeline):
    """A window of each image.

    Takes `image` of shape (..., H, W) and any dtype, and the window's first row `top` and first column `left`. These
    are integers, and may differ from job to job. A job fails if its window does not lie within its image.

    Parameters
    ----------
    size : (int, int) or int
        The window's height and width, or the side of a square.
    channels_last : bool, optional
        Whether the shape is (..., H, W, C). It must be given if the last axis has 3 or 4 elements.

    Examples
    --------
    >>> engine.run(k.Crop((1, 2)), np.uint8([[1, 2, 3], [4, 5, 6]]), 1, 0)
    array([[4, 5]], dtype=uint8)
    """

    size: tuple[int, int] | int
    _: KW_ONLY
    channels_last: bool | None = None

    def __call__(self, /, image: Any = None, *others: Any, **keywords: Any) -> Any:
        tracer_for(self)
        if image is None:
            raise self.refusal("takes 3 inputs (image, top, left) but got no image")
        adapted = tracer().call(self.label, _adapted, (adapt_step.get(), self, image), {})
        return BuiltInPipeline.__call__(adapted, image, *others, **keywords)

    def compute(self, image: Any, top: Any, left: Any) -> Symbol:
        source, size = as_node(image), self._checked_size(self.size)
        rows = self._checked_row_axis(source.info)
        lengths = source.shape[rows : rows + 2]
        if any(length < side for length, side in zip(lengths, size, strict=True)):
            raise self.refusal(f"the image is {lengths}, too small for a window of {size}; resize or pad it first")
        shape = (*source.shape[:rows], *size, *source.shape[rows + 2 :])
        indices = [index_value(position(axis), shape) for axis in range(source.ndim)]
        indices[rows] = self._moved(indices[rows], "top", as_node(top), lengths[0], size[0])
        indices[rows + 1] = self._moved(indices[rows + 1], "left", as_node(left), lengths[1], size[1])
        return Symbol(nodes.gather(source, indices, in_range=True), Layout.CONTIGUOUS)

    def _moved(self, index: Node, name: str, start: Node, length: SizeLike, side: int) -> Node:
        if start.ndim or start.dtype.kind not in "iu":
            raise self.refusal(f"{name} is {start.info}; it must be one integer")
        if start.kind in (Kind.SCALAR, Kind.CONSTANT):  # a piece of a large job then needs only its own part
            first = int(start.detail if start.kind is Kind.SCALAR else start.detail.array)
            if not 0 <= first <= length - side:
                raise self.refusal(f"{name} is {first}, which is outside the image; it must be 0 to {length - side}")
            return index_value(index.index[0] + first, index.shape)
        start = nodes.cast(start, np.int64)
        inside = formula("clip", np.int64, start, nodes.scalar(np.int64(0)), index_value(length - side))
        extent = "height" if name == "top" else "width"
        reason = f"{name} puts the window outside the image; it must be from 0 to the image's {extent} less {side}"
        tracer().fail_if(formula("not_equal", bool, start, inside), reason)
        return formula("add", np.int64, inside, index)


def _adapted(adapt: Adapt | None, crop: Crop, image: Any) -> Operator:
    return adapt(crop, [as_node(image).info], tracer().inputs) if adapt else crop
