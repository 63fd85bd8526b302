"""Reads the metadata of a TIFF that an output can keep, and writes a TIFF with it."""

import re
from collections.abc import Sequence
from typing import Any, BinaryIO
from xml.etree import ElementTree

import tifffile
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from clspool.files.contents import LabelledArray, Metadata, row_axis

# Pixel scale, tie points, transformation, the projection's keys, numbers and text, and rational polynomials.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_ORIENTATION, _GDAL_METADATA, _GDAL_NODATA = 274, 42112, 42113
_RESOLUTION_TAGS = (282, 283)
_INSTRUMENTS = ("imagej", "ome", "lsm", "stk", "nih", "fluoview", "metaseries", "micromanager", "scanimage", "sis")
_ELECTRON_MICROSCOPE_TAGS = (34118, 34680, 34682, 37706)  # Zeiss's, FEI's two, and TVIPS's
_MEASUREMENT_TAGS = (*_GEO_TAGS, _GDAL_METADATA, _GDAL_NODATA, *_ELECTRON_MICROSCOPE_TAGS)
# An operator changes the values, so their display range and their calibration would no longer hold.
_IMAGEJ_VALUE_KEYS = r"min|max|cf|c\d+|vunit|zeroclip"
_IMAGEJ_NOTES = ("Info", "Labels", "LUTs", "Properties")
_IMAGEJ_REGIONS = ("ROI", "Overlays")
_OME_TYPES = {
    **{name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")},
    "bool": "bit",
    "float32": "float",
    "float64": "double",
    "complex64": "complex",
    "complex128": "double-complex",
}


def is_measured(page: TiffPage) -> bool:
    """Whether it comes from an instrument or a GIS, so that its values must not be changed for display."""
    first = page.parent.pages.first
    is_tagged = any(code in first.tags or code in page.tags for code in _MEASUREMENT_TAGS)
    return is_tagged or any(getattr(first, f"is_{kind}") for kind in _INSTRUMENTS)


def orientation_of(page: TiffPage) -> object:
    """The orientation to apply. Measurements are not turned, since their coordinates would no longer fit."""
    orientation = page.tags.valueof(_ORIENTATION, 1)
    return 1 if orientation == 1 or is_measured(page) else orientation


def read_metadata(tiff: TiffFile, series: Sequence[TiffPageSeries]) -> Metadata:
    """For the array that these series make together. What they disagree on is left out."""
    page, kind = series[0].keyframe, series[0].kind

    def agree(*codes: int) -> bool:
        tags = (each.keyframe.tags for each in series[1:])
        return all(each[code].value == page.tags.valueof(code) for each in tags for code in codes if code in each)

    plane: dict[str, Any] = {"extratags": _copy_tags(page, _ORIENTATION) if is_measured(page) else []}
    resolution = [page.tags.valueof(code) for code in _RESOLUTION_TAGS]
    if all(isinstance(each, tuple) and len(each) == 2 and all(each) for each in resolution) and agree(
        *_RESOLUTION_TAGS
    ):
        plane["resolution"] = resolution[::-1] if orientation_of(page) in (5, 6, 7, 8) else resolution
        plane["resolutionunit"] = page.resolutionunit if page.resolutionunit in (1, 2, 3, 4, 5) else None

    stack: dict[str, Any] = {}
    imagej_notes = {}
    if kind == "imagej" and len(series) == 1:
        dropped = _IMAGEJ_VALUE_KEYS + ("" if "C" in series[0].axes else "|channels")
        description = re.sub(rf"(?m)^({dropped})=.*\n?", "", page.imagej_description or "")
        stack = {"description": description.encode("latin-1", "backslashreplace"), "metadata": None}
        imagej_notes = tiff.imagej_metadata or {}
    elif kind == "shaped":
        notes = (tiff.shaped_metadata or ())[tiff.series.index(series[0])]
        stack["metadata"] = {key: value for key, value in notes.items() if key not in ("shape", "axes", "truncated")}

    is_rgb = page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.SEPARATED and not is_measured(page)
    )
    samples = {"photometric": "rgb" if is_rgb else "minisblack", "extrasamples": page.extrasamples}
    # GDAL's other items are statistics and scales, which hold only for the old values.
    names = "".join(re.findall(r'<Item [^>]*role="description".*?</Item>', str(page.tags.valueof(_GDAL_METADATA))))
    nodata = {each.keyframe.tags.valueof(_GDAL_NODATA) for each in series}
    return Metadata(
        plane,
        _copy_tags(page, *_GEO_TAGS) if agree(*_GEO_TAGS) else (),
        stack,
        imagej_notes,
        _ome_images(tiff, series) if all(each.kind == "ome" for each in series) else None,
        samples if page.extrasamples else {},
        page.colormap if is_measured(page) else None,
        f"<GDALMetadata>{names}</GDALMetadata>" if names and agree(_GDAL_METADATA) else None,
        nodata.pop() if len(nodata) == 1 else None,
        is_measured(page),
    )


def _copy_tags(page: TiffPage, *codes: int) -> list[tuple[Any, ...]]:
    tags = [page.tags[code] for code in codes if code in page.tags]
    values = [tag.value.encode() if isinstance(tag.value, str) else tag.value for tag in tags]
    return [(tag.code, tag.dtype, tag.count, value) for tag, value in zip(tags, values, strict=True)]


