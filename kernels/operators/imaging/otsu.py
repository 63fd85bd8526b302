"""`Otsu`: the threshold that best splits an image's histogram in two."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES, Array
from clspool.kernels.authoring.job_table import Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.codegen.formulas import options
from clspool.kernels.graph import nodes
from clspool.kernels.operators.numpy_functions.histograms import counted
from clspool.kernels.operators.numpy_functions.lines import working_dtype
from clspool.kernels.operators.numpy_functions.operands import as_node, as_symbol, refuse_complex
from clspool.kernels.tracing.built_in_pipeline import BuiltInPipeline
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

_SOURCE = Path(__file__).with_name("otsu.cl")
_FLOAT_BINS, _MOST_BINS = 256, 65536


@dataclass(frozen=True)
class Otsu(BuiltInPipeline):
    """Otsu's threshold of all of an image, as scikit-image's `threshold_otsu`. The foreground is `image > threshold`.

    Integers get a bin for each value, must span no more than 65,536 values, and give an int64. Floats get 256 bins,
    must be finite, and give their own dtype.

    Examples
    --------
    >>> engine.run(k.Otsu(), np.uint8([10, 12, 11, 200, 190]))
    array(12)
    """

    def compute(self, image: Any) -> Symbol:
        image = as_symbol(image)
        refuse_complex(image.dtype)
        if image.node.size == 0:
            raise InvalidJobError(f"the image has the shape {image.node.shape}; it must have an element")
        image = image.astype(np.float64) if image.dtype.kind == "b" else image
        return _of_floats(image) if image.dtype.kind == "f" else _of_integers(image)


def _of_integers(image: Any) -> Symbol:
    width = image.dtype.itemsize
    bins = min(256**width, _MOST_BINS)
    lowest = image.dtype.type(np.iinfo(image.dtype).min) if width <= 2 else image.min()
    offsets = image if image.dtype in (np.uint8, np.uint16) else (image - lowest).astype(f"u{width}")
    if width > 2:
        tracer().fail_if((offsets >= bins).node, f"the integers span more than {bins} values; convert them to floats")
    counts: Any = Symbol(counted(offsets.node, bins, None, np.dtype(np.float64)))
    values = Symbol(nodes.index_value(nodes.position(0), (bins,))) + lowest.astype(np.int64)

    # These sums are whole numbers, so their order does not matter.
    below = np.cumsum(np.stack([counts, counts * values]), axis=1)
    variances = _variances(*below, *(below[:, -1:] - below))
    # The greatest value splits nothing, and is the answer only for a constant image.
    best = np.argmax(np.where(counts == 0, -2, np.where(below[0] == below[0, -1], -1, variances)))
    threshold: Symbol = best + lowest.astype(np.int64)
    return threshold


def _of_floats(image: Any) -> Symbol:
    lowest, highest = image.min(), image.max()
    tracer().fail_if((~np.isfinite(lowest) | ~np.isfinite(highest)).node, "the image holds NaN or an infinity")
    is_constant = lowest == highest
    ends: Any = np.where(is_constant, 0, lowest), np.where(is_constant, 1, highest)
    counts, edges = np.histogram(image, _FLOAT_BINS, ends)
    centres: Any = (edges[:-1] + edges[1:]) / 2
    (best,) = tracer().apply(_BestSplit(), [as_node(counts), as_node(centres, working_dtype(image.dtype))])
    return as_symbol(np.where(is_constant, lowest, centres.take(Symbol(best), mode="clip"))[()])


def _variances(count_below: Any, sum_below: Any, count_above: Any, sum_above: Any) -> Any:
    """Between the two classes, but for a constant factor. scikit-image multiplies the counts in float32."""
    weight = count_below.astype(np.float32) * count_above.astype(np.float32)
    return weight * (sum_below / count_below - sum_above / count_above) ** 2


@dataclass(frozen=True)
class _BestSplit(TableOperator):
    """The last bin of the lower class, from the bins' counts and centres."""

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (TensorInfo((), np.int32),)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        defines: Defines = {"T": C_TYPES[inputs[1].dtype], "BINS": _FLOAT_BINS}
        program = load_program(target, _SOURCE, name="Otsu", defines=defines, options=options(target))
        launch = TableLaunch(program, "split", 1, 1, (0, 1), (2,))
        return Routine((launch,), trial=Trial(self, inputs, _best_split))


def _best_split(_: object, counts: Array, centres: Array) -> Array:
    """Also for a trial's random counts, which may be negative and overflow."""
    terms = counts.astype(np.float32), counts.astype(np.float32) * centres
    with np.errstate(all="ignore"):
        below, above = [each.cumsum()[:-1] for each in terms], [each[::-1].cumsum()[-2::-1] for each in terms]
        variances = _variances(*below, *above)
    return np.array(np.argmax(np.where(variances > -1, variances, -1)), np.int32)
