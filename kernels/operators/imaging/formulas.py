"""`Threshold`, `Convert` and `Activation`: element-wise operators that each apply a formula of formulas.cl."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from clspool.kernels.authoring.arguments import normalise_arguments, normalise_dtype
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_fits, check_inputs, elementwise_cuts
from clspool.kernels.authoring.dtypes import C_TYPES, REAL_DTYPES, Array, DType
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.imaging.element_types import value_dtype
from clspool.kernels.operators.imaging.elementwise import configure_elementwise, launch_elementwise

_SOURCE = Path(__file__).with_suffix(".cl")
_FLOATS = ("float16", "float32", "float64")
_THRESHOLD_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_THRESHOLD_MODES = ("binary", "binary_inv", "trunc", "tozero", "tozero_inv")
_ACTIVATIONS = ("relu", "bounded_relu", "logistic", "tanh")


class _Formula(NamedTuple):
    """An expression of formulas.cl. Its parameters are kernel arguments, so new values compile nothing."""

    expression: str
    parameters: tuple[np.generic, ...] = ()
    rounded: DType | None = None  # the float type that the expression rounds to an integer, if any


class Elementwise(Operator):
    """An operator that computes each output element from the same element of its one input."""

    def __post_init__(self) -> None:
        normalise_arguments(self)

    @abstractmethod
    def _formula(self, dtype: DType) -> _Formula: ...

    @abstractmethod
    def _for_trial(self, dtype: DType) -> "Elementwise":
        """An operator with the same expression, whose parameters suit a trial's random input."""

    @abstractmethod
    def _reference(self, x: Array) -> Array: ...

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        (source,), (result,) = inputs, self.validate(*inputs)
        expression, parameters, rounded = self._formula(source.dtype)
        parameter_type = C_TYPES[parameters[0].dtype] if parameters else None
        if parameter_type == "double" and "fp64" not in target.features:
            raise self.refusal(f"{source.dtype} to {result.dtype} needs float64, which this device lacks")
        defines: Defines = {
            "EXPRESSION": expression,
            "PARAMETER_T": parameter_type,
            "ROUNDED_T": None if rounded is None else C_TYPES[rounded],
        }
        configuration = configure_elementwise(target, source, result.dtype, _SOURCE, defines, name=self.label)
        tried = self._for_trial(source.dtype)
        return replace(configuration, trial=Trial(tried, (TensorInfo(259, source.dtype),), type(tried)._reference))

    def run(self, window: Window, queue: Recorder) -> None:
        launch_elementwise(window, queue, *self._formula(queue.inputs[0].dtype).parameters)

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

    def _formula(self, dtype: DType) -> _Formula:
        expression = f"THRESHOLD_{self.mode.upper()}"
        if dtype.kind == "f":
            value = 1 if self.value is None else self.value
            return _Formula(expression, (dtype.type(self.threshold), dtype.type(value)))
        # The threshold may lie below the dtype's lowest value, so it is passed in a wider type.
        limits, wider = np.iinfo(dtype), np.int32 if dtype.itemsize < 4 else np.int64
        threshold = math.floor(min(max(float(self.threshold), limits.min - 1), limits.max))
        return _Formula(expression, (wider(threshold), wider(limits.max if self.value is None else self.value)))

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

    def _formula(self, dtype: DType) -> _Formula:
        if self.scale == 1 and self.offset == 0:
            formula, working = _Formula("x"), value_dtype(dtype)
        else:
            working = self._working_dtype(dtype)
            formula = _Formula("SCALED", (working.type(self.scale), working.type(self.offset)))
        result = np.dtype(self.dtype)
        if working.kind != "f" or result.kind not in "iu":
            return formula
        nearest = "nearest_small" if result.itemsize <= 2 else "nearest"
        return _Formula(f"{nearest}({formula.expression})", formula.parameters, working)

    def _for_trial(self, dtype: DType) -> Elementwise:
        if self.scale == 1 and self.offset == 0:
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

    def _formula(self, dtype: DType) -> _Formula:
        expression = f"ACTIVATION_{self.function.upper()}"
        if self.function != "bounded_relu":
            return _Formula(expression)
        return _Formula(expression, (value_dtype(dtype).type(self.limit),) * 2)

    def _for_trial(self, dtype: DType) -> Elementwise:
        return Activation(self.function, 1 if dtype.kind == "f" else 100)

    def _reference(self, x: Array) -> Array:
        if self.function in ("relu", "bounded_relu"):
            return x.clip(0, self.limit if self.function == "bounded_relu" else None)
        return np.tanh(x, dtype=float) if self.function == "tanh" else 1 / (1 + np.exp(-x, dtype=float))
