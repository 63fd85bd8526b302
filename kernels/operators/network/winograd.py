"""The input, filter and output transforms of Winograd's minimal filtering, which needs fewer products to convolve."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_dtype, check_flag, check_inputs, either, size_class
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Scalar, Trial
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div
from clspool.kernels.operators.network.epilogue import EPILOGUE_SOURCE, Epilogue, residual_or
from clspool.kernels.operators.network.images import (
    IMAGES_SOURCE,
    Images,
    Layout,
    check_images,
    check_layout,
    check_window_fits,
    in_layout,
    vector_lanes,
    windows,
)
from clspool.kernels.operators.network.product_variants import has_work_groups, square_local_size
from clspool.kernels.operators.network.sizes import Size, check_size, normalise_sizes, pair
from clspool.kernels.operators.network.weights import bias_or_zeros, check_bias, check_weights
from clspool.kernels.operators.network.winograd_matrices import MATRICES, Matrices, matrix_defines

FORMS = tuple(MATRICES)
"""The output tiles and kernel sizes that have matrices."""

_SOURCES = (
    IMAGES_SOURCE,
    EPILOGUE_SOURCE,
    Path(__file__).with_name("winograd_matrices.cl"),
    Path(__file__).with_suffix(".cl"),
)
_STAGED_SOURCE = Path(__file__).with_name("winograd_staged.cl")
_STAGED = "winograd_staged"
_STAGED_GROUP = (32, 4)  # channels by tiles
_TRIAL_CHANNELS = 35


@dataclass(frozen=True)
class WinogradInfo:
    """The convolution that a Winograd transform belongs to.

    Parameters
    ----------
    output_tile, kernel_size : int
        The sides of an output tile and of a filter: (2, 3), (4, 3) or (4, 5). A transformed tile has the side
        α = output_tile + kernel_size - 1.
    input_size : int or (int, int)
        The images' (H, W), before padding.
    padding : int or (int, int)
        The zeros around the images.
    layout : {"NCHW", "NHWC"}
        The axes of the images and of the output.

    Examples
    --------
    >>> info = k.WinogradInfo(4, 3, (8, 8), padding=1)
    >>> info.points, info.tiles, info.output_size
    (36, 4, (8, 8))
    """

    output_tile: int
    kernel_size: int
    input_size: Size
    padding: Size = 0
    layout: Layout = "NCHW"

    def __post_init__(self) -> None:
        normalise_sizes(self, "output_tile", "kernel_size", "input_size", "padding")
        if isinstance(self.input_size, int):
            object.__setattr__(self, "input_size", pair(self.input_size))

    @property
    def points(self) -> int:
        """α²: the elements of a transformed tile."""
        return (self.output_tile + self.kernel_size - 1) ** 2

    @property
    def output_size(self) -> tuple[int, int]:
        """The output's (H, W)."""
        result = Images(0, 0, *pair(self.input_size), self.layout).slide(self.kernel_size, 1, self.padding)
        return result.height, result.width

    @property
    def tiles(self) -> int:
        """The tiles of one image."""
        down, across = (ceil_div(elements, self.output_tile) for elements in self.output_size)
        return down * across


@dataclass(frozen=True)
class _Transform(Operator):
    info: WinogradInfo

    def _check_info(self) -> None:
        info = self.info
        if not isinstance(info, WinogradInfo):
            raise self.refusal(f"info is {info!r}; it must be a WinogradInfo")
        form = (info.output_tile, info.kernel_size)
        if form not in FORMS or not all(isinstance(size, int) for size in form):
            raise self.refusal(f"(output_tile, kernel_size) is {form}; it must be {either(FORMS)}")
        check_size(self, "input_size", info.input_size, 0)
        check_size(self, "padding", info.padding, 0)
        check_layout(self, info.layout)
        check_window_fits(self, "kernel_size", info.kernel_size, info.input_size, info.padding)

    def _program(self, target: Target, *, staged: bool = False) -> Program:
        defines: Defines = {
            "TILE": self.info.output_tile,
            "KERNEL": self.info.kernel_size,
            "LANES": _lanes(target),
            "TILES": _STAGED_GROUP[1],
            **self._epilogue.defines,
            **matrix_defines((self.info.output_tile, self.info.kernel_size)),
        }
        sources = (*_SOURCES, _STAGED_SOURCE) if staged else _SOURCES
        return load_program(target, *sources, name="Winograd", defines=defines)

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue()

    @property
    def _matrices(self) -> Matrices:
        return MATRICES[self.info.output_tile, self.info.kernel_size]

    @property
    def _trial_info(self) -> WinogradInfo:
        """The same form and layout, on images that end in partial tiles."""
        return WinogradInfo(self.info.output_tile, self.info.kernel_size, (9, 11), 1, self.info.layout)


