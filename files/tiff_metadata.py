"""Takes a TIFF's resolution, georeferencing, and ImageJ's and OME's notes, and writes a TIFF with them."""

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
_INSTRUMENTS = ("imagej", "ome", "lsm", "stk", "nih", "fluoview", "metaseries", "micromanager", "scanimage", "sis")
# An operator changes the values, so their display range and their calibration would no longer hold.
_IMAGEJ_VALUE_KEYS = r"min|max|cf|c\d+|vunit|zeroclip"
_IMAGEJ_TAG_KEYS = ("Info", "Labels", "LUTs", "ROI", "Overlays", "Properties")
_OME_TYPES = {
    **{name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")},
    "bool": "bit",
    "float32": "float",
    "float64": "double",
    "complex64": "complex",
    "complex128": "double-complex",
}


def is_measured(page: TiffPage) -> bool:
    """Whether an instrument or a map is behind it. Its values then count, and not how they are displayed."""
    first = page.parent.pages.first
    return any(getattr(first, f"is_{kind}") for kind in _INSTRUMENTS) or any(code in first.tags for code in _GEO_TAGS)


def orientation_of(page: TiffPage) -> object:
    """Turning measurements would part them from their coordinates, so those keep the tag instead."""
    orientation = page.tags.valueof(_ORIENTATION, 1)
    return 1 if orientation == 1 or is_measured(page) else orientation


def read_metadata(tiff: TiffFile, series: Sequence[TiffPageSeries]) -> Metadata:
    """For the array that these series make together."""
    page, kind = series[0].keyframe, series[0].kind
    tags = [page.tags[code] for code in (*_GEO_TAGS, _ORIENTATION) if code in page.tags and is_measured(page)]
    values = [tag.value.encode() if isinstance(tag.value, str) else tag.value for tag in tags]
    plane: dict[str, Any] = {
        "extratags": [(tag.code, tag.dtype, tag.count, value, True) for tag, value in zip(tags, values, strict=True)]
    }
    resolution = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if all(isinstance(each, tuple) and len(each) == 2 and all(each) for each in resolution):
        plane["resolution"] = resolution[::-1] if orientation_of(page) in (5, 6, 7, 8) else resolution
        plane["resolutionunit"] = page.resolutionunit if page.resolutionunit in (1, 2, 3, 4, 5) else None

    stack: dict[str, Any] = {}
    if kind == "imagej" and len(series) == 1:
        dropped = _IMAGEJ_VALUE_KEYS + ("" if "C" in series[0].axes else "|channels")
        description = re.sub(rf"(?m)^({dropped})=.*\n?", "", page.imagej_description or "")
        notes = {key: value for key, value in (tiff.imagej_metadata or {}).items() if key in _IMAGEJ_TAG_KEYS}
        stack["description"] = description.encode("latin-1", "backslashreplace")
        stack["extratags"] = tifffile.imagej_metadata_tag(notes, "<")
        stack |= {"metadata": None, "colormap": page.colormap if page.bitspersample == 8 else None}
    elif kind == "shaped":
        notes = (tiff.shaped_metadata or ())[tiff.series.index(series[0])]
        stack["metadata"] = {key: value for key, value in notes.items() if key not in ("shape", "axes", "truncated")}
    # GDAL's other items are statistics and scales, which hold only for the old values.
    if names := re.findall(r'<Item [^>]*role="description".*?</Item>', str(page.tags.valueof(_GDAL_METADATA))):
        text = f"<GDALMetadata>{''.join(names)}</GDALMetadata>".encode()
        stack["extratags"] = [*stack.get("extratags", ()), (_GDAL_METADATA, "s", 0, text, True)]

    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED) and page.extrasamples
    colours = {"photometric": "rgb", "extrasamples": page.extrasamples} if is_rgb else {}
    ome_xml = _ome_images(tiff, series) if all(each.kind == "ome" for each in series) else None
    return Metadata(plane, stack, colours, ome_xml, page.tags.valueof(_GDAL_NODATA))


def write_tiff(file: BinaryIO, labelled: LabelledArray) -> None:
    array, axes, metadata = labelled.with_colour_guessed()
    options: dict[str, Any] = {"metadata": {}, **metadata.plane, **metadata.stack}
    options["extratags"] = [*metadata.plane.get("extratags", ()), *metadata.stack.get("extratags", ())]
    if metadata.nodata is not None:
        options["extratags"].append((_GDAL_NODATA, "s", 0, metadata.nodata, True))

    samples, rows = 1, row_axis(axes)
    options["photometric"] = "minisblack" if array.ndim > 1 else None
    if options.get("colormap") is not None:  # ImageJ's display table, which suits only 8 bits
        options |= {"photometric": "palette"} if array.dtype == "uint8" else {"colormap": None}
    if axes and rows == array.ndim - 3 and array.shape[-1] > 1:
        samples, options["planarconfig"] = array.shape[-1], "contig"
        if array.dtype.kind in "uf" and samples == 3 + len(metadata.colours.get("extrasamples", range(samples))):
            options |= metadata.colours
        elif array.dtype.kind in "uf" and axes.endswith("S") and samples in (3, 4):
            options["photometric"] = "rgb"
    elif axes and axes.endswith("BYX") and array.shape[-3] > 1:
        samples, options["planarconfig"] = array.shape[-3], "separate"

    if metadata.ome_xml and array.dtype.name in _OME_TYPES:
        is_interleaved = options.get("planarconfig") == "contig"
        description = _ome_description(metadata.ome_xml, _OME_TYPES[array.dtype.name], samples, is_interleaved)
        options |= {"description": description, "metadata": None}
    elif axes and "Y" in axes and options["metadata"] is not None:
        options["metadata"] = {**options["metadata"], "axes": axes.replace("B", "S")}
    tifffile.imwrite(file, array, byteorder="<", ome=False, **options)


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


def _ome_description(xml: str, pixel_type: str, samples: int, is_interleaved: bool) -> bytes:
    root = ElementTree.fromstring(xml)
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        pixels.attrib.pop("SignificantBits", None)
        pixels.attrib |= {"Type": pixel_type, "Interleaved": str(is_interleaved).lower()}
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
