"""BMP, GIF, WebP and AVIF, and what all pictures share: Pillow's frames, the orientation and the resolution.

`Image.open` refuses sizes that real microscopy reaches, by a limit that the whole process shares. So each
format's class is called directly, and `ReadOptions.limit` does that job.
"""

import io
import numbers
import struct
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageMode, ImagePalette

from clspool.errors import FormatError
from clspool.files.colour import apply_palette, upright
from clspool.files.contents import Contents, LabelledArray, Metadata
from clspool.files.options import SMALL_BYTES, ReadOptions
from clspool.kernels.authoring.dtypes import Array

_BMP_OLDEST_HEADER = 12  # bytes
_GIF_END = b"\0;"
_GIF_TAIL_BYTES = 256  # some programs pad the file
_WEBP_MAX_BYTES = 4 * 16383**2
_WEBP_HAS_FRAMES, _WEBP_HAS_EXIF = 2, 8
_EXIF_UNITS = {1: "none", 2: "inch", 3: "centimeter"}


def read_bmp(file: BinaryIO, options: ReadOptions) -> Contents:
    from PIL.BmpImagePlugin import BIT2MODE, BmpImageFile

    head = file.read(30)
    image = open_picture(BmpImageFile, file)
    bits = head[24 if head[14] == _BMP_OLDEST_HEADER else 28]
    # Pillow drops a palette of plain greys, and then takes the depth from the number of entries.
    if image.mode == "1" or (image.mode == "L" and bits < 8):
        greys = bytes(grey for grey in ((0, 255) if image.mode == "1" else range(16)) for _ in "RGB")
        image._mode, image.palette = "P", ImagePalette.raw("RGB", greys)
        tile: Any = image.tile[0]
        image.tile = [tile._replace(args=(BIT2MODE[bits][1], *tile.args[1:]))]
    return read_frames(image, options)


def read_gif(file: BinaryIO, options: ReadOptions) -> Contents:
    from PIL.GifImagePlugin import GifImageFile

    file.seek(max(file.seek(0, io.SEEK_END) - _GIF_TAIL_BYTES, 0))
    if _GIF_END not in file.read():  # Pillow would give the frames before the cut
        raise FormatError("the GIF is cut short: it has no end marker")
    if options.indices:
        return _read_gif_indices(file, options)
    (labelled,) = read_frames(open_picture(GifImageFile, file), options).arrays
    # Pillow gives colour for any later frame, and for a palette with a transparent or unused entry.
    pixels, axes = labelled.array, labelled.axes or ""
    if axes.endswith("S") and (pixels[..., 1:3] == pixels[..., :1]).all():
        labelled = labelled._replace(array=pixels[..., 0], axes=axes[:-1])
    return Contents([labelled])


def _read_gif_indices(file: BinaryIO, options: ReadOptions) -> Contents:
    from PIL.GifImagePlugin import GifImageFile

    palettes: set[bytes] = set()

    class GifOfIndices(GifImageFile):
        """Pillow gives the numbers of every frame only where it finds the palette needless."""

        def _is_palette_needed(self, p: bytes) -> bool:
            palettes.add(p)
            return False

    contents = read_frames(open_picture(GifOfIndices, file), options)
    if contents.arrays[0].array.ndim > 2 and not all(max(palettes, key=len).startswith(each) for each in palettes):
        raise FormatError("its frames have different palettes, so their numbers do not match; leave out --indices")
    return contents


def read_avif(file: BinaryIO, options: ReadOptions) -> Contents:
    """Pillow reads the header, but would narrow the samples to 8 bits."""
    import imagecodecs
    from PIL.AvifImagePlugin import AvifImageFile

    image = open_picture(AvifImageFile, file)
    frames = getattr(image, "n_frames", 1)
    options.check_and_reserve(frames * image.width * image.height * len(image.getbands()) * 2)
    file.seek(0)
    pixels = imagecodecs.avif_decode(file.read()).reshape(frames, image.height, image.width, -1)
    if pixels.shape[-1] <= 2:
        pixels = pixels[..., 0]
    return picture_contents(pixels if frames > 1 else pixels[0], "TYX" if frames > 1 else "YX", image.info, options)


def read_webp(file: BinaryIO, options: ReadOptions) -> Contents:
    from PIL.WebPImagePlugin import WebPImageFile

    try:
        return read_frames(open_picture(WebPImageFile, file), options)
    except Image.DecompressionBombError:  # this class alone applies Pillow's limit itself
        import imagecodecs

        file.seek(0)
        data = file.read()
        flags = data[20] if data[12:16] == b"VP8X" else 0
        if flags & _WEBP_HAS_FRAMES:
            raise
        options.check_and_reserve(_WEBP_MAX_BYTES)
        info = {"exif": data.rpartition(b"EXIF")[2][4:]} if flags & _WEBP_HAS_EXIF else {}
        return picture_contents(imagecodecs.webp_decode(data), "YX", info, options)