def write_tiff(file: BinaryIO, labelled: LabelledArray) -> None:
    array, axes, metadata = labelled.with_colour_guessed()
    if array.dtype == bool and array.shape in ((), (1,)):  # tifffile fails on those shapes
        array, axes = array.reshape(1, 1), None
    options: dict[str, Any] = {"metadata": {}, **metadata.plane, **metadata.stack, "extratags": _extra_tags(metadata)}
    if metadata.is_cropped and "description" in options:
        options["description"] = re.sub(rb"(?m)^[xy]origin=.*\n?", b"", options["description"])

    samples, rows = 1, row_axis(axes)
    options["photometric"] = "minisblack" if array.ndim > 1 else None
    if axes and rows == array.ndim - 3 and array.shape[-1] > 1:
        samples, options["planarconfig"] = array.shape[-1], "contig"
    elif axes and axes.endswith("BYX") and array.shape[-3] > 1:
        samples, options["planarconfig"] = array.shape[-3], "separate"
    if array.dtype.kind in "uf":  # viewers cannot show signed colour or alpha
        colours = 3 if metadata.samples.get("photometric") == "rgb" else 1
        if samples == colours + len(metadata.samples.get("extrasamples", range(samples))):
            options |= metadata.samples
        elif axes and axes.endswith("S") and samples in (3, 4):
            options["photometric"] = "rgb"
    has_palette = metadata.palette is not None and metadata.palette.shape == (3, 256**array.itemsize)
    if has_palette and samples == 1 and array.dtype.kind == "u":
        options |= {"photometric": "palette", "colormap": metadata.palette}

    if metadata.ome_xml and array.dtype.name in _OME_TYPES:
        is_interleaved = options.get("planarconfig") == "contig"
        options |= {"description": _ome_description(labelled, samples, is_interleaved), "metadata": None}
    elif axes and "Y" in axes and options["metadata"] is not None:
        options["metadata"] = {**options["metadata"], "axes": axes.replace("B", "S")}
    tifffile.imwrite(file, array, byteorder="<", ome=False, **options)


def _extra_tags(metadata: Metadata) -> list[tuple[Any, ...]]:
    """All but ImageJ's go on every page, since GDAL reads each page as a dataset of its own."""
    texts = {_GDAL_METADATA: metadata.band_names, _GDAL_NODATA: metadata.nodata}
    if metadata.is_measured and not (metadata.band_names or metadata.imagej_notes or metadata.ome_xml):
        texts[_GDAL_METADATA] = "<GDALMetadata/>"  # so that a later run does not take the output for a picture
    keys = _IMAGEJ_NOTES if metadata.is_cropped else _IMAGEJ_NOTES + _IMAGEJ_REGIONS
    return [
        *metadata.plane.get("extratags", ()),
        *(() if metadata.is_cropped else metadata.georeferencing),
        *((code, "s", 0, text.encode()) for code, text in texts.items() if text is not None),
        *tifffile.imagej_metadata_tag({key: note for key, note in metadata.imagej_notes.items() if key in keys}, "<"),
    ]


def _ome_images(tiff: TiffFile, series: Sequence[TiffPageSeries]) -> str | None:
    """The file's OME-XML, with only the images of these series, and their planes in the order of the array."""
    root = ElementTree.fromstring(tiff.ome_metadata or "")
    images = root.findall("{*}Image")
    if len(images) != len(tiff.series):
        return None
    root.attrib.pop("UUID", None)
    start = 0
    for image, each in zip(images, tiff.series, strict=True):
        if not any(each is chosen for chosen in series):
            root.remove(image)
            continue
        for pixels in image.findall("{*}Pixels"):
            first, *others = pixels.findall("{*}TiffData")
            first.clear()
            first.attrib = {"IFD": str(start), "PlaneCount": str(len(each))}
            pixels[:] = [child for child in pixels if child not in set(others)]
        start += len(each)
    return ElementTree.tostring(root, "unicode")


def _ome_description(labelled: LabelledArray, samples: int, is_interleaved: bool) -> bytes:
    """The input's OME-XML, corrected for this output."""
    array, axes, metadata = labelled
    root = ElementTree.fromstring(metadata.ome_xml or "")
    if metadata.is_cropped:
        for element in list(root.iter()):
            element[:] = [child for child in element if not child.tag.endswith(("}ROI", "}ROIRef"))]
            for key in ("PositionX", "PositionY"):
                element.attrib.pop(key, None)
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        pixels.attrib.pop("SignificantBits", None)
        pixels.attrib |= {"Type": _OME_TYPES[array.dtype.name], "Interleaved": str(is_interleaved).lower()}
        pixels.attrib |= {f"Size{axis}": str(array.shape[at]) for at, axis in enumerate(axes or "") if axis in "YX"}
        if channels := pixels.findall("{*}Channel"):  # colour may have been made grey
            before = int(channels[0].get("SamplesPerPixel", 1))
            pixels.set("SizeC", str(int(pixels.attrib["SizeC"]) // before * samples))
            for channel in channels:
                channel.set("SamplesPerPixel", str(samples))
    # Readers look for tags with no prefix.
    namespace = root.tag.removesuffix("OME")
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    if namespace:
        root.set("xmlns", namespace.strip("{}"))
    return bytes(ElementTree.tostring(root, "UTF-8", xml_declaration=True))
