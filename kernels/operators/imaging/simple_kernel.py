"""`SimpleKernel`, which makes an operator of a user's OpenCL C expression."""

import re
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from clspool.kernels.authoring.arguments import normalise_dtype
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_inputs, check_integer, elementwise_cuts
from clspool.kernels.authoring.dtypes import REAL_DTYPES
from clspool.kernels.authoring.operator import Cut
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.custom.source import COMMENT
from clspool.kernels.operators.imaging.expression import Expression, Neighbourhood
from clspool.kernels.operators.imaging.stencil import BORDER_MODES, Stencil
from clspool.kernels.tracing.composite import Composite

_LITERAL_AT = re.compile(r"\bat\s*\(\s*([-+]?\d+)\s*,\s*([-+]?\d+)\s*\)")
_MAX_BORDER = 1024


@dataclass(frozen=True)
class SimpleKernel(Stencil, Composite):
    """Apply an OpenCL C expression to each element of an array.

    Takes one array of bool, integers or floats, and gives one of the same shape unless `border` crops it.

    Parameters
    ----------
    expression : str
        A formula of the element `x` and its neighbours `at(dy, dx)`, whose offsets are constants. It follows C's
        rules, but functions such as `abs`, `max` and `sqrt` take any mix of integers and floats.
    dtype : dtype, optional
        The output's, by default the input's. Integers truncate toward zero and saturate, and NaN gives 0.
    border_size : int
        How far `at` may reach, up to 1024. If it is not 0, the input is an image of shape (..., H, W).
    border, constant, channels_last
        What lies beyond the edges, and whether the last axis holds channels. See `Gaussian3x3`.

    Examples
    --------
    >>> engine.run(k.SimpleKernel("3 * x + 1"), np.int32([1, 2, 3]))
    array([ 4,  7, 10], dtype=int32)
    >>> pixel_below = k.SimpleKernel("at(1, 0)", border_size=1)
    >>> engine.run(pixel_below, np.uint8([[1, 2], [3, 4]])).tolist()
    [[3, 4], [3, 4]]
    """

    expression: str
    _: KW_ONLY
    dtype: DTypeLike | None = None
    border_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        normalise_dtype(self, "dtype")

    @property
    def _radius(self) -> int:
        return self.border_size

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "x")
        (source,) = inputs
        dtype = source.dtype if self.dtype is None else self.dtype
        check_dtype(self, "the input", source.dtype, REAL_DTYPES)
        check_dtype(self, "dtype", dtype, REAL_DTYPES)
        check_integer(self, "border_size", self.border_size, 0, _MAX_BORDER)
        check_choice(self, "border", self.border, BORDER_MODES)
        self._check_expression()
        return (TensorInfo(self._output_shape(source) if self._radius else source.shape, dtype),)

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (x,) = inputs
        dtype = x.dtype if self.dtype is None else np.dtype(self.dtype)
        code = self._code() if self._radius else _LITERAL_AT.sub("x", self._code())
        expression = Expression(f"SimpleKernel({self.expression!r})", code, x.dtype, dtype)
        if not self._radius:
            return (nodes.cast(nodes.formula(expression, expression.gives, nodes.cast(x, expression.takes)), dtype),)
        stencil = Neighbourhood(
            expression, self._radius, border=self.border, constant=self.constant, channels_last=self.channels_last
        )
        return nodes.call(stencil, inputs, stencil.validate(x.info))

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return super().cuts(*inputs) if self._radius else elementwise_cuts(inputs[0].ndim, 1, 1)

    def _code(self) -> str:
        """The expression on one line, as a macro needs it."""
        return " ".join(COMMENT.sub(" ", self.expression).split())

    def _check_expression(self) -> None:
        if vars(self).get("_is_checked"):
            return
        if not isinstance(self.expression, str) or not self._code():
            raise self.refusal(f'expression is {self.expression!r}; it must be OpenCL C, such as "x + 1"')
        # For unmatched parentheses, the compiler's message would point at the macros around the expression.
        depths = list(accumulate((char == "(") - (char == ")") for char in re.sub("'.'", "0", self._code())))
        if depths[-1] or min(depths) < 0:
            raise self.refusal(f"the parentheses in {self.expression!r} do not match")
        for match in _LITERAL_AT.finditer(self._code()):
            reach = max(abs(int(offset)) for offset in match.groups())
            if reach > self._radius:
                raise self.refusal(f"{match[0]} lies beyond border_size={self._radius}; pass border_size={reach}")
        if not self._radius and re.search(r"\bat\s*\(", _LITERAL_AT.sub("x", self._code())):
            raise self.refusal("the expression uses at(dy, dx), which needs a border_size of at least 1")
        object.__setattr__(self, "_is_checked", True)  # validate runs for every new shape
