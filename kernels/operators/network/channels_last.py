"""Pads images and converts them to NHWC, so that the pixels under each row of a filter are contiguous."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.network.images import IMAGES_SOURCE, Images, Layout, in_layout, windows
from clspool.kernels.operators.network.sizes import Size, pair

_SOURCE = Path(__file__).with_suffix(".cl")


@dataclass(frozen=True)
class ChannelsLast(Operator):
    """Images in `layout` as NHWC, padded with zeros, of which every `stride`th pixel is kept."""

    layout: Layout
    padding: Size = 0
    stride: Size = 1

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (self._result(inputs[0]).info,)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        batches, channels, height, width, _ = self._result(inputs[0])
        pixels, lanes = (16, 8) if target.is_cpu else (1, 4)
        # A work-group spans 16 channels, so that it writes whole cache lines, and reads along the pixels.
        across, down = (2, 16) if target.is_cpu else (4, 32) if channels > lanes else (1, 128)
        defines = {"PIXELS": pixels, "LANES": lanes}
        return Configuration(
            config_id=f"{self.label}/{self.layout}/{across}",
            window=Window.over((batches * height * width, channels), (pixels, lanes)),
            program=load_program(target, IMAGES_SOURCE, _SOURCE, name=self.label, defines=defines),
            local_size=(across, down) if across * down <= target.max_local_size else None,
            trial=Trial(ChannelsLast(self.layout, 1), (Images(2, 11, 5, 19, self.layout).info,), _reference),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        source = queue.inputs[0].info
        sampling = np.array([*pair(self.padding), *pair(self.stride)], np.int32)
        scalars = [Images.of(source, self.layout).argument, self._result(source).argument, sampling]
        queue.launch("channels_last", window, reads=queue.inputs, writes=queue.outputs, scalars=scalars)

    def _result(self, source: TensorInfo) -> Images:
        return Images.of(source, self.layout).slide(1, self.stride, self.padding)._replace(layout="NHWC")


def _reference(op: ChannelsLast, images: Array) -> Array:
    return in_layout(windows(images, op.layout, 1, op.stride, op.padding)[..., 0, 0], "NCHW", "NHWC")
