"""Chooses the OpenCL image that an array becomes, from its dtype and shape and from how the kernel uses it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import pyopencl as cl

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.planning.plan import PointerArgument
from clspool.workers.compiling.parameters import Parameter
from clspool.workers.quirks.drivers import Quirks

_TYPES = cl.mem_object_type
# Each kind's axes, outermost first, and the device's limit on each.
_KINDS = {
    "image2d_t": (_TYPES.IMAGE2D, {"H": "image2d_max_height", "W": "image2d_max_width"}),
    "image3d_t": (_TYPES.IMAGE3D, {"D": "image3d_max_depth", "H": "image3d_max_height", "W": "image3d_max_width"}),
    "image2d_array_t": (
        _TYPES.IMAGE2D_ARRAY,
        {"N": "image_max_array_size", "H": "image2d_max_height", "W": "image2d_max_width"},
    ),
}
_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}
# By dtype, the channel type that suits each suffix of `read_image` and `write_image`.
_CHANNELS = {
    "bool": {"ui": "UNSIGNED_INT8"},
    "uint8": {"ui": "UNSIGNED_INT8", "f": "UNORM_INT8"},
    "int8": {"i": "SIGNED_INT8", "f": "SNORM_INT8"},
    "uint16": {"ui": "UNSIGNED_INT16", "f": "UNORM_INT16"},
    "int16": {"i": "SIGNED_INT16", "f": "SNORM_INT16"},
    "uint32": {"ui": "UNSIGNED_INT32"},
    "int32": {"i": "SIGNED_INT32"},
    "float16": {"f": "HALF_FLOAT"},
    "float32": {"f": "FLOAT"},
}


class ImageFormat(NamedTuple):
    """All that it takes to create an image. `sizes` are x first."""

    kind: int
    order: int
    channel: int
    sizes: tuple[int, ...]
    nbytes: int
    breaks_copy_offsets: bool = False

    def create(self, context: cl.Context) -> cl.Image:
        description: Any = cl.ImageDescriptor()
        description.image_type = self.kind
        is_array = self.kind == _TYPES.IMAGE2D_ARRAY
        description.shape = self.sizes[:2] if is_array else self.sizes
        description.array_size = self.sizes[2] if is_array else 0
        description.pitches = (0, 0)
        description.num_mip_levels = description.num_samples = 0
        description.buffer = None
        return cl.Image(context, cl.mem_flags.READ_WRITE, cl.ImageFormat(self.order, self.channel), desc=description)


class ImageChooser:
    """Gives the format of each array of `dtype` for one parameter, or refuses it.

    `suffixes` are those that the kernel may use on the image.
    """

    def __init__(
        self,
        context: cl.Context,
        quirks: Quirks,
        parameter: Parameter,
        dtype: DType,
        suffixes: set[str],
        *,
        normalized: bool | None,
        refusal: Callable[[str], InvalidJobError],
    ) -> None:
        self._refusal = refusal
        self._dtype = dtype
        self._breaks_copy_offsets = quirks.breaks_image_copy_offsets
        self.may_be_written = parameter.access != "read_only"
        if parameter.type_name not in _KINDS:
            raise refusal(f"is a kind of image that is not supported; those are {', '.join(_KINDS)}")
        device, (self._kind, axes) = context.devices[0], _KINDS[parameter.type_name]
        self._limits = {axis: getattr(device, limit) for axis, limit in axes.items()}
        self._channel = self._choose_channel(suffixes, normalized=normalized)
        self._orders = {
            each.channel_order
            for each in cl.get_supported_image_formats(context, cl.mem_flags.READ_WRITE, self._kind)
            if each.channel_data_type == getattr(cl.channel_type, self._channel)
        }
        if quirks.garbles_grey_half_images and self._channel == "HALF_FLOAT":
            self._orders &= {cl.channel_order.RGBA}

    def __call__(self, argument: PointerArgument) -> ImageFormat:
        shape, axes = argument.shape, ", ".join(self._limits)
        sizes, channels = shape[: len(self._limits)], math.prod(shape[len(self._limits) :])
        if len(shape) - len(self._limits) not in (0, 1) or channels not in _ORDERS:
            remedy = "; add a fourth channel, as with np.pad" if channels == 3 == shape[-1] else ""
            raise self._refusal(f"got the shape {shape}; it needs ({axes}), or ({axes}, C) with C of 1, 2 or 4{remedy}")
        if not all(0 < size <= limit for size, limit in zip(sizes, self._limits.values(), strict=True)):
            raise self._refusal(
                f"got the shape {shape}; on this device ({axes}) is from 1 to {(*self._limits.values(),)}"
            )
        order = getattr(cl.channel_order, _ORDERS[channels])
        if order not in self._orders:
            raise self._refusal(
                f"got {self._dtype} {shape}, but this device has no images of {_ORDERS[channels]} {self._channel}"
            )
        channel = getattr(cl.channel_type, self._channel)
        return ImageFormat(self._kind, order, channel, sizes[::-1], argument.nbytes, self._breaks_copy_offsets)

    def _choose_channel(self, suffixes: set[str], *, normalized: bool | None) -> str:
        dtype, channels = self._dtype, _CHANNELS.get(self._dtype.name)
        if channels is None:
            raise self._refusal(f"got an array of {dtype}; an image holds one of {', '.join(_CHANNELS)}")
        if normalized is not None and dtype.kind != "f":
            channels = {suffix: each for suffix, each in channels.items() if (suffix == "f") == normalized}
            if not channels:
                raise self._refusal(f"got an array of {dtype}; only integers of 8 or 16 bits can be normalized")
        usable = [each for suffix, each in channels.items() if suffix in suffixes]
        if not usable and suffixes:
            used = " and ".join(f"image{suffix}" for suffix in sorted(suffixes))
            suited = [name for name, each in _CHANNELS.items() if not suffixes.isdisjoint(each) and name != "bool"]
            said = "" if normalized is None else f" with normalized={normalized}"
            raise self._refusal(
                f"got an array of {dtype}{said}, but its read_ or write_{used} needs one of {', '.join(suited)}"
            )
        if len(usable := usable or list(channels.values())) > 1:
            raise self._refusal(
                f"got an array of {dtype}, and the source does not show whether to normalize it; "
                "give its entry normalized=True for read_imagef and write_imagef, or else False"
            )
        return usable[0]