@dataclass(frozen=True)
class _TileTransform(_Transform):
    """The input or the output transform. Its window is over the tiles of all the images, and the channels."""

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return (Cut((0, None)[: len(inputs)], (0,)),)

    def _configure(self, target: Target, images: Images, trial: Trial) -> Configuration:
        info = self.info
        form = f"F({info.output_tile},{info.kernel_size})"
        config_id = f"{self.label}/{form}/{info.layout}/{size_class(images.info.size)}"
        can_stage = info.layout == "NCHW" and has_work_groups(target)
        variants = (_STAGED, "general") if can_stage else ("general",)
        variant = target.choose(config_id, variants)
        return Configuration(
            config_id=config_id,
            window=Window.over((images.batches * info.tiles, images.channels), (1, _lanes(target))),
            program=self._program(target, staged=variant == _STAGED),
            variant=variant,
            variants=variants,
            trial=trial,
            local_size=square_local_size(target),
        )

    def _launch(self, kernel: str, window: Window, queue: Recorder, reads: list[Tensor], scalars: list[Scalar]) -> None:
        staged = queue.configuration.variant == _STAGED
        queue.launch(
            f"{kernel}_staged" if staged else kernel,
            window,
            reads=reads,
            writes=queue.outputs,
            scalars=scalars,
            local_size=_STAGED_GROUP if staged else None,
        )

    @property
    def _tiling(self) -> Array:
        across = ceil_div(self.info.output_size[1], self.info.output_tile)
        return np.array([across, self.info.tiles, *pair(self.info.padding)], np.int64)


