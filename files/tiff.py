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

# tifffile logs damage without the file's name, and reads on. The checks here raise instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_SLIDE_PHOTOGRAPHS = ("label", "macro", "overview", "map", "label image", "macro image")
_UNDECLARED = ("generic", "shaped")  # kinds of series. OME and microscopes declare which images are real
_THUMBNAIL_MAX_SIDE = 512
_THUMBNAIL_LEAST_FACTOR = 4
_PADDING_BYTES = 16  # the most that a writer puts after the last pixel
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_ALPHAS = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


def read_tiff(file: BinaryIO, options: ReadOptions) -> Contents:
    """Images that are alike make one stack. Otherwise each is an array of its own."""
    # Other files of a set are inputs of their own, and must not be read as parts of this one.
    with TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        tiff.pages.cache = True  # they are gone through several times
        full_size, previews = _split_off_previews(_all_series(tiff, file))
        chosen = full_size if options.series is None else options.select_series(full_size + previews)
        colours = 1 if options.indices else 3
        options.check_and_reserve(sum(each.nbytes * (colours if _has_palette(each.keyframe) else 1) for each in chosen))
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
    described = _described_series(tiff)
    levels = [
        TiffPageSeries(_pages(level), level.shape, level.dtype, level.axes, kind="level")
        for each in described
        for level in each.levels[1:]
    ]
    if described and described[0].kind not in ("shaped", "imagej", "ome"):
        return described + levels  # a microscope's or scanner's own format, whose other pages are not images
    taken = {page.offset for series in described + levels for page in _pages(series)}
    pages = [page.aspage() for page in tiff.pages if page.offset not in taken]
    if described and any('"truncated": true' in page.description for page in pages):
        raise FormatError(f"it holds {len(tiff.pages)} separate stacks; save each in a file of its own")
    if any(page.hash == each.keyframe.hash for page in pages for each in described):  # the description is out of date
        described, levels, pages = [], [], [page.aspage() for page in tiff.pages]
    if not described and _is_cut_stack(tiff, pages[-1]):
        raise FormatError("the TIFF is cut short: it has fewer planes than its description announces")
    # A camera's raw file has a preview for its page, and the picture in a SubIFD.
    pages += [below.aspage() for page in pages if page.is_reduced for below in page.pages or ()]
    return described + [TiffPageSeries([page], kind="generic") for page in pages if page.size and page.dtype] + levels


def _described_series(tiff: TiffFile) -> list[TiffPageSeries]:
    """The series of the file's description, if it fits the pages. An editor that changes those may keep the old one."""
    with contextlib.suppress(RuntimeError, LookupError, ValueError):  # how tifffile fails on such a description
        described = [each for each in tiff.series if each.kind not in ("generic", "uniform")]
        noted = [tuple(notes["shape"]) for notes in tiff.shaped_metadata or ()]
        has_noted_shapes = noted == [each.shape for each in described if each.kind == "shaped"]
        if has_noted_shapes and all(_has_its_pages(each, tiff) for each in described):
            return described
    return []


def _ends_well(tiff: TiffFile, file: BinaryIO) -> bool:
    """In a whole file the last page points to no next one."""
    position, size = tiff.pages.next_page_offset or 0, tiff.tiff.offsetsize
    check_length(file, position + size)
    file.seek(position)
    return not any(file.read(size))


def _pages(series: TiffPageSeries) -> list[TiffPage | TiffFrame]:
    return [page for page in series if page is not None]


def _has_its_pages(series: TiffPageSeries, tiff: TiffFile) -> bool:
    """tifffile would fill missing pages with zeros, or with whatever bytes follow the first."""
    if series.is_truncated:  # ImageJ, MetaMorph and tifffile may store many planes under one page's header
        start = series.keyframe.dataoffsets[0]
        end = min((page.offset for page in tiff.pages if page.offset > start), default=tiff.filehandle.size)
        return start + series.nbytes <= end
    of_page, noted = ([size for size in shape if size > 1] for shape in (series.keyframe.shape, series.shape))
    if series.kind == "shaped" and noted[len(noted) - len(of_page) :] != of_page:
        return False
    return len(_pages(series)) * series.keyframe.size == series.size


def _is_cut_stack(tiff: TiffFile, last: TiffPage) -> bool:
    """Some of the announced planes follow the last page's pixels. Nothing follows a page taken out of a stack."""
    is_stack = (
        last.is_stk or (tiff.imagej_metadata or {}).get("images", 1) > 1 or '"truncated": true' in last.description
    )
    if not (is_stack and last.is_final and last.offset < last.dataoffsets[0]):
        return False
    return tiff.filehandle.size > last.dataoffsets[0] + last.nbytes + _PADDING_BYTES


