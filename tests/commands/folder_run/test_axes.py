"""A file's axes and metadata on their way through an operator and into a TIFF."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from tests.commands.support import GEO_TAGS, blurred, call, load, nodata_tag, noise, run
from tests.files.support import check_labelled

COPY = ["SimpleKernel", "--set", "expression=x"]
PIPELINES = """
from clspool import kernels as k
blur = k.pipeline(lambda x: k.Gaussian3x3()(k.SimpleKernel("x")(x)))
nested = k.pipeline(lambda x: blur(x))
planes = k.pipeline(lambda x: k.Gaussian3x3(channels_last=False)(x))
"""


@pytest.fixture(autouse=True)
def pipelines(tmp_path, monkeypatch):
    (tmp_path / "ops.py").write_text(PIPELINES)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def through(source, out):
    """Runs an operator on the source, and opens the first output of a file."""

    def through(name, *operator):
        run(*operator, source, "-o", out, "--format", "tiff")
        return tifffile.TiffFile(out / f"{name}.0.tiff")

    return through


def each_blurred(array, axis):
    return np.stack([blurred(plane) for plane in np.moveaxis(array, axis, 0)], axis)


def save_same_shape_with_other_axes(source):
    array = noise(9, 11, 3)
    Image.fromarray(array).save(source / "colour.png")
    tifffile.imwrite(source / "bands.tif", array, photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(source / "narrow.tif", array, photometric="minisblack", metadata={"axes": "ZYX"})
    return array


def causes(*command):
    return {each["file"].rpartition("/")[2]: each["error"] for each in run(*command, status=1)["failures"]}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("words", [["Gaussian3x3"], ["ops.py:blur"], ["ops.py:blur", "--isolate"]])
def test_stencils_follow_each_files_axes(source, out, words):
    array = save_same_shape_with_other_axes(source)
    run(*words, source, "-o", out)
    for name, axis in [("colour.png", 2), ("bands.tif", 2), ("narrow.tif", 0)]:
        assert_array_equal(load(out / f"{name}.msgpack"), each_blurred(array, axis))


def test_a_pipeline_in_a_pipeline_follows_them_too(source, out):
    tifffile.imwrite(source / "a.tif", array := noise(9, 11, 6), planarconfig="contig")
    run("ops.py:nested", source, "-o", out)
    assert_array_equal(load(out / "a.tif.msgpack"), each_blurred(array, 2))


def test_an_inner_pipeline_follows_each_file(source, out):
    array = save_same_shape_with_other_axes(source)
    run("ops.py:nested", source, "-o", out)
    for name, axis in [("bands.tif", 2), ("narrow.tif", 0)]:
        assert_array_equal(load(out / f"{name}.msgpack"), each_blurred(array, axis))


@pytest.mark.slow
def test_edges_takes_each_band_alone_also_when_cropped_and_cut(source, out):
    bands = noise(300, 500, 4)
    tifffile.imwrite(source / "a.tif", bands, photometric="rgb", extrasamples=[0])
    np.save(source / "b.npy", np.moveaxis(bands, 2, 0))
    run("edges", source, "-o", out, "--set", "border=undefined", "--memory-limit", "1MiB")
    assert_array_equal(np.moveaxis(load(out / "a.tif.msgpack"), 3, 1), load(out / "b.npy.msgpack"))


def test_a_stencil_that_contradicts_the_file_is_refused(source, out):
    save_same_shape_with_other_axes(source)
    failed = causes("ops.py:planes", source, "-o", out)
    assert failed.keys() == {"bands.tif", "colour.png"}
    assert "channels for columns" in failed["bands.tif"]
    assert causes("Erode", "--set", "channels_last=true", source, "-o", out).keys() == {"narrow.tif"}


@pytest.mark.parametrize("operator", ["Gaussian3x3", "ops.py:blur"])
def test_where_a_file_does_not_say_the_flag_does(source, out, operator):
    np.save(source / "a.npy", array := noise(20, 30, 6))
    tifffile.imwrite(source / "b.tif", array)
    Image.fromarray(array[..., :3]).save(source / "c.png")
    failed = causes(operator, source, "-o", out)
    assert failed.keys() == {"a.npy", "b.tif"}
    assert all("--axes YXC" in cause for cause in failed.values())
    for axes, axis in [("YXC", 2), ("zyx", 0)]:
        run(operator, source, "-o", out, "--axes", axes)
        assert_array_equal([load(out / f"{name}.msgpack") for name in failed], [each_blurred(array, axis)] * 2)
        assert_array_equal(load(out / "c.png.msgpack"), each_blurred(array[..., :3], 2))
    assert call("run", operator, source, "-o", out, "--axes", "YCX").exit_code == 2


def test_cubes_need_the_flag_and_stacks_do_not(source, out):
    cubes = [(145, 145, 200), (64, 64, 31), (64, 96, 40), (32, 48, 20), (610, 340, 103)]
    stacks = [(1000, 28, 28), (100, 480, 640), (500, 64, 48), (64, 64, 64), (3, 20, 300)]
    for shape in cubes + stacks:
        np.save(source / f"{shape}.npy", np.zeros(shape, np.uint8))
    failed = causes("Gaussian3x3", source, "-o", out)
    assert failed.keys() == {f"{shape}.npy" for shape in cubes}
    assert all("--axes YXC" in cause for cause in failed.values())


def test_unlike_series_name_the_flag_that_picks_one(source, out):
    for page in (noise(9, 11), second := noise(20, 5)):
        tifffile.imwrite(source / "a.tif", page, append=True)
    assert "--series" in causes("Gaussian3x3", source, "-o", out)["a.tif"]
    run("Gaussian3x3", source, "-o", out, "--series", 1)
    assert_array_equal(load(out / "a.tif.msgpack"), blurred(second))


@pytest.mark.parametrize(
    "shape, options",
    [
        ((9, 11, 3), {"photometric": "minisblack", "planarconfig": "contig"}),
        ((9, 11, 7), {"photometric": "minisblack", "planarconfig": "contig"}),
        ((3, 9, 11), {"photometric": "minisblack", "planarconfig": "separate"}),
        ((5, 9, 3), {"photometric": "minisblack", "metadata": {"axes": "ZYX", "spacing": 2}}),
        ((5, 9, 3), {"photometric": "minisblack"}),
        ((9, 11, 4), {"photometric": "rgb", "extrasamples": [0]}),
        ((9, 11, 4), {"photometric": "rgb", "extrasamples": [1]}),
        ((9, 11, 4), {"photometric": "rgb", "extrasamples": [2], "extratags": GEO_TAGS}),
        ((9, 11, 2), {"planarconfig": "contig", "extrasamples": [2], "extratags": GEO_TAGS}),
        ((2, 9, 11), {"planarconfig": "separate", "extrasamples": [2], "extratags": GEO_TAGS}),
        ((2, 9, 11, 3), {"photometric": "rgb", "imagej": True, "metadata": {"axes": "TYXS"}}),
        ((2, 9, 11, 3), {"photometric": "rgb", "ome": True, "metadata": {"axes": "TYXS"}}),
    ],
)
def test_a_copy_is_laid_out_and_labelled_like_its_input(source, through, shape, options):
    def facts(tiff):
        page, notes = tiff.pages[0], (tiff.shaped_metadata or [{}])[0]
        return (
            tiff.series[0].axes,
            tiff.series[0].kind,
            page.shaped,
            page.photometric,
            page.extrasamples,
            notes.get("spacing"),
        )

    tifffile.imwrite(source / "a.tif", array := noise(*shape), **options)
    with tifffile.TiffFile(source / "a.tif") as before, through("a.tif", *COPY) as after:
        assert facts(after) == facts(before)
        assert_array_equal(after.asarray(), array)


def test_bands_of_an_array_are_written_as_bands_once_they_are_known(source, through):
    np.save(source / "a.npy", noise(20, 30, 6))
    for words in ([*COPY, "--axes", "YXC"], ["Erode", "--set", "channels_last=true"]):
        with through("a.npy", *words) as tiff:
            assert [page.shaped for page in tiff.pages] == [(1, 1, 20, 30, 6)]


def test_a_view_shows_bands_and_narrow_planes_side_by_side(source, out):
    save_same_shape_with_other_axes(source)
    run(*COPY, source, "-o", out, "--format", "png")
    for name, shape in [("colour.png", (9, 11, 3)), ("bands.tif", (18, 22)), ("narrow.tif", (33, 9))]:
        assert np.asarray(Image.open(out / f"{name}.0.png")).shape == shape


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_resolution_is_kept_and_turns_with_the_picture(source, through, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(noise(9, 11, 3)).save(source / name, dpi=(600, 300), exif=exif)
    with through(name, "edges") as tiff:
        assert tiff.pages[0].resolution == pytest.approx((300, 600), abs=0.01)
        assert tiff.pages[0].resolutionunit == tifffile.RESUNIT.INCH


@pytest.mark.parametrize("byteorder", "<>")
def test_imagejs_notes_are_kept_but_for_those_on_the_values(source, through, byteorder):
    notes = {"spacing": 2.5, "unit": "um", "finterval": 0.1, "Labels": list("abcdef"), "Info": "a note"}
    metadata = {"axes": "TZYX", "min": 3, "max": 9, **notes}
    array = noise(2, 3, 9, 11, dtype=np.uint16)
    tifffile.imwrite(source / "a.tif", array, imagej=True, resolution=(4, 4), metadata=metadata, byteorder=byteorder)
    with through("a.tif", "edges") as tiff:
        assert {key: tiff.imagej_metadata.get(key) for key in (*notes, "min")} == notes | {"min": None}
        assert (tiff.series[0].axes, tiff.series[0].dtype, tiff.pages[0].resolution) == ("TZYX", np.int32, (4, 4))


def test_imagejs_display_table_is_passed_on_and_not_applied(source, through):
    table = noise(3, 256, dtype=np.uint16)
    tifffile.imwrite(source / "a.tif", array := noise(9, 11), imagej=True, colormap=table)
    with through("a.tif", "Gaussian3x3") as tiff:
        assert_array_equal(tiff.asarray(), blurred(array))
        assert_array_equal(tiff.pages[0].colormap, table)
    with through("a.tif", "edges") as tiff:
        assert tiff.pages[0].colormap is None


def test_omes_notes_are_kept_with_the_outputs_type(source, through):
    with tifffile.TiffWriter(source / "a.tif", ome=True) as writer:
        for seed in range(2):
            notes = {"axes": "CZYX", "Name": f"é{seed}", "PhysicalSizeZ": 0.5, "Channel": {"Name": ["DAPI", "GFP"]}}
            writer.write(noise(2, 5, 9, 11, seed=seed), metadata=notes)
    for words, seeds in [([], [0, 1]), (["--series", 1], [1])]:
        with through("a.tif", *COPY, "--set", "dtype=float32", *words) as tiff:
            assert [(each.name, each.axes) for each in tiff.series] == [(f"é{seed}", "CZYX") for seed in seeds]
            assert_array_equal([each.asarray() for each in tiff.series], [noise(2, 5, 9, 11, seed=s) for s in seeds])
            for text in ('Type="float"', 'PhysicalSizeZ="0.5"', 'Name="GFP"', "<Image "):
                assert tiff.ome_metadata.count(text) == len(seeds)


def test_ome_colour_that_is_made_grey_is_one_channel(source, through):
    tifffile.imwrite(source / "a.tif", noise(2, 9, 11, 3), ome=True, metadata={"axes": "TYXS"})
    with through("a.tif", "edges") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes, tiff.asarray().shape) == ("ome", "TYX", (2, 9, 11))
        assert 'SizeC="1"' in tiff.ome_metadata


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "words, is_kept",
    [
        (["edges"], True),
        (["Threshold", "--set", "threshold=0.5"], True),
        (["Erode", "--set", "border=undefined"], False),
        (["Concatenate", "--with", "square.npy"], False),
        (["MatMul", "--with", "square.npy"], False),
    ],
)
def test_georeferencing_lasts_as_long_as_the_geometry(source, through, words, is_kept):
    np.save("square.npy", square := noise(9, 9, dtype=np.float32))
    tifffile.imwrite(source / "a.tif", square, extratags=GEO_TAGS, resolution=(7, 7), byteorder=">")
    with through("a.tif", *words) as tiff:
        page = tiff.pages[0]
        assert [page.tags.valueof(tag[0]) for tag in GEO_TAGS] == [tag[3] if is_kept else None for tag in GEO_TAGS]
        assert (page.resolution == (7, 7)) == (is_kept or "border=undefined" in words)


@pytest.mark.parametrize("operator", ["Erode", "edges"])
def test_a_crop_keeps_the_spacing_but_no_position(source, through, operator):
    stack, crop = noise(2, 9, 11), (operator, "--set", "border=undefined")
    notes = {"axes": "ZYX", "spacing": 2.5, "unit": "um", "xorigin": 3, "Info": "a note", "ROI": b"Iout"}
    tifffile.imwrite(source / "a.tif", stack, imagej=True, resolution=(4, 4), metadata=notes)
    notes = {"axes": "ZYX", "PhysicalSizeX": 0.25, "Plane": {"PositionX": [1.0, 1.0]}}
    tifffile.imwrite(source / "b.tif", stack, ome=True, metadata=notes)
    shape = (2, 7, 9) if operator == "Erode" else (2, 5, 7)
    with through("a.tif", *crop) as tiff:
        kept = [tiff.imagej_metadata.get(key) for key in ("spacing", "unit", "Info", "xorigin", "ROI")]
        assert kept == [2.5, "um", "a note", None, None]
        assert (tiff.series[0].shape, tiff.pages[0].resolution) == (shape, (4, 4))
    with through("b.tif", *crop) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].shape) == ("ome", shape)
        assert 'PhysicalSizeX="0.25"' in tiff.ome_metadata
        assert "PositionX" not in tiff.ome_metadata


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_map_of_classes_keeps_its_palette(source, through, dtype):
    table = noise(3, np.iinfo(dtype).max + 1, dtype=np.uint16)
    tifffile.imwrite(source / "a.tif", classes := noise(9, 11, dtype=dtype), colormap=table, extratags=GEO_TAGS)
    with through("a.tif", *COPY) as tiff:
        assert_array_equal(tiff.asarray(), classes)
        assert_array_equal(tiff.pages[0].colormap, table)


@pytest.mark.parametrize(
    "shape, options, orientation",
    [((9, 11), {"colormap": noise(3, 256, dtype=np.uint16)}, 1), ((9, 11, 4), {}, 1), ((9, 11), {}, 6)],
)
def test_measurements_stay_so_without_their_georeferencing(source, out, shape, options, orientation):
    tifffile.imwrite(source / "a.tif", noise(*shape), extratags=[*GEO_TAGS, (274, "H", 1, orientation)], **options)
    run("Erode", "--set", "border=undefined", source, "-o", out, "--format", "tiff")
    check_labelled(out / "a.tif.0.tiff", tifffile.imread(out / "a.tif.0.tiff"), "YXB"[: len(shape)])


@pytest.mark.parametrize("second, kept", [(0, "0"), (255, None), (None, None)])
def test_nodata_is_kept_only_if_every_page_has_the_same(source, through, second, kept):
    for value in (0, second):
        tags = [] if value is None else [nodata_tag(value)]
        tifffile.imwrite(source / "a.tif", noise(9, 11), append=True, metadata=None, extratags=tags)
    with through("a.tif", *COPY) as tiff:
        assert [page.tags.valueof(42113) for page in tiff.pages] == [kept, kept]


def test_grey_keeps_neither_the_nodata_nor_the_names_of_the_bands(source, through):
    names = (42112, "s", 0, '<GDALMetadata><Item sample="0" role="description">red</Item></GDALMetadata>')
    tifffile.imwrite(source / "a.tif", noise(9, 11, 3), extratags=[nodata_tag(0), names])
    for words, expected in [([], [names[3], "0"]), (["--grey"], ["<GDALMetadata/>", None])]:
        with through("a.tif", *COPY, *words) as tiff:
            assert [tiff.pages[0].tags.valueof(code) for code in (42112, 42113)] == expected


@pytest.mark.parametrize(
    "nodata, words, is_kept",
    [
        (-9999, COPY, True),
        (-9999, ["Gaussian3x3"], False),
        (-9999, [*COPY, "--set", "dtype=uint8"], False),
        (0, ["Threshold", "--set", "threshold=0.5"], False),
        (-3e38, [*COPY, "--set", "dtype=float16"], False),
        ("-3.40282346638529e+38", COPY, True),
        ("nan", ["Gaussian3x3"], True),
        ("nan", [*COPY, "--set", "dtype=int16"], False),
    ],
)
def test_nodata_is_kept_while_it_marks_the_missing_cells(source, through, nodata, words, is_kept):
    heights = noise(9, 11, dtype=np.float32)
    heights[4, 4] = float(nodata)
    tifffile.imwrite(source / "a.tif", heights, extratags=[*GEO_TAGS, nodata_tag(nodata)])
    with through("a.tif", *words) as tiff:
        assert tiff.pages[0].tags.valueof(42113) == (str(nodata) if is_kept else None)
