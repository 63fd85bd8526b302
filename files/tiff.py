"""Reads TIFF through tifffile: which of a file's images count, whether they are whole, and what their samples mean."""

import contextlib
import logging
import math
import operator
from collections.abc import Sequence
from typing import BinaryIO

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from clspool.errors import FormatError
from clspool.files.colour import apply_palette, rgb_from_cmyk, upright
from clspool.files.contents import Contents, LabelledArray, row_axis
from clspool.files.options import ReadOptions, check_length
from clspool.files.tiff_metadata import is_measured, orientation_of, read_metadata
from clspool.kernels.authoring.dtypes import Array

# It logs damage without the file's name, and reads on. The checks here raise instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_PREVIEW_NAMES = ("thumbnail", "label", "macro", "overview", "map", "label image", "macro image")
# How many times smaller an image must be to pass for a thumbnail. OME declares each image as one of its own.
_THUMBNAIL_FACTORS = {"generic": 2, "shaped": 4}
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_ALPHAS = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


def read_tiff(file: BinaryIO, options: ReadOptions) -> Contents:
    """Images that are alike make one stack. Otherwise each is an array of its own."""
    # Other files of a set are inputs of their own, and must not be read as parts of this one.
    with TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        tiff.pages.cache = True  # they are gone through several times
        chosen = options.select_series(_without_previews(_all_series(tiff, file)))
        options.check_and_reserve(sum(each.nbytes * (3 if _has_palette(each.keyframe) else 1) for each in chosen))
        images = [_read_series(each, file, options) for each in chosen]
        if len(images) > 1 and len({(each.array.shape, each.array.dtype, each.axes) for each in images}) == 1:
            axes = images[0].axes or ""
            stack = np.empty((len(images), *images[0].array.shape), images[0].array.dtype)
            for index in reversed(range(len(stack))):
                stack[index] = images.pop().array  # frees each as it goes
            return Contents([LabelledArray(stack, "I" + axes, read_metadata(tiff, chosen))])
        pairs = zip(images, chosen, strict=True)
        return Contents([image._replace(metadata=read_metadata(tiff, [series])) for image, series in pairs])


def _all_series(tiff: TiffFile, file: BinaryIO) -> list[TiffPageSeries]:
    """Those that the file's metadata describes, and one for each page that it does not."""
    if not (tiff.pages and (tiff.is_scanimage or tiff.is_lsm or tiff.is_ndpi or _ends_well(tiff, file))):
        raise FormatError(f"the TIFF is cut short or damaged after {len(tiff.pages)} pages")
    described: list[TiffPageSeries] = []
    with contextlib.suppress(RuntimeError):  # pages that it took to be alike are not
        described = [each for each in tiff.series if each.kind not in ("generic", "uniform")]
    if not all(map(_has_its_pages, described)):
        described = []
    if described and described[0].kind not in ("shaped", "imagej", "ome"):
        return described  # a maker's own format, whose other pages are no images
    taken = {page.offset for series in described for level in series.levels for page in _pages(level)}
    pages = [page.aspage() for page in tiff.pages if page.offset not in taken]
    if any('"truncated": true' in page.description for page in pages):
        raise FormatError(f"it holds {len(tiff.pages)} separate stacks; save each in a file of its own")
    announced = (tiff.imagej_metadata or {}).get("images", 0)
    if not described and announced > len(pages) * pages[0].shaped[0]:
        raise FormatError(f"the TIFF is cut short: it has {len(pages)} of its {announced} pages")
    # A camera's raw file has a preview for its page, and the picture below that.
    pages += [below.aspage() for page in pages if page.is_reduced for below in page.pages or ()]
    return described + [TiffPageSeries([page], kind="generic") for page in pages if page.size and page.dtype]


def _ends_well(tiff: TiffFile, file: BinaryIO) -> bool:
    """In a whole file the last page points to no next one."""
    position, size = tiff.pages.next_page_offset or 0, tiff.tiff.offsetsize
    check_length(file, position + size)
    file.seek(position)
    return not any(file.read(size))


def _pages(series: TiffPageSeries) -> list[TiffPage | TiffFrame]:
    return [page for page in series if page is not None]