def open_picture(kind: Callable[[BinaryIO], ImageFile.ImageFile], file: BinaryIO) -> ImageFile.ImageFile:
    file.seek(0)
    try:
        image = kind(file)
    except SyntaxError as error:
        raise FormatError(f"its header is damaged, cut short or of a kind that is not supported ({error})") from None
    image.decodermaxblock = SMALL_BYTES  # fewer calls of the decoder, each of which waits for the GIL
    return image


def read_frames(image: ImageFile.ImageFile, options: ReadOptions) -> Contents:
    """One array: (H, W) or (H, W, C), with an axis in front for the frames of an animation."""
    # An animated PNG's default image is no part of it.
    indices = range(1 if image.info.get("default_image") else 0, getattr(image, "n_frames", 1))
    mode = ImageMode.getmode("RGB" if image.mode == "P" and not options.indices else image.mode)
    options.check_and_reserve(
        len(indices) * image.width * image.height * len(mode.bands) * np.dtype(mode.typestr).itemsize
    )
    frames = []
    for index in indices:
        image.seek(index)
        frames.append(np.asarray(image) if options.indices and image.mode == "P" else _pixels(image, options.grey))
    if len(frames) == 1:
        return picture_contents(frames[0], "YX", image.info, options)
    return picture_contents(_stack(frames), "TYX", image.info, options)


def picture_contents(pixels: Array, axes: str, info: Mapping[Any, Any], options: ReadOptions) -> Contents:
    """`axes` leaves out the colour, if there is any. `info` is as Pillow collects it."""
    exif = _exif(info)
    orientation = exif.get(ExifTags.Base.Orientation)
    resolution, unit = info.get("dpi", (0, 0)), "inch"
    if not min(resolution) > 0:
        resolution = exif.get(ExifTags.Base.XResolution), exif.get(ExifTags.Base.YResolution)
        unit = _EXIF_UNITS.get(exif.get(ExifTags.Base.ResolutionUnit, 2), "none")
    metadata = Metadata()
    if all(isinstance(each, numbers.Real) and 0 < float(each) < 2**32 for each in resolution):
        resolution = resolution[::-1] if orientation in (5, 6, 7, 8) else resolution
        metadata = Metadata({"resolution": tuple(map(float, resolution)), "resolutionunit": unit})
    pixels = upright(pixels, orientation, axes.index("Y"))
    return Contents(options.select_series([LabelledArray(pixels, axes.ljust(pixels.ndim, "S"), metadata)]))


def _pixels(image: Image.Image, grey: bool) -> Array:
    """Grey as (H, W), and colour as RGB or RGBA. With `grey`, Pillow converts it here, which saves a copy."""
    if image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.mode == "P":
        image = image.copy()  # later frames need the palette as it is
        image.apply_transparency()
        channels = "RGBA" if image.has_transparency_data else "RGB"
        palette = np.zeros((256, len(channels)), np.uint8)
        entries = image.getpalette(channels) or []
        palette.flat[: len(entries)] = entries
        if grey:
            palette = np.asarray(Image.fromarray(palette[None]).convert("L").convert("RGB"))[0]
        return apply_palette(np.asarray(image), palette)
    if image.mode not in ("1", "LA", "RGB", "RGBA"):
        image = image.convert("RGB")
    return np.asarray(image.convert("L") if grey or image.mode in ("1", "LA") else image)


def _stack(frames: list[Array]) -> Array:
    """Pillow gives a GIF's later frames in colour, even if the first is grey."""
    if len({frame.shape[2:] for frame in frames}) > 1:
        mode = "RGBA" if any(frame.shape[2:] == (4,) for frame in frames) else "RGB"
        frames = [np.asarray(Image.fromarray(frame).convert(mode)) for frame in frames]
    return np.stack(frames)


def _exif(info: Mapping[Any, Any]) -> Mapping[int, Any]:
    """The EXIF tags. An unreadable block counts as empty, as in any viewer."""
    if not info.keys() & {"exif", "Raw profile type exif", "xmp"}:
        return {}
    holder = Image.Image()
    holder.info = dict(info)
    try:
        return holder.getexif()
    except (SyntaxError, ValueError, struct.error):
        return {}
