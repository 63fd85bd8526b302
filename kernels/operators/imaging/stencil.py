"""The base of the stencils, which read each pixel's neighbours: an image's axes, and the border modes."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_choice, check_fits
from clspool.kernels.authoring.operator import Cut, Operator, Recorder
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window

BorderMode: TypeAlias = Literal["replicate", "reflect", "constant", "undefined"]

BORDER_SOURCE = Path(__file__).with_name("border.cl")
BORDER_MODES = ("replicate", "reflect", "constant", "undefined")  # numbered as in border.cl


class Image(NamedTuple):
    planes: int
    height: int
    width: int
    channels: int


@dataclass(frozen=True)
class Stencil(Operator):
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

    def for_pieces(self) -> Operator:
        """Settles `channels_last`, or a piece that is three or four pixels wide would be refused as a colour image."""
        return self if self.channels_last is not None else replace(self, channels_last=False)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        outputs = len(self.validate(*inputs))
        rows = self._row_axis(inputs[0])
        halo = (0, 2 * self._radius) if self.border == "undefined" else (self._radius, self._radius)
        return tuple(Cut((axis,), (axis,) * outputs, *(halo if axis >= rows else (0, 0))) for axis in range(rows + 2))

    def _output_shape(self, image: TensorInfo) -> tuple[int, ...]:
        """Also checks the image's axes and the border arguments."""
        check_choice(self, "border", self.border, BORDER_MODES)
        check_choice(self, "channels_last", self.channels_last, (None, True, False))
        check_fits(self, "constant", self.constant, image.dtype)
        rows = self._row_axis(image)
        if rows < 0:
            axes = "(..., H, W, C)" if self.channels_last else "(..., H, W)"
            raise self.refusal(f"the image has shape {image.shape}; it must be {axes}")
        if self.channels_last is None and image.ndim >= 3 and image.shape[-1] in (3, 4):
            raise self.refusal(
                f"the image has shape {image.shape}, which looks like colour; pass channels_last=True "
                f"if it is, or channels_last=False if it is {image.shape[-1]} elements wide"
            )
        if self.border != "undefined":
            return image.shape
        shape = list(image.shape)
        shape[rows : rows + 2] = (max(size - 2 * self._radius, 0) for size in shape[rows : rows + 2])
        return tuple(shape)

    def _row_axis(self, info: TensorInfo) -> int:
        return info.ndim - (3 if self.channels_last else 2)

    def _image(self, info: TensorInfo) -> Image:
        rows = self._row_axis(info)
        height, width = info.shape[rows : rows + 2]
        return Image(math.prod(info.shape[:rows]), height, width, math.prod(info.shape[rows + 2 :]))

    def _window(self, image: TensorInfo, rows: int, lanes: int) -> Window:
        """The window over the output's planes, its rows, and a row's elements with the channels interleaved."""
        planes, height, width, channels = self._image(self.validate(image)[0])
        return Window.over((planes, height, width * channels), (1, rows, lanes))

    def _launch(self, kernel: str, window: Window, queue: Recorder) -> None:
        source = queue.inputs[0]
        _, height, width, channels = self._image(source.info)
        crop = self._radius if self.border == "undefined" else 0
        mode = BORDER_MODES.index(self.border)
        geometry = np.array([height, width * channels, channels, crop, mode, 0, 0, 0], np.int64)
        fill = source.dtype.type(self.constant)
        queue.launch(kernel, window, reads=[source], writes=queue.outputs, scalars=[geometry, fill])