def _has_its_pages(series: TiffPageSeries) -> bool:
    """Editors keep notes that they make untrue, and tifffile fills the pages that are missing with zeros."""
    if series.is_truncated:  # ImageJ and MetaMorph may describe only the first page
        return True
    of_page, noted = ([size for size in shape if size > 1] for shape in (series.keyframe.shape, series.shape))
    if series.kind == "shaped" and noted[len(noted) - len(of_page) :] != of_page:
        return False
    return len(_pages(series)) * series.keyframe.size == series.size


def _without_previews(found: Sequence[TiffPageSeries]) -> list[TiffPageSeries]:
    """Leaves out masks, thumbnails, the lower levels of a pyramid, and the photographs of a slide's label."""
    found = [each for each in found if not (each.keyframe.is_reduced or each.keyframe.is_mask)]
    if not found:
        raise FormatError("the TIFF has no full-size image in a known sample format")
    height, width = max(((each.keyframe.imagelength, each.keyframe.imagewidth) for each in found), key=math.prod)

    def is_preview(series: TiffPageSeries) -> bool:
        rows, columns = series.keyframe.imagelength, series.keyframe.imagewidth
        factor = _THUMBNAIL_FACTORS.get(series.kind)
        if rows * columns == height * width:
            return False
        if series.name.lower() in _PREVIEW_NAMES:
            return True
        if factor is None or series.size > series.keyframe.size or max(rows, columns) > max(height, width) / factor + 1:
            return False
        return abs(rows * width - columns * height) <= max(height, width)  # the same proportions, but for rounding

    return [each for each in found if not is_preview(each)]


def _read_series(series: TiffPageSeries, file: BinaryIO, options: ReadOptions) -> LabelledArray:
    page = series.keyframe
    _check_whole(series, file)
    array, axes = _decode(series, file)
    if page.samplesperpixel > 1 and axes.endswith("YXC") and page.photometric == PHOTOMETRIC.RGB:
        axes = axes[:-1] + "S"
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE):
        if "S" in axes and page.samplesperpixel == 2 and (page.extrasamples in _ALPHAS or _has_palette(page)):
            array, axes = array.take(0, axes.index("S")), axes.replace("S", "")  # without the alpha
        axes = axes.replace("S", "B")
    elif "S" in axes:
        array, axes = _colours(array, axes, page, options)
    if _has_palette(page):
        array = apply_palette(array.astype(np.uint16, copy=False), _palette(page))
        axes = axes.ljust(array.ndim, "S")
    else:
        array = _levels(array, page)
    rows = row_axis(axes)
    if rows is not None:
        array = upright(array, orientation_of(page), rows)
    # From a shape alone, tifffile makes pages of the last two axes, even if those are columns and bands.
    is_bare = series.kind == "shaped" and '"axes"' not in (page.shaped_description or "")
    if rows is None or (is_bare and axes.endswith("QYX")):
        axes = axes if {"Y", "X"} <= set(axes) and not is_bare else "Q" * array.ndim
    return LabelledArray(array, axes)


def _check_whole(series: TiffPageSeries, file: BinaryIO) -> None:
    """tifffile fills absent strips and tiles. Only one with no offset and no length is meant to be absent."""
    first = series.keyframe
    if series.is_truncated:
        check_length(file, first.dataoffsets[0] + series.nbytes)
    is_raw = first.compression == COMPRESSION.NONE and not first.is_subsampled and not first.is_tiled
    for page in _pages(series):
        offsets, lengths = page.dataoffsets, page.databytecounts
        check_length(file, max(map(operator.add, offsets, lengths), default=0))
        is_listed = len(offsets) == len(lengths) >= math.prod(first.chunked)
        is_short = is_raw and all(lengths) and 8 * sum(lengths) < first.size * np.min(first.bitspersample)
        if is_short or not is_listed or list(map(bool, offsets)) != list(map(bool, lengths)):
            raise FormatError(
                f"the TIFF is damaged: page {page.index} lacks data for some of its {first.shape} samples"
            )