@dataclass(frozen=True)
class WinogradInputTransform(_TileTransform):
    """The first stage of a Winograd convolution: Bᵀ d B for each tile `d` of the images.

    Takes float32 images, and gives an array of shape (batches, α², tiles, C_in).

    Parameters
    ----------
    info : WinogradInfo
        The convolution.

    Examples
    --------
    >>> transform = k.WinogradInputTransform(k.WinogradInfo(4, 3, (8, 8), padding=1))
    >>> engine.run(transform, np.ones((1, 3, 8, 8), np.float32)).shape
    (1, 36, 4, 3)
    """

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        self._check_info()
        check_inputs(self, inputs, "images")
        images = check_images(self, inputs[0], self.info.layout)
        if (images.height, images.width) != self.info.input_size:
            raise self.refusal(
                f"images has shape {inputs[0].shape}, whose (H, W) in {images.layout} is "
                f"{images.height, images.width}; it must equal input_size, {self.info.input_size}"
            )
        return (TensorInfo((images.batches, self.info.points, self.info.tiles, images.channels), np.float32),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        info = self._trial_info
        images = Images(1, _TRIAL_CHANNELS, *pair(info.input_size), info.layout)
        trial = Trial(WinogradInputTransform(info), (images.info,), WinogradInputTransform._reference)
        return self._configure(target, Images.of(inputs[0], self.info.layout), trial)

    def run(self, window: Window, queue: Recorder) -> None:
        (source,) = queue.inputs
        images = Images.of(source.info, self.info.layout)
        self._launch("transform_input", window, queue, [source], [images.argument, self._tiling])

    def _reference(self, images: Array) -> Array:
        info, bt = self.info, self._matrices.bt
        beyond = [(0, -size % info.output_tile) for size in info.output_size]
        whole = np.pad(in_layout(images, info.layout, "NCHW"), [(0, 0), (0, 0), *beyond])
        points: Array = bt @ windows(whole, "NCHW", len(bt), info.output_tile, info.padding) @ bt.T
        return points.transpose(0, 4, 5, 2, 3, 1).reshape(len(images), info.points, info.tiles, -1)


@dataclass(frozen=True)
class WinogradFilterTransform(_Transform):
    """The filters of a Winograd convolution: G g Gᵀ for each filter `g`.

    Takes float32 weights of shape (C_out, C_in, kernel_size, kernel_size), and gives (α², C_in, C_out).

    Parameters
    ----------
    info : WinogradInfo
        The convolution.

    Examples
    --------
    >>> transform = k.WinogradFilterTransform(k.WinogradInfo(4, 3, (8, 8), padding=1))
    >>> engine.run(transform, np.ones((5, 3, 3, 3), np.float32)).shape
    (36, 3, 5)
    """

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        self._check_info()
        check_inputs(self, inputs, "weights")
        (weights,) = inputs
        check_weights(self, weights)
        size = self.info.kernel_size
        if weights.shape[2:] != (size, size):
            raise self.refusal(f"weights has shape {weights.shape}; it must be (C_out, C_in, {size}, {size})")
        return (TensorInfo((self.info.points, weights.shape[1], weights.shape[0]), np.float32),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        out_channels, in_channels = inputs[0].shape[:2]
        weights = TensorInfo((11, 5, *inputs[0].shape[2:]), np.float32)
        return Configuration(
            config_id=f"{self.label}/F({self.info.output_tile},{self.info.kernel_size})",
            window=Window.over((in_channels, out_channels), (1, _lanes(target))),
            program=self._program(target),
            trial=Trial(WinogradFilterTransform(self._trial_info), (weights,), WinogradFilterTransform._reference),
            local_size=square_local_size(target),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        queue.launch("transform_filter", window, reads=queue.inputs, writes=queue.outputs)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return Cut((1,), (1,)), Cut((0,), (2,))

    def _reference(self, weights: Array) -> Array:
        points: Array = self._matrices.g @ weights @ self._matrices.g.T
        return points.reshape(*weights.shape[:2], -1).T


@dataclass(frozen=True)
class WinogradOutputTransform(_TileTransform):
    """The last stage of a Winograd convolution: Aᵀ M A + bias for each tile `M` of products.

    Takes float32 products of shape (batches, α², tiles, C_out) and an optional bias of (C_out,), and gives images.

    Parameters
    ----------
    info : WinogradInfo
        The convolution.
    relu : bool
        Whether negative results become zero.

    Examples
    --------
    >>> transform = k.WinogradOutputTransform(k.WinogradInfo(4, 3, (8, 8), padding=1))
    >>> engine.run(transform, np.ones((1, 36, 4, 5), np.float32)).shape
    (1, 5, 8, 8)
    """

    relu: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        normalise_arguments(self)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        self._check_info()
        check_flag(self, "relu", self.relu)
        check_inputs(self, inputs, "products", "bias", optional=1)
        products, *bias = inputs
        check_dtype(self, "products", products.dtype, ["float32"])
        if products.ndim != 4 or products.shape[1:3] != (self.info.points, self.info.tiles):
            raise self.refusal(
                f"products has shape {products.shape}; it must be (batches, {self.info.points}, "
                f"{self.info.tiles}, C_out) for an output of {self.info.output_size}"
            )
        check_bias(self, bias, products.shape[3], "output channel")
        result = self._result(products)
        check_images(self, result.info, result.layout)
        return (result.info,)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        info = self._trial_info
        shapes = (1, info.points, info.tiles, _TRIAL_CHANNELS), (_TRIAL_CHANNELS,)
        infos = tuple(TensorInfo(shape, np.float32) for shape in shapes)
        trial = Trial(
            FusedOutputTransform(info, epilogue=self._epilogue.for_trial), infos, FusedOutputTransform._reference
        )
        return self._configure(target, self._result(inputs[0]), trial)

    def run(self, window: Window, queue: Recorder) -> None:
        products, *others = queue.inputs
        result, residual = self._result(products.info), others[1:]
        bias = bias_or_zeros(queue, others[:1], result.channels)
        scalars: list[Scalar] = [result.argument, self._tiling, self._epilogue.argument(residual)]
        self._launch("transform_output", window, queue, [products, bias, residual_or(queue, residual, bias)], scalars)

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue.of(relu=self.relu)

    def _reference(self, products: Array, bias: Array) -> Array:
        at, (height, width) = self._matrices.at, self.info.output_size
        (tile, side), batches = at.shape, len(products)
        down = ceil_div(height, tile)
        points = products.reshape(batches, side, side, down, -1, len(bias))
        images = np.einsum("ia,nabyxc,jb->nyixjc", at, points, at).reshape(batches, down * tile, -1, len(bias))
        return in_layout(self._epilogue.reference(images[:, :height, :width] + bias), "NHWC", self.info.layout)

    def _result(self, products: TensorInfo) -> Images:
        return Images(products.shape[0], products.shape[3], *self.info.output_size, self.info.layout)


@dataclass(frozen=True, kw_only=True)
class FusedOutputTransform(WinogradOutputTransform):
    """With any epilogue, and perhaps a residual after the bias."""

    epilogue: Epilogue = field(default=Epilogue())

    def __post_init__(self) -> None:
        """Its arguments are plain already."""

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return super().validate(*inputs[:2])

    @property
    def _epilogue(self) -> Epilogue:
        return self.epilogue


def _lanes(target: Target) -> int:
    return vector_lanes(target) if target.is_cpu else 1
