"""`Conv2d`: two-dimensional convolution in float32, either direct or by Winograd's method."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from clspool.kernels.authoring.checks import check_choice, check_flag, check_inputs
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.network.channels_last import ChannelsLast
from clspool.kernels.operators.network.epilogue import Epilogue, Fused
from clspool.kernels.operators.network.images import Images, Layout, check_images, check_window_fits
from clspool.kernels.operators.network.product import MAX_DEPTH, Axis, Product
from clspool.kernels.operators.network.product_variants import PRECISIONS, Precision, variants_for
from clspool.kernels.operators.network.sizes import Size, check_size, normalise_sizes, pair
from clspool.kernels.operators.network.weights import check_bias, check_weights
from clspool.kernels.operators.network.winograd import (
    FORMS,
    FusedOutputTransform,
    WinogradFilterTransform,
    WinogradInfo,
    WinogradInputTransform,
)

_TILES = {"winograd2": 2, "winograd4": 4}

# By (output tile, kernel size). Rounding error grows with the square root of the input channels, and 4 x 4 tiles
# magnify it. Up to these counts, the relative error stays under 2e-5.
_MAX_CHANNELS = {(4, 3): 4096, (4, 5): 1024}


@dataclass(frozen=True)
class Conv2d(Operator):
    """A neural network's two-dimensional convolution, in float32. It correlates: the filters are not flipped.

    Takes images in `layout`, weights of shape (C_out, C_in, height, width) and an optional bias of (C_out,). Gives
    images of C_out channels, whose height is `(H + 2 * padding - height) // stride + 1`, and their width likewise.

    Parameters
    ----------
    stride, padding : int or (int, int)
        One number, or one each for the height and the width. The padding is zeros.
    layout : {"NCHW", "NHWC"}
        The axes of the images and of the output.
    algorithm : {"auto", "direct", "winograd2", "winograd4"}
        "direct" takes any filter. "winograd2" takes 3 x 3 and "winograd4" 3 x 3 or 5 x 5, both at stride 1. "auto"
        picks the one that it estimates to need the least work.
    relu : bool
        Whether negative results become zero.
    precision : {"float32", "tf32"}
        "tf32" lets a device that has that format round the factors to 11 bits. "auto" then means "direct" there.

    Examples
    --------
    >>> images, weights = np.ones((1, 1, 3, 4), np.float32), np.ones((1, 1, 3, 3), np.float32)
    >>> engine.run(k.Conv2d(algorithm="direct"), images, clspool.constant(weights))
    array([[[[9., 9.]]]], dtype=float32)
    """

    stride: Size = 1
    padding: Size = 0
    layout: Layout = "NCHW"
    algorithm: Literal["auto", "winograd2", "winograd4", "direct"] = "auto"
    relu: bool = False
    _: KW_ONLY
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        normalise_sizes(self, "stride", "padding")

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_size(self, "stride", self.stride, 1)
        check_size(self, "padding", self.padding, 0)
        check_choice(self, "algorithm", self.algorithm, ("auto", *_TILES, "direct"))
        check_flag(self, "relu", self.relu)
        check_choice(self, "precision", self.precision, PRECISIONS)
        check_inputs(self, inputs, "images", "weights", "bias", optional=1)
        source, weights, *bias = inputs
        images = check_images(self, source, self.layout)
        self._check_weights(weights, images)
        check_bias(self, bias, weights.shape[0], "output channel")
        if self.algorithm in _TILES and (reason := self._why_not_winograd(_TILES[self.algorithm], weights)):
            raise self.refusal(f"algorithm {self.algorithm!r} {reason}; use 'auto' or 'direct'")
        size = (weights.shape[2], weights.shape[3])
        check_window_fits(self, "filter", size, (images.height, images.width), self.padding)
        return (
            images.slide(size, self.stride, self.padding)
            ._replace(channels=weights.shape[0], layout=self._result_layout)
            .info,
        )

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(config_id=self.label, window=Window.over(inputs[0].shape[:1]))

    def run(self, window: Window, queue: Recorder) -> None:
        source, weights, *others = queue.inputs
        source, result, *residual = (each.rows(*window[0][:2]) for each in (source, *queue.outputs, *others[1:]))
        added = [*others[:1], *residual]
        if info := self._winograd_form(queue.target, Images.of(source.info, self.layout), weights.info):
            self._run_winograd(queue, info, source, weights, added, result)
        else:
            self._run_direct(queue, source, weights, added, result)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return (Cut((0, None, None)[: len(inputs)], (0,)),)

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue.of(relu=self.relu)

    @property
    def _result_layout(self) -> Layout:
        return self.layout

    def _check_weights(self, weights: TensorInfo, images: Images) -> None:
        check_weights(self, weights)
        if weights.ndim != 4 or 0 in weights.shape[2:]:
            raise self.refusal(
                f"weights has shape {weights.shape}; it must be (C_out, C_in, height, width), "
                "with filters of at least 1 x 1"
            )
        if weights.shape[1] != images.channels:
            raise self.refusal(
                f"weights has shape {weights.shape}, for {weights.shape[1]} input channels, but images of "
                f"{images.info.shape} in layout {self.layout!r} have {images.channels}; they must be equal"
            )
        if weights.size > MAX_DEPTH * weights.shape[0]:
            raise self.refusal(f"weights has shape {weights.shape}; a filter's limit is {MAX_DEPTH} elements")

    def _why_not_winograd(self, tile: int, weights: TensorInfo) -> str | None:
        """Why Winograd's method with this output tile cannot be used, or `None` if it can."""
        _, channels, height, width = weights.shape
        if pair(self.stride) != (1, 1):
            return f"needs a stride of 1, not {self.stride}"
        if height != width or (tile, width) not in FORMS:
            return f"has no form for {height} x {width} filters"
        if channels > (most := _MAX_CHANNELS.get((tile, width), channels)):
            return f"is too inexact beyond {most} input channels, and there are {channels}"
        return None

    def _winograd_form(self, target: Target, images: Images, weights: TensorInfo) -> WinogradInfo | None:
        """Winograd's form to use, or `None` for direct. It ignores the number of images, so cutting changes no bits."""
        out_channels, in_channels, size, _ = weights.shape
        forms = [
            WinogradInfo(tile, size, (images.height, images.width), self.padding, self.layout)
            for name, tile in _TILES.items()
            if self.algorithm in (name, "auto") and not self._why_not_winograd(tile, weights)
        ]
        if self.algorithm != "auto" or not forms:
            return next(iter(forms), None)

        if variants_for(target, self.precision)[0].startswith("tf32"):  # the transforms would magnify its error
            return None

        # Costs are in multiply-adds. Transforming an element is limited by memory, and takes as long as many of them.
        per_element = 24 if target.is_cpu else 96
        per_point = in_channels * out_channels + per_element * (in_channels + out_channels)
        best = min(forms, key=lambda form: form.points * form.tiles)
        height, width = best.output_size
        direct = height * width * (weights.size + per_element * (in_channels + out_channels) // 2)
        return best if best.points * best.tiles * per_point < direct else None

    def _run_winograd(
        self, queue: Recorder, info: WinogradInfo, source: Tensor, weights: Tensor, added: list[Tensor], result: Tensor
    ) -> None:
        (tiles,) = queue.record(WinogradInputTransform(info), source)
        batches, points, count, depth = tiles.shape
        columns = weights.shape[0]
        # The filters are the same for images of any size, and so are transformed only once.
        any_size = WinogradInfo(info.output_tile, info.kernel_size, info.kernel_size)
        product = Product(
            output=TensorInfo((batches, points, count, columns), np.float32),
            planes=Axis(points, count * depth, count * columns),
            rows=(Axis(batches, points * count * depth, points * count * columns), Axis(count, depth, columns)),
            columns=columns,
            run_length=depth,
            prepare=WinogradFilterTransform(any_size),
            precision=self.precision,
        )
        (products,) = queue.record(product, tiles, weights)
        transform = FusedOutputTransform(replace(info, layout=self._result_layout), epilogue=self._epilogue)
        queue.record(transform, products, *added, outputs=[result])

    def _run_direct(
        self, queue: Recorder, source: Tensor, weights: Tensor, added: list[Tensor], result: Tensor
    ) -> None:
        """One matrix product. Each of its rows is the patch under the filter at one position, read in place."""
        _, channels, height, width = weights.shape
        stride, layout = self.stride, self.layout
        is_pointwise = height == width == 1
        # A GPU coalesces its reads of neighbouring pixels, so for 1 x 1 filters it can read NCHW as it is.
        reads_planes = is_pointwise and not queue.target.is_cpu
        if any(pair(self.padding)) or (layout == "NCHW" and not reads_planes):
            # 1 x 1 filters never see the elements that they stride over.
            skipped, stride = (stride, 1) if is_pointwise else (1, stride)
            (source,) = queue.record(ChannelsLast(layout, self.padding, skipped), source)
            layout = "NHWC"
        from_image, from_channel, from_row, from_column = Images.of(source.info, layout).strides
        runs, run_length, run_stride = (
            (height, width * channels, from_row) if layout == "NHWC" else (channels, 1, from_channel)
        )
        out = Images.of(result.info, self._result_layout)
        to_image, to_channel, to_row, to_column = out.strides
        down, across = pair(stride)
        product = Product(
            output=result.info,
            rows=(
                Axis(out.batches, from_image, to_image),
                Axis(out.height, down * from_row, to_row),
                Axis(out.width, across * from_column, to_column),
            ),
            columns=out.channels,
            column_stride=to_channel,
            runs=runs,
            run_length=run_length,
            run_stride=run_stride,
            prepare=ChannelsLast("NCHW"),
            transposed=True,
            epilogue=self._epilogue,
            precision=self.precision,
        )
        queue.record(product, source, weights, *added, outputs=[result])


@dataclass(frozen=True, kw_only=True)
class FusedConv2d(Fused, Conv2d):
    """It gives NHWC, whatever the `layout` of its images."""

    @property
    def _result_layout(self) -> Layout:
        return "NHWC"