def _split_off_previews(found: Sequence[TiffPageSeries]) -> tuple[list[TiffPageSeries], list[TiffPageSeries]]:
    """The images, and the rest: masks, thumbnails, a pyramid's lower levels, and photographs of a slide."""
    if not found:
        raise FormatError("the TIFF has no image in a known sample format")
    largest = max(found, key=lambda each: (not each.keyframe.is_mask, not each.keyframe.is_reduced, _area(each)))

    def is_marked(series: TiffPageSeries) -> bool:
        page, name = series.keyframe, series.name.lower()
        is_named = name == "thumbnail" or (name in _SLIDE_PHOTOGRAPHS and page.samplesperpixel > 1)
        # Some writers flag every page as reduced.
        is_like_largest = series is largest or (series.kind in _UNDECLARED and page.shape == largest.keyframe.shape)
        return page.is_mask > largest.keyframe.is_mask or (
            (page.is_reduced or is_named or series.kind == "level") and not is_like_largest
        )

    previews = set(filter(is_marked, found))
    smaller = [each for each in found if each not in previews and _area(each) < _area(largest)]
    if len(smaller) == 1 and _looks_like_thumbnail(smaller[0], largest.keyframe):
        previews.add(smaller[0])
    return [each for each in found if each not in previews], [each for each in found if each in previews]


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _looks_like_thumbnail(series: TiffPageSeries, image: TiffPage) -> bool:
    """One small page with the image's proportions."""
    rows, columns = series.keyframe.imagelength, series.keyframe.imagewidth
    side = max(image.imagelength, image.imagewidth)
    return (
        series.kind in _UNDECLARED
        and series.size == series.keyframe.size
        and max(rows, columns) <= min(side / _THUMBNAIL_LEAST_FACTOR + 1, _THUMBNAIL_MAX_SIDE)
        and abs(rows * image.imagewidth - columns * image.imagelength) <= side  # but for rounding
    )


def _read_series(series: TiffPageSeries, file: BinaryIO, options: ReadOptions) -> LabelledArray:
    page = series.keyframe
    _check_whole(series, file)
    array, axes = _decode(series, file)
    is_bare = series.kind == "shaped" and '"axes"' not in (page.shaped_description or "")  # only a shape is noted
    # tifffile marks as RGB any array with 3 or 4 channels or planes. Those are colours only if the user says so.
    is_planar_stack = is_bare and axes.endswith("SYX") and page.samplesperpixel <= 4
    if page.photometric == PHOTOMETRIC.RGB and options.is_grey_explicit:
        axes = axes.replace("YXC", "YXS") if "S" not in axes else axes
    elif page.photometric == PHOTOMETRIC.RGB and is_planar_stack and "SYX" not in (options.axes or ""):
        axes = axes.replace("S", "I")
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE):
        if "S" in axes and page.samplesperpixel == 2 and (_has_alpha(page) or _has_palette(page)):
            array, axes = array.take(0, axes.index("S")), axes.replace("S", "")  # without the alpha
        axes = axes.replace("S", "B")
    elif "S" in axes:
        array, axes = _colours(array, axes, page, options)
    if options.indices and page.photometric == PHOTOMETRIC.PALETTE:
        array = array.astype(np.uint8) if array.dtype == bool else array
    elif _has_palette(page):
        array = apply_palette(array.astype(np.uint16, copy=False), _palette(page))
        axes = axes.ljust(array.ndim, "S")
    else:
        array = _levels(array, page)
    rows = row_axis(axes)
    if rows is not None:
        array = upright(array, orientation_of(page), rows)
    # From a shape alone, tifffile makes pages of the last two axes, even if those are columns and bands.
    if rows is None or (is_bare and axes.endswith("QYX")):
        axes = axes if {"Y", "X"} <= set(axes) and not is_bare else "Q" * array.ndim
    return LabelledArray(array, axes)


def _check_whole(series: TiffPageSeries, file: BinaryIO) -> None:
    """tifffile fills absent strips and tiles. Only one with no offset and no length is meant to be absent."""
    first = series.keyframe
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
        flips = (page.tags.valueof("Orientation", 1) - 1) % 4 + 1  # to undo: libtiff flips, but does not transpose
        shape = [size for size, axis in zip(series.shape, axes, strict=True) if axis != "S"]
        return upright(np.stack(planes), flips, 1).reshape(*shape, 3), axes.replace("S", "") + "S"
    with contextlib.suppress(ValueError, OverflowError):  # tifffile takes GDAL's usual value for floats as zero
        page.nodata = series.dtype.type(page.tags.valueof("GDAL_NODATA", page.nodata))
    if not any(any(each.databytecounts) for each in _pages(series)):  # all absent: tifffile would read from offset 0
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
    is_cmyk = photometric == PHOTOMETRIC.SEPARATED and count == 4 and page.tags.valueof("InkSet", 1) == 1
    if is_cmyk and not is_measured(page):
        samples = np.concatenate([rgb_from_cmyk(samples), samples[..., 4:]], -1)
    elif photometric == PHOTOMETRIC.CIELAB and samples.shape[-1] == 3 and samples.dtype == np.uint8:
        from PIL import Image

        lab = Image.frombytes("LAB", (samples.shape[-2], samples.size // 3 // samples.shape[-2]), samples.tobytes())
        samples = np.asarray(lab.convert("RGB")).reshape(samples.shape)
    elif count < 3 or not (photometric == PHOTOMETRIC.RGB or (photometric == PHOTOMETRIC.YCBCR and is_converted)):
        return array, axes.replace("S", "B")
    has_bands = bool(page.extrasamples) and not _has_alpha(page)  # such as near infrared
    return samples, others + ("B" if has_bands and not options.is_grey_explicit else "S")


def _has_alpha(page: TiffPage) -> bool:
    """Among measurements it counts as a band: GDAL marks the last of four as alpha, whatever it holds."""
    return page.extrasamples in _ALPHAS and not is_measured(page)


def _has_palette(page: TiffPage) -> bool:
    """Whether it has one that is to be applied. With measurements, a palette only says how to display them."""
    return page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and not is_measured(page)


def _palette(page: TiffPage) -> Array:
    palette = np.asarray(page.colormap).T
    if page.bitspersample > 8:
        return palette
    # The standard asks for 16-bit entries, but some programs store 8-bit ones.
    return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)


def _levels(array: Array, page: TiffPage) -> Array:
    """Makes zero black, and spreads 1, 2 or 4 bits over 0 to 255. Measurements of over 1 bit stay as they are."""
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
