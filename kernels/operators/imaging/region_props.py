"""`RegionProps`: a table of measurements, with a row for each labelled region."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.imaging import regions
from clspool.kernels.operators.numpy_functions.operands import as_node, as_symbol, refuse_complex
from clspool.kernels.tracing.built_in_pipeline import BuiltInPipeline
from clspool.kernels.tracing.symbol import Selection, Symbol
from clspool.kernels.tracing.tracer import tracer

_OF_SHAPE = ("label", "area", "centroid", "bbox")
_OF_INTENSITY = {
    **dict.fromkeys(("intensity_mean", "mean_intensity"), regions.MEAN),
    **dict.fromkeys(("intensity_min", "min_intensity"), regions.LEAST),
    **dict.fromkeys(("intensity_max", "max_intensity"), regions.GREATEST),
}


@dataclass(frozen=True)
class RegionProps(BuiltInPipeline):
    """Measures the regions of `labels`, as scikit-image's `regionprops_table` does.

    A region is all the elements with one positive label. `labels` has up to three dimensions, and `intensity` has its
    shape, perhaps with channels after it. The result is a dict of columns, with a row for each region in the order of
    the labels. In a pipeline, a column takes element-wise functions and reductions, and can be returned.

    Parameters
    ----------
    properties : sequence of str
        Any of "label", "area", "centroid", "bbox", "intensity_mean", "intensity_min" and "intensity_max".
    max_regions : int
        A job with more regions fails. The device writes and sends columns of this length.

    Examples
    --------
    >>> engine.run(k.RegionProps(("label", "area")), np.uint8([[0, 7, 7], [2, 0, 7]]))
    {'label': array([2, 7]), 'area': array([1., 3.])}
    """

    properties: Sequence[str] | str = ("label", "bbox")
    _: KW_ONLY
    max_regions: int = 65536

    def compute(self, labels: Any, intensity: Any = None) -> dict[str, Selection]:
        properties = self._checked_properties(intensity is not None)
        labels = _checked_labels(as_symbol(labels))
        has_channels = intensity is not None and as_node(intensity).ndim > labels.ndim
        channels = [] if intensity is None else _channels(as_symbol(intensity), labels)
        if not _OF_INTENSITY.keys() & properties:
            channels = []
        measured = [self._measure(labels, *inputs) for inputs in [[each] for each in channels] or [[]]]
        names, table, count = measured[0]

        axes = range(3 - labels.ndim, 3)
        columns: dict[str, Any] = {}
        for name in properties:
            if name == "label":
                columns[name] = names
            elif name == "area":
                columns[name] = table[regions.AREA]
            elif name == "centroid":
                columns |= _numbered(name, [table[regions.CENTROID + axis] for axis in axes])
            elif name == "bbox":
                ends = [table[first + axis] for first in (regions.BBOX_START, regions.BBOX_END) for axis in axes]
                columns |= _numbered(name, [each.astype(np.int64) for each in ends])
            else:
                values = [own[_OF_INTENSITY[name]] for _, own, _ in measured]
                columns |= _numbered(name, values) if has_channels else {name: values[0]}

        is_a_region = (Symbol(nodes.index_value(nodes.position(0), names.node.shape)) < Symbol(count)).node
        tracer().lengths[is_a_region] = count
        return {name: Selection(column.node, is_a_region, range(1)) for name, column in columns.items()}

    def _checked_properties(self, has_intensity: bool) -> tuple[str, ...]:
        names = self.properties if isinstance(self.properties, tuple) else (self.properties,)
        known = (*_OF_SHAPE, *(name for name in _OF_INTENSITY if name.startswith("intensity")))
        for name in names or [names]:
            if name not in (*_OF_SHAPE, *_OF_INTENSITY):
                raise InvalidJobError(f"the property {name!r} is not supported; use any of {', '.join(known)}")
            if name in _OF_INTENSITY and not has_intensity:
                raise InvalidJobError(f"{name} needs the intensity image, as a second input")
        if type(self.max_regions) is not int or not 0 < self.max_regions < 2**31:
            raise InvalidJobError(f"max_regions is {self.max_regions!r}; it must be a positive int32")
        return tuple(map(str, names))

    def _measure(self, labels: Node, *intensity: Node) -> tuple[Symbol, Symbol, Node]:
        """The labels and columns of `Regions`, and the number of regions."""
        if labels.size == 0:
            names, table = nodes.zeros((1,), np.int64), nodes.zeros((regions.GREATEST + 1, 1), np.float64)
            return Symbol(names), Symbol(table), nodes.zeros((), np.int32)
        volumes = [nodes.reshape(each, (1,) * (3 - each.ndim) + each.shape) for each in (labels, *intensity)]
        *columns, totals = map(Symbol, tracer().apply(regions.Regions(self.max_regions), volumes))
        if labels.dtype.itemsize == 8:
            tracer().fail_if((totals[3] != 0).node, "a label is 2**32 or more; number the regions from 1")
        tracer().fail_if((totals[2] != 0).node, f"there are more than max_regions={self.max_regions} regions; raise it")
        return columns[0], columns[1], as_node(totals[0], np.int32)


def _checked_labels(labels: Symbol) -> Node:
    if labels.dtype.kind not in "iu":
        raise InvalidJobError(
            f"the labels are {labels.dtype}; they must be integers. Number a mask's regions with ndimage.label, or "
            "measure it as one region with astype(np.uint8)"
        )
    if not 1 <= labels.ndim <= 3:
        raise InvalidJobError(f"the labels have the shape {labels.node.shape}; they must have one to three dimensions")
    return labels.node


def _channels(intensity: Symbol, labels: Node) -> list[Node]:
    """In the dtypes that `Regions` takes."""
    refuse_complex(intensity.dtype)
    shape = intensity.node.shape
    if shape[: labels.ndim] != labels.shape or len(shape) > labels.ndim + 1 or shape[labels.ndim :] == (0,):
        raise InvalidJobError(
            f"the intensity has the shape {shape}; it must have the labels', {labels.shape}, and perhaps channels"
        )
    dtype = {"bool": "uint8", "float16": "float32", "int64": "float64", "uint64": "float64"}.get(intensity.dtype.name)
    planes = [intensity[..., channel] for channel in range(int(shape[-1]))] if shape[labels.ndim :] else [intensity]
    return [as_node(each, dtype) for each in planes]


def _numbered(name: str, columns: Sequence[Any]) -> dict[str, Any]:
    return {f"{name}-{number}": column for number, column in enumerate(columns)}