def _decode(series: TiffPageSeries, file: BinaryIO) -> tuple[Array, str]:
    page, axes = series.keyframe, series.axes.upper()
    if _needs_libtiff(page):
        file.seek(0)
        data = file.read()
        planes = [imagecodecs.tiff_decode(data, each.index, asrgb=True)[..., :3] for each in _pages(series)]
        flips = (page.tags.valueof("Orientation", 1) - 1) % 4 + 1  # libtiff makes these, but never turns a picture
        shape = [size for size, axis in zip(series.shape, axes, strict=True) if axis != "S"]
        return upright(np.stack(planes), flips, 1).reshape(*shape, 3), axes.replace("S", "") + "S"
    with contextlib.suppress(ValueError, OverflowError):  # tifffile takes GDAL's usual value for floats as zero
        page.nodata = series.dtype.type(page.tags.valueof("GDAL_NODATA", page.nodata))
    if not any(any(each.databytecounts) for each in _pages(series)):  # tifffile would read the file's header
        return np.full(series.shape, page.nodata, series.dtype), axes
    return series.asarray(maxworkers=1).reshape(series.shape), axes


def _needs_libtiff(page: TiffPage) -> bool:
    """tifffile turns YCbCr into RGB, and undoes its subsampling, only within JPEG."""
    is_plain = page.compression not in TIFF.IMAGE_COMPRESSIONS and page.bitspersample == 8
    return page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3 and is_plain


def _colours(array: Array, axes: str, page: TiffPage, options: ReadOptions) -> tuple[Array, str]:
    """RGB and any further samples, as the last axis. Samples that cannot be made RGB stay as they are stored."""
    samples, others = np.moveaxis(array, axes.index("S"), -1), axes.replace("S", "")
    count, photometric = samples.shape[-1] - len(page.extrasamples), page.photometric
    is_converted = _needs_libtiff(page) or (page.compression in _JPEGS and axes.endswith("S") and not page.extrasamples)
    if photometric == PHOTOMETRIC.SEPARATED and count == 4 and page.tags.valueof("InkSet", 1) == 1:
        samples = np.concatenate([rgb_from_cmyk(samples), samples[..., 4:]], -1)
    elif photometric == PHOTOMETRIC.CIELAB and samples.shape[-1] == 3 and samples.dtype == np.uint8:
        from PIL import Image

        lab = Image.frombytes("LAB", (samples.shape[-2], samples.size // 3 // samples.shape[-2]), samples.tobytes())
        samples = np.asarray(lab.convert("RGB")).reshape(samples.shape)
    elif count < 3 or not (photometric == PHOTOMETRIC.RGB or (photometric == PHOTOMETRIC.YCBCR and is_converted)):
        return array, axes.replace("S", "B")
    has_bands = bool(page.extrasamples) and page.extrasamples not in _ALPHAS  # such as near infrared
    return samples, others + ("B" if has_bands and (options.keep_bands or not options.grey) else "S")


def _has_palette(page: TiffPage) -> bool:
    """With measurements, a palette only says how to display them."""
    return page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and not is_measured(page)


def _palette(page: TiffPage) -> Array:
    palette = np.asarray(page.colormap).T
    if page.bitspersample > 8:
        return palette
    # The standard asks for 16-bit entries, but some programs store 8-bit ones.
    return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)


def _levels(array: Array, page: TiffPage) -> Array:
    """A picture's levels from black at zero, and over all of 0 to 255 if it has few. Measurements stay as they are."""
    is_picture = not is_measured(page)
    if array.dtype == bool:
        # tifffile marks an array of booleans as zero-is-white, and reads it back as it was.
        array, white, is_picture = array * np.uint8(255), 255, is_picture and not page.is_shaped
    elif page.bitspersample in (2, 4) and is_picture and not page.is_shaped:
        array, white = array * np.uint8(255 // (2**page.bitspersample - 1)), 255
    else:
        white = 2 ** int(np.max(page.bitspersample)) - 1
    is_inverted = is_picture and page.photometric == PHOTOMETRIC.MINISWHITE and array.dtype.kind == "u"
    return np.asarray(white - array if is_inverted else array)
