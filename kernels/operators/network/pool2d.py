"""`Pool2d`: the maximum or the average of each position of a sliding window."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from clspool.kernels.authoring.checks import check_choice, check_flag, check_inputs, size_class
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div
from clspool.kernels.operators.network.images import (
    IMAGES_SOURCE,
    Images,
    Layout,
    check_images,
    check_window_fits,
    in_layout,
    windows,
)
from clspool.kernels.operators.network.sizes import Size, check_size, normalise_sizes, pair

_SOURCE = Path(__file__).with_suffix(".cl")
_MAX_ELEMENTS_IN_ONE_PASS = 1024


@dataclass(frozen=True)
class Pool2d(Operator):
    """The maximum or the average at each position of a sliding window.

    Takes float32 images in `layout`, and gives images whose height is `(H + 2 * padding - size) // stride + 1`, and
    their width likewise.

    Parameters
    ----------
    mode : {"max", "average"}
        A window that holds a NaN gives NaN in both.
    size : int, (int, int) or "global"
        The window's height and width. "global" makes each image one window.
    stride : int or (int, int), optional
        By default the size.
    padding : int or (int, int)
        It must be smaller than the size, and never wins a maximum.
    layout : {"NCHW", "NHWC"}
        The axes of the images and of the output.
    count_padding : bool
        Whether the padding counts towards an average, as zeros.

    Examples
    --------
    >>> engine.run(k.Pool2d("max", 2), np.float32([[[[1, 2, 3, 4], [5, 6, 7, 8]]]]))
    array([[[[6., 8.]]]], dtype=float32)
    """

    mode: Literal["max", "average"] = "max"
    size: Size | Literal["global"] = 2
    stride: Size | None = None
    padding: Size = 0
    layout: Layout = "NCHW"
    count_padding: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        normalise_sizes(self, "size", "stride", "padding")

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_choice(self, "mode", self.mode, ("max", "average"))
        check_flag(self, "count_padding", self.count_padding)
        check_size(self, "padding", self.padding, 0)
        if self.stride is not None:
            check_size(self, "stride", self.stride, 1)
        if self.size != "global":
            if self.size is None or isinstance(self.size, str):
                raise self.refusal(f"size is {self.size!r}; it must be an integer, a pair or 'global'")
            check_size(self, "size", self.size, 1)
        elif self.stride is not None or self.padding != 0:
            raise self.refusal("size is 'global', which takes no stride and no padding")
        check_inputs(self, inputs, "images")
        images = check_images(self, inputs[0], self.layout)
        if not images.height or not images.width:
            raise self.refusal(f"images has shape {inputs[0].shape}; H and W must be at least 1")
        size, stride = self._size_and_stride(images)
        if any(pad >= elements for pad, elements in zip(pair(self.padding), size, strict=True)):
            raise self.refusal(
                f"padding is {self.padding} and size is {self.size}; padding must be the smaller, "
                "or a window would hold nothing else"
            )
        check_window_fits(self, "size", size, (images.height, images.width), self.padding)
        return (images.slide(size, stride, self.padding).info,)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        """The window is over the output's vectors of channels, in the order of memory."""
        config_id = f"{self.label}/{self.mode}/{self.layout}/{size_class(inputs[0].size)}"
        if self._takes_two_passes(Images.of(inputs[0], self.layout)):
            return Configuration(config_id=config_id)
        result = Images.of(self.validate(*inputs)[0], self.layout)
        channels_last = self.layout == "NHWC"
        lanes = 8 if target.is_cpu else 4 if channels_last else 1
        vectors = result.batches * result.height * result.width * ceil_div(result.channels, lanes)
        defines = {"LANES": lanes, "AVERAGE": self.mode == "average", "CHANNELS_LAST": int(channels_last)}
        return Configuration(
            config_id=config_id,
            window=Window.over((vectors,)),
            program=load_program(target, IMAGES_SOURCE, _SOURCE, name=self.label, defines=defines),
            trial=Trial(Pool2d(self.mode, 3, 2, 1, self.layout), (Images(2, 11, 9, 14, self.layout).info,), _reference),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        (source,), (result,) = queue.inputs, queue.outputs
        images = Images.of(source.info, self.layout)
        if self._takes_two_passes(images):
            (rows,) = queue.record(replace(self, size=(1, images.width)), source)
            queue.record(replace(self, size=(images.height, 1)), rows, outputs=[result])
            return
        size, stride = self._size_and_stride(images)
        sliding = np.array([*size, *stride, *pair(self.padding), self.count_padding, 0], np.int32)
        scalars = [images.argument, Images.of(result.info, self.layout).argument, sliding]
        queue.launch("pool", window, reads=[source], writes=[result], scalars=scalars)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return tuple(Cut((axis,), (axis,)) for axis in (0, self.layout.index("C")))

    def _size_and_stride(self, images: Images) -> tuple[tuple[int, int], tuple[int, int]]:
        size = (images.height, images.width) if self.size == "global" else pair(self.size)
        return size, size if self.stride is None else pair(self.stride)

    def _takes_two_passes(self, images: Images) -> bool:
        """A large image is pooled by rows first, since one work-item for all of it would leave the device idle."""
        return self.size == "global" and images.height * images.width > _MAX_ELEMENTS_IN_ONE_PASS


def _reference(op: Pool2d, images: Array) -> Array:
    size, stride = op._size_and_stride(Images.of(TensorInfo(images.shape, images.dtype), op.layout))
    elements = windows(images, op.layout, size, stride, op.padding, fill=np.nan)
    return in_layout((np.nanmax if op.mode == "max" else np.nanmean)(elements, axis=(4, 5)), "NCHW", op.layout)
