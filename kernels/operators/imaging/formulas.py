"""`Threshold`, `Convert` and `Activation`, which compute each element from the same element of their one input."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from clspool.kernels.authoring.arguments import normalise_arguments, normalise_dtype
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_fits, check_inputs, elementwise_cuts
from clspool.kernels.authoring.dtypes import REAL_DTYPES, Array, DType
from clspool.kernels.authoring.operator import Configuration, Cut, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.nodes import Node, cast
from clspool.kernels.operators.arithmetic import apply, compare, rectified, saturated, where
from clspool.kernels.tracing.composite import Composite

_FLOATS = ("float16", "float32", "float64")
_THRESHOLD_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_THRESHOLD_MODES = ("binary", "binary_inv", "trunc", "tozero", "tozero_inv")
_ACTIVATIONS = ("relu", "bounded_relu", "logistic", "tanh")


class Elementwise(Composite):
    """Its parameters are scalars of the graph, so new values compile nothing."""

    def __post_init__(self) -> None:
        normalise_arguments(self)

    @abstractmethod
    def _for_trial(self, dtype: DType) -> "Elementwise":
        """An operator with the same formulas, whose parameters suit a trial's random input."""

    @abstractmethod
    def _reference(self, x: Array) -> Array: ...

    def trial(self, *inputs: TensorInfo) -> Trial:
        tried = self._for_trial(inputs[0].dtype)
        return Trial(tried, (TensorInfo(259, inputs[0].dtype),), type(tried)._reference)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return elementwise_cuts(inputs[0].ndim, 1, 1)

    def _check_number(self, name: str, value: float, dtype: DTypeLike) -> None:
        check_fits(self, name, value, np.dtype(dtype))
        if math.isnan(value):
            raise self.refusal(f"{name} is nan; it must be a number")


