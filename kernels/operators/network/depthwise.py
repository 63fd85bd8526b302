"""`Depthwise`: a convolution in which each channel has one filter of its own."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Scalar, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div
from clspool.kernels.operators.network.epilogue import EPILOGUE_SOURCE, Epilogue, residual_or
from clspool.kernels.operators.network.images import IMAGES_SOURCE, Images, check_images, vector_lanes

_SOURCE = Path(__file__).with_suffix(".cl")
_PIXELS = 4  # as in the kernel
_MAX_ELEMENTS = 2**31  # of one image, since the kernel numbers its work-items in 32 bits


@dataclass(frozen=True)
class Depthwise(Operator):
    """Takes float32 images in NHWC, weights of (height, width, C), a bias and perhaps a residual.

    Each argument is for the height and the width. The images are padded with zeros `before` and `after`.
    """

    stride: tuple[int, int]
    dilation: tuple[int, int]
    before: tuple[int, int]
    after: tuple[int, int]
    epilogue: Epilogue = field(default=Epilogue())

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        images = check_images(self, inputs[0], "NHWC")
        axes = zip(
            inputs[0].shape[1:], inputs[1].shape, self.stride, self.dilation, self.before, self.after, strict=False
        )
        height, width = ((size + a + b - (taps - 1) * gap - 1) // step + 1 for size, taps, step, gap, a, b in axes)
        if height * width * images.channels >= _MAX_ELEMENTS:
            raise self.refusal(f"images has shape {inputs[0].shape}; each must give under {_MAX_ELEMENTS} elements")
        return (images._replace(height=height, width=width).info,)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        batches, height, width, channels = self.validate(*inputs)[0].shape
        defines = {"LANES": vector_lanes(target), **self.epilogue.defines}
        # With these channels, some take the path for 3 x 3 filters, and the last ones the general one.
        trial = Depthwise((2, 1), (1, 1), (1, 2), (0, 1), self.epilogue.for_trial)
        shapes = (2, 9, 14, 21), (3, 3, 21), (21,)
        return Configuration(
            config_id=self.label,
            window=Window.over((batches, 1, height * ceil_div(width, _PIXELS) * _across(target, channels))),
            program=load_program(target, IMAGES_SOURCE, EPILOGUE_SOURCE, _SOURCE, name=self.label, defines=defines),
            local_size=(min(1 if target.is_cpu else 128, target.max_local_size),),
            trial=Trial(trial, tuple(TensorInfo(shape, np.float32) for shape in shapes), Depthwise.reference),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        source, weights, bias, *residual = queue.inputs
        scalars: list[Scalar] = [
            *(Images.of(each.info, "NHWC").argument for each in (source, *queue.outputs)),
            np.array([*weights.shape[:2], *self.stride, *self.dilation, *self.before], np.int32),
            np.uint32(_across(queue.target, source.shape[3])),
            self.epilogue.argument(residual),
        ]
        reads = [source, weights, bias, residual_or(queue, residual, bias)]
        queue.launch("depthwise", window, reads=reads, writes=queue.outputs, scalars=scalars)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return Cut((0, None, None, 0)[: len(inputs)], (0,)), Cut((3, 2, 0, 3)[: len(inputs)], (3,))

    def reference(self, images: Array, weights: Array, bias: Array, residual: Array | float = 0) -> Array:
        padded = np.pad(images.astype(np.float64), [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)])
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(weights.shape, self.dilation, strict=False)]
        (down, across), (rows, columns) = self.stride, self.dilation
        windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (1, 2))
        sums = np.einsum("nyxcij,ijc->nyxc", windows[:, ::down, ::across, :, ::rows, ::columns], weights)
        return self.epilogue.reference(sums + bias + residual)


def _across(target: Target, channels: int) -> int:
    """The work-items that share a pixel's channels."""
    return 1 if target.is_cpu else ceil_div(channels, vector_lanes(target))
