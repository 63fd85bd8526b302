"""TIFF, through tifffile, which keeps every depth. Pillow helps with the compressions that it lacks."""

import logging
import math
import operator
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from clspool.engine.batch.reading import tiff_codecs
from clspool.engine.batch.reading.colour import apply_palette, luma, rgb_from_cmyk, upright
from clspool.engine.batch.reading.pictures import open_picture, pixels_of
from clspool.engine.batch.reading.request import Request, check_length
from clspool.engine.results import Result
from clspool.kernels.errors import FormatError
from clspool.kernels.model.dtypes import Array

# It logs damage without the file's name, and reads on. The checks here raise instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.CFA)
_PLAIN = (*_GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_ALPHAS = ((tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,))


def read_tiff(file: BinaryIO, request: Request) -> Result:
    """One array. Several pages make a stack, in the shape that tifffile or ImageJ noted, if they did."""
    with TiffFile(file) as tiff:
        pages = _full_size_pages(tiff, file)
        first, shape = pages[0], _noted_shape(tiff)
        count = max(len(pages), math.prod(shape) // first.size)
        request.claim(count * first.nbytes * (3 if first.photometric == PHOTOMETRIC.PALETTE else 1))
        for page in pages:
            _check_segments(page, file)

        if count == len(pages):
            images = (_pixels(page, file, request.grey) for page in pages)
        elif len(pages) == 1 and first.is_contiguous:  # ImageJ and MetaMorph may describe only the first page
            check_length(file, first.dataoffsets[0] + count * first.nbytes)
            tiff.filehandle.seek(first.dataoffsets[0])
            stored = np.dtype(first.dtype).newbyteorder(tiff.byteorder)
            planes = (tiff.filehandle.read_array(stored, first.size) for _ in range(count))
            images = (_interpret(plane.reshape(first.shape), first, request.grey) for plane in planes)
        else:
            raise FormatError(f"the TIFF is cut short: it has {len(pages)} of its {count} pages")

        stack = image = next(images)
        if count > 1:
            stack = np.empty((count, *image.shape), image.dtype)
            stack[0] = image
            for index, image in enumerate(images, 1):
                if (image.shape, image.dtype) != (stack.shape[1:], stack.dtype):
                    raise FormatError("some of its pages are grey and some in colour; a stack's must be alike")
                stack[index] = image
    return Result(None, (_reshape(stack, image.shape, first, shape),))


def _full_size_pages(tiff: TiffFile, file: BinaryIO) -> list[TiffPage]:
    pages = [page.aspage() for page in tiff.pages]
    if not pages or _next_page_offset(tiff, file):
        raise FormatError(f"the TIFF is cut short or damaged after {len(pages)} pages")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not pages or not pages[0].size or pages[0].dtype is None:
        raise FormatError("the TIFF has no full-size image in a known sample format")
    if len(pages) > 1 and any('"truncated": true' in page.description for page in pages):
        raise FormatError(f"it holds {len(pages)} separate stacks; save each in a file of its own")
    kinds = [f"{page.dtype} {page.shape}" for page in pages]
    if other := next((kind for kind in kinds if kind != kinds[0]), None):
        raise FormatError(f"its pages are {kinds[0]} and {other}; to make a stack they must be alike")
    return pages


def _check_segments(page: TiffPage, file: BinaryIO) -> None:
    """tifffile fills absent strips and tiles with zeros. Only a tile with no offset and no length means that."""
    offsets, lengths = page.dataoffsets, page.databytecounts
    check_length(file, max(map(operator.add, offsets, lengths), default=0))
    is_whole = len(offsets) == len(lengths) >= math.prod(page.chunked) and all(
        all(segment) or (page.is_tiled and not any(segment)) for segment in zip(offsets, lengths, strict=True)
    )
    is_raw = page.compression == COMPRESSION.NONE and page.photometric in _PLAIN and not page.is_tiled
    if not is_whole or (is_raw and 8 * sum(lengths) < page.size * np.min(page.bitspersample)):
        raise FormatError(f"the TIFF is damaged: page {page.index} lacks data for some of its {page.shape} samples")


def _next_page_offset(tiff: TiffFile, file: BinaryIO) -> int:
    """Zero after the last page of a whole file."""
    position, size = tiff.pages.next_page_offset or 0, tiff.tiff.offsetsize
    check_length(file, position + size)
    file.seek(position)
    return int.from_bytes(file.read(size))


def _noted_shape(tiff: TiffFile) -> tuple[int, ...]:
    first = tiff.pages.first
    if first.is_stk:
        return (first.tags["UIC2tag"].count, *first.shape)
    if first.is_shaped and len(notes := tiff.shaped_metadata or ()) == 1:
        # An editor that turns or crops the image keeps the note, which is then wrong.
        noted, actual = ([size for size in shape if size != 1] for shape in (notes[0]["shape"], first.shape))
        return tuple(notes[0]["shape"]) if noted[len(noted) - len(actual) :] == actual else first.shape
    imagej: dict[str, Any] = tiff.imagej_metadata or {}
    sizes = [size for axis in ("frames", "slices", "channels") if (size := imagej.get(axis, 1)) > 1]
    count = imagej.get("images", 1) // (first.shaped[0] or 1)
    return (*(sizes if math.prod(sizes) == count else [count]), *first.shape)


def _reshape(stack: Array, image_shape: tuple[int, ...], page: TiffPage, noted: tuple[int, ...]) -> Array:
    leading = noted[: max(len(noted) - page.ndim, 0)]
    if noted[len(leading) :] == page.shape and math.prod(leading) * math.prod(image_shape) == stack.size:
        return stack.reshape(*leading, *image_shape)
    return stack.reshape(noted) if image_shape == page.shape and math.prod(noted) == stack.size else stack


def _pixels(page: TiffPage, file: BinaryIO, grey: bool) -> Array:
    if page.photometric in _PLAIN and (samples := tiff_codecs.decode(page, file)) is not None:
        if page.imagedepth == 1:
            return _interpret(samples, page, grey)
        planes = np.moveaxis(samples, page.axes.index("Z"), 0)
        return np.stack([_interpret(plane, page, grey) for plane in planes])
    # That leaves JPEG, fax, YCbCr and packed bits, none of which has colour deeper than Pillow keeps.
    if page.samplesperpixel > 1 and page.bitspersample != 8:
        raise FormatError(f"its {page.bitspersample}-bit colour needs a codec: pip install imagecodecs")
    image = open_picture(file, ("TIFF",))
    image.seek(page.index)
    return pixels_of(image, grey)  # Pillow turns a TIFF upright itself


def _interpret(samples: Array, page: TiffPage, grey: bool) -> Array:
    """The page as grey, RGB or RGBA. Bands that are not colours stay as they are stored."""
    orientation, photometric = page.tags.valueof("Orientation"), page.photometric
    has_planes = page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE
    image = upright(np.moveaxis(samples, 0, -1) if has_planes else samples, orientation)
    if photometric in _GREYS:
        if page.samplesperpixel == 2 and page.extrasamples in _ALPHAS:
            return _grey_levels(image[..., 0], page)
        if page.samplesperpixel > 1 and grey and not has_planes:
            raise FormatError(f"its {page.samplesperpixel} bands are not colours, so it cannot be made grey")
        return _grey_levels(np.moveaxis(image, -1, 0) if has_planes else image, page)
    if photometric == PHOTOMETRIC.PALETTE:
        palette = np.asarray(page.colormap).T
        if page.bitspersample <= 8:
            # The standard asks for 16-bit entries, but some programs store 8-bit ones.
            palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        indices = image[..., 0] if page.samplesperpixel > 1 else image  # without any alpha
        image = apply_palette(indices.astype(np.uint16), palette)
    elif photometric == PHOTOMETRIC.SEPARATED:
        image = rgb_from_cmyk(image)
    return luma(image) if grey and image.ndim == 3 else image


def _grey_levels(image: Array, page: TiffPage) -> Array:
    white = 2**page.bitspersample - 1
    if page.bitspersample < 8:
        image, white = image.astype(np.uint8) * np.uint8(255 // white), 255
    # tifffile marks an array of booleans as zero-is-white, and reads it back as it was.
    is_mask = page.bitspersample == 1 and page.parent.is_shaped
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE and image.dtype.kind == "u" and not is_mask
    return white - image if is_inverted else image