@dataclass(frozen=True)
class Threshold(Elementwise):
    """Compare each element with a threshold, as `cv2.threshold` does.

    Takes an array of float32, float64 or integers of up to 32 bits, and gives one of the same shape and dtype.

    Parameters
    ----------
    threshold : number
        The elements that are greater count as above it.
    value : number, optional
        What the binary modes write. It must fit the dtype, and by default is its largest integer, or 1.0.
    mode : {"binary", "binary_inv", "trunc", "tozero", "tozero_inv"}
        What an element `x` becomes, if it is above the threshold and if it is not: `value` and 0 for "binary", 0 and
        `value` for "binary_inv", `threshold` and `x` for "trunc", `x` and 0 for "tozero", 0 and `x` for "tozero_inv".

    Examples
    --------
    >>> engine.run(k.Threshold(100), np.uint8([50, 100, 150]))
    array([  0,   0, 255], dtype=uint8)
    """

    threshold: float
    value: float | None = None
    mode: Literal["binary", "binary_inv", "trunc", "tozero", "tozero_inv"] = "binary"

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "x")
        dtype = inputs[0].dtype
        check_dtype(self, "the input", dtype, _THRESHOLD_DTYPES)
        check_choice(self, "mode", self.mode, _THRESHOLD_MODES)
        self._check_number("threshold", self.threshold, dtype if dtype.kind == "f" else np.float64)
        if self.value is not None:
            check_fits(self, "value", self.value, dtype)
        return inputs

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (x,) = inputs
        if x.dtype.kind == "f":
            threshold, lowest, default, wider = self.threshold, -math.inf, 1, x.dtype
        else:
            # The threshold may lie below the dtype's lowest value, so it is compared in a wider one.
            lowest, default, wider = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, np.dtype(f"i{2 * x.dtype.itemsize}")
            threshold = math.floor(min(max(float(self.threshold), lowest - 1), default))
        value = default if self.value is None else self.value
        outcomes: dict[str, tuple[Node | float, Node | float]] = {
            "binary": (value, 0),
            "binary_inv": (0, value),
            "trunc": (max(threshold, lowest), x),
            "tozero": (x, 0),
            "tozero_inv": (0, x),
        }
        return (where(compare("greater", cast(x, wider), threshold), *outcomes[self.mode], x.dtype),)

    def _for_trial(self, dtype: DType) -> Elementwise:
        return Threshold(np.iinfo(dtype).max // 2 if dtype.kind == "u" else 1, 5, self.mode)

    def _reference(self, x: Array) -> Array:
        above, otherwise = {
            "binary": (self.value or 0, 0),
            "binary_inv": (0, self.value or 0),
            "trunc": (self.threshold, x),
            "tozero": (x, 0),
            "tozero_inv": (0, x),
        }[self.mode]
        return np.where(x > self.threshold, np.asarray(above), np.asarray(otherwise))


@dataclass(frozen=True)
class Convert(Elementwise):
    """Convert an array to another dtype, as `x * scale + offset`.

    Takes bool, integers or floats, and keeps the shape. Integers round half to even and saturate, and NaN gives 0.

    Parameters
    ----------
    dtype : dtype
        The output's: bool, an integer or a float.
    scale, offset : number
        Applied in float32, or in float64 if either dtype is float64 or an integer of 32 bits or more.

    Examples
    --------
    >>> engine.run(k.Convert("uint8", scale=255), np.float32([-1, 0.5, 2]))
    array([  0, 128, 255], dtype=uint8)
    """

    dtype: DTypeLike
    _: KW_ONLY
    scale: float = 1
    offset: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        normalise_dtype(self, "dtype")

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "x")
        (source,) = inputs
        check_dtype(self, "the input", source.dtype, REAL_DTYPES)
        check_dtype(self, "dtype", self.dtype, REAL_DTYPES)
        self._check_number("scale", self.scale, self._working_dtype(source.dtype))
        self._check_number("offset", self.offset, self._working_dtype(source.dtype))
        return (TensorInfo(source.shape, self.dtype),)

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (x,) = inputs
        if self._scales:
            x = apply("multiply_add", cast(x, self._working_dtype(x.dtype)), self.scale, self.offset)
        return (saturated(x, np.dtype(self.dtype)),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        source, result = inputs[0].dtype, np.dtype(self.dtype)
        if self._scales and self._working_dtype(source) == np.float64 and "fp64" not in target.features:
            raise self.refusal(f"{source} to {result} needs float64, which this device lacks")
        return super().configure(target, *inputs)

    @property
    def _scales(self) -> bool:
        return self.scale != 1 or self.offset != 0

    def _for_trial(self, dtype: DType) -> Elementwise:
        if not self._scales:
            return Convert(self.dtype)
        # With a power of two as the scale, a fused multiply-add gives the same result as the two operations.
        return Convert(self.dtype, scale=64 if dtype.kind == "f" else 0.5, offset=3)

    def _reference(self, x: Array) -> Array:
        result: DType = np.dtype(self.dtype)
        values = x if self.scale == 1 else x.astype(self._working_dtype(x.dtype)) * self.scale + self.offset
        if result.kind in "iu":
            low, high = np.iinfo(result).min, np.iinfo(result).max
            return np.array([min(max(round(value), low), high) for value in values.tolist()], result)
        with np.errstate(over="ignore"):
            return values.astype(result)

    def _working_dtype(self, dtype: DType) -> DType:
        """float32 where it holds every value of both dtypes, else float64."""
        return np.result_type(dtype, np.dtype(self.dtype), np.float32)


@dataclass(frozen=True)
class Activation(Elementwise):
    """A neural network's activation function. It keeps the input's shape and dtype, and NaN stays NaN.

    Parameters
    ----------
    function : {"relu", "bounded_relu", "logistic", "tanh"}
        max(x, 0), min(max(x, 0), limit), 1 / (1 + exp(-x)) or tanh(x). The last two take only floats.
    limit : number
        The largest result of "bounded_relu".

    Examples
    --------
    >>> engine.run(k.Activation("logistic"), np.float32([-1, 0, 1])).round(2)
    array([0.27, 0.5 , 0.73], dtype=float32)
    """

    function: Literal["relu", "bounded_relu", "logistic", "tanh"] = "relu"
    limit: float = 6

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "x")
        dtype = inputs[0].dtype
        check_choice(self, "function", self.function, _ACTIVATIONS)
        numbers = [name for name in REAL_DTYPES if name != "bool"]
        allowed = numbers if self.function in ("relu", "bounded_relu") else _FLOATS
        check_dtype(self, f"the input of {self.function}", dtype, allowed)
        if self.function == "bounded_relu":
            self._check_number("limit", self.limit, dtype)
            if self.limit < 0:
                raise self.refusal(f"limit is {self.limit!r}; it must be at least 0")
        return inputs

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (x,) = inputs
        match self.function:
            case "relu":
                return (rectified(x),)
            case "bounded_relu":
                return (where(compare("greater", x, self.limit), self.limit, rectified(x), x.dtype),)
            case "tanh":
                return (apply("tanh", x),)
        wide = cast(x, np.result_type(x.dtype, np.float32))  # a float16 is rounded only once
        return (cast(apply("reciprocal", apply("add", apply("exp", apply("negative", wide)), 1)), x.dtype),)

    def _for_trial(self, dtype: DType) -> Elementwise:
        return Activation(self.function, 1 if dtype.kind == "f" else 100)

    def _reference(self, x: Array) -> Array:
        if self.function in ("relu", "bounded_relu"):
            return x.clip(0, self.limit if self.function == "bounded_relu" else None)
        return np.tanh(x, dtype=float) if self.function == "tanh" else 1 / (1 + np.exp(-x, dtype=float))
