"""The base of the stencils, which read each pixel's neighbours, and their border modes."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_choice, check_fits
from clspool.kernels.authoring.job_table import Routine, TableLaunch, tuned_group
from clspool.kernels.authoring.operator import Border, Cut, Trial
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import index_dtype
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.operators.imaging.image_operator import ImageOperator

BorderMode: TypeAlias = Literal["replicate", "reflect", "constant", "undefined"]

BORDER_SOURCE = Path(__file__).with_name("border.cl")
BORDER_MODES = ("replicate", "reflect", "constant", "undefined")  # numbered as in border.cl


@dataclass(frozen=True)
class Stencil(ImageOperator):
    """An operator over images of shape (..., H, W), or (..., H, W, C) with `channels_last`."""

    _: KW_ONLY
    border: BorderMode = "replicate"
    constant: float | bool = 0
    channels_last: bool | None = None

    def __post_init__(self) -> None:
        normalise_arguments(self)

    @property
    @abstractmethod
    def _radius(self) -> int: ...

    @property
    def has_neighbours(self) -> bool:
        return bool(self._radius)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        outputs = len(self.validate(*inputs))
        rows = self._row_axis(inputs[0])
        halo = (0, 2 * self._radius) if self.border == "undefined" else (self._radius, self._radius)
        return tuple(Cut((axis,), (axis,) * outputs, *(halo if axis >= rows else (0, 0))) for axis in range(rows + 2))

    def _output_shape(self, image: TensorInfo) -> tuple[int, ...]:
        """Also checks the image's axes and the border arguments."""
        check_choice(self, "border", self.border, BORDER_MODES)
        check_fits(self, "constant", self.constant, image.dtype)
        rows = self._checked_row_axis(image)
        if self.border != "undefined":
            return image.shape
        shape = list(image.shape)
        shape[rows : rows + 2] = (max(size - 2 * self._radius, 0) for size in shape[rows : rows + 2])
        return tuple(shape)

    def _routine(
        self,
        target: Target,
        program: Program,
        kernel: str,
        image: TensorInfo,
        block: tuple[int, int],
        trial: Trial | None,
    ) -> Routine:
        """For a kernel that follows border.cl, whose ROWS and STEP are the `block`."""
        outputs, rows = self.validate(image), self._row_axis(image)
        planes, channels = math.prod(image.shape[:rows]), math.prod(image.shape[rows + 2 :])
        (height, width), (out_height, out_width) = image.shape[rows : rows + 2], outputs[0].shape[rows : rows + 2]
        items = planes * ceil_div(out_height, block[0]) * ceil_div(out_width * channels, block[1])
        crop = self._radius if self.border == "undefined" else 0
        geometry = height, width * channels, channels, crop, BORDER_MODES.index(self.border)
        fields = (
            *[(index_dtype(target, image), each) for each in geometry],
            (image.dtype, image.dtype.type(self.constant)),
        )
        config_id, group = tuned_group(target, program, f"{self.label}/{image.dtype}", image.size)
        launch = TableLaunch(program, kernel, items, group, (0,), tuple(range(1, 1 + len(outputs))), fields)
        return Routine((launch,), config_id=config_id, trial=trial, border=Border(*[self._radius] * 4))
