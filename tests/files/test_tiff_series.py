"""Which of a TIFF's pages make which arrays."""

import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

import clspool
from tests.commands.support import noise
from tests.files.support import GREY, RGB, check, check_labelled, read, read_all, refusal


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"truncate": True}])
def test_hyperstacks_keep_their_axes(path, options):
    tifffile.imwrite(path, stack := noise(5, 2, 37, 53, dtype=np.uint16), **options)
    check(path, stack)


def test_every_plane_of_a_metamorph_stack_is_read(path):
    """It has one page, and a tag that counts the planes, with six numbers for each."""
    planes = noise(3, 37, 53, dtype=np.uint16)
    tags = [(33628, "2I", 1, (1, 1)), (33629, "I", 18, (1, 1, 2451545, 0, 2451545, 0) * 3)]
    tifffile.imwrite(path, planes[0], metadata=None, extratags=tags)
    as_written, as_metamorph = struct.pack("<HHI", 33629, 4, 18), struct.pack("<HHI", 33629, 5, 3)
    path.write_bytes(path.read_bytes().replace(as_written, as_metamorph) + planes[1:].tobytes())
    check(path, planes)


def test_stacks_that_describe_only_their_first_pages_are_not_taken_for_those(path):
    with tifffile.TiffWriter(path) as writer:
        for seed in range(2):
            writer.write(noise(2, 37, 53, seed=seed), truncate=True)
    check(path, np.stack([noise(2, 37, 53, seed=seed) for seed in range(2)]))
    with tifffile.TiffWriter(path) as writer:
        for seed in range(2):
            writer.write(noise(5, 37, 53, seed=seed), truncate=True)
    assert "2 separate stacks" in refusal(path)


def test_a_thumbnail_is_left_out_and_unlike_pages_stay_apart(path):
    tifffile.imwrite(path, GREY, metadata=None)
    tifffile.imwrite(path, GREY[::4, ::4], append=True, subfiletype=1, metadata=None)
    check(path, GREY)
    tifffile.imwrite(path, GREY[::2], append=True, metadata=None)
    assert [array.shape for array in read_all(path)] == [(37, 53), (19, 53)]


@pytest.mark.parametrize("edited", [GREY.T, GREY[:20]], ids=["turned", "cropped"])
def test_a_shape_noted_before_an_edit_is_ignored(path, edited):
    Image.fromarray(edited).save(path, "TIFF", description='{"shape": [37, 53]}')
    check(path, edited)


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("kind", [{}, {"truncate": True}, {"imagej": True}, {"ome": True}])
def test_a_description_of_other_pages_is_ignored(path, kind, compression, count):
    tifffile.imwrite(path, noise(5, 37, 53), **kind)
    description = tifffile.tiffcomment(path)
    first, *rest = map(Image.fromarray, pages := noise(count, 37, 53))
    first.save(path, "TIFF", description=description, compression=compression, save_all=True, append_images=rest)
    check_labelled(path, *((pages, "IYX") if rest else (pages[0], "YX")))


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("sides", [(96, 48), (96, 96, 32), (96, 24, 24), (96, 48, 16), (2100, 520)])
def test_smaller_pages_that_may_be_real_are_kept(path, metadata, sides):
    for side in sides:
        tifffile.imwrite(path, noise(side, side), append=True, metadata=metadata)
    assert [array.shape for array in read_all(path)] == [(side, side) for side in sides]


def test_a_mask_of_labels_is_not_a_slides_label(path):
    for name, page in [("image", GREY), ("label", GREY[:20])]:
        tifffile.imwrite(path, page, append=True, metadata={"name": name})
    assert len(read(path)) == 2


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("order", [1, -1])
def test_series_reaches_a_thumbnail_after_the_images(path, metadata, flag, order):
    image = noise(64, 96)
    for page, subfiletype in [(image, 0), (image[::4, ::4], flag)][::order]:
        tifffile.imwrite(path, page, append=True, subfiletype=subfiletype, metadata=metadata)
    check_labelled(path, image, "YX")
    check_labelled(path, image, "YX", series=0)
    check_labelled(path, image[::4, ::4], "YX", series=1)


@pytest.mark.parametrize("flags", [(1,), (1, 1), (0, 1)])
def test_full_size_pages_are_read_though_flagged_as_reduced(path, flags):
    for flag in flags:
        tifffile.imwrite(path, GREY, append=True, subfiletype=flag, metadata=None)
    check(path, np.stack([GREY] * len(flags)).squeeze())


def test_an_odd_page_among_many_is_not_read_like_the_others(path):
    for index in range(20):
        tifffile.imwrite(path, GREY.view(np.int8) if index == 4 else GREY, append=True, metadata=None)
    assert [each.array.dtype == np.int8 for each in read(path)] == [index == 4 for index in range(20)]


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"ome": True}])
def test_a_pyramid_gives_its_full_size(path, options):
    with tifffile.TiffWriter(path, bigtiff=True, ome=options.get("ome")) as writer:
        metadata = options.get("metadata", {})
        writer.write(RGB, subifds=2, tile=(16, 16), metadata=metadata)
        for step in (2, 4):
            writer.write(RGB[::step, ::step], subfiletype=1, tile=(16, 16), metadata=metadata)
        writer.write(RGB[::8, ::8], metadata=None if metadata is None else {"Name": "thumbnail"})
    check_labelled(path, RGB, "YXS")
    if options != {"metadata": None}:
        assert {read(path, series=index)[0].array.shape[0] for index in range(4)} == {37, 19, 10, 5}


def test_a_thumbnail_may_come_first_and_in_colour(path):
    for page in (RGB[::5, ::5], GREY, GREY):
        tifffile.imwrite(path, page, append=True, metadata=None)
    check_labelled(path, np.stack([GREY, GREY]), "IYX")


@pytest.mark.parametrize("ome", [False, True])
def test_series_are_stacked_if_alike_and_else_kept_apart(path, ome):
    first, second = noise(2, 5, 48, 64)
    for other in (second, second[:, ::2, ::2]):
        with tifffile.TiffWriter(path, ome=ome) as writer:
            for stack in (first, other):
                writer.write(stack, metadata={"axes": "ZYX"})
        check_labelled(path, other, "ZYX", series=1)
        if other is second:
            check_labelled(path, np.stack([first, second]), "IZYX")
    assert [each.array.shape for each in read(path)] == [first.shape, other.shape]
    with pytest.raises(clspool.FormatError, match="no series 2: it holds 2"):
        read(path, series=2)


def test_an_ome_tiff_may_name_itself_but_no_other_file_is_read(tmp_path):
    def save(names):
        planes = "".join(
            f'<TiffData FirstZ="{z}" IFD="{z}" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
            for z, name in enumerate(names)
        )
        sizes = 'SizeX="64" SizeY="48" SizeZ="2" SizeC="1" SizeT="1"'
        pixels = f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{planes}</Pixels>'
        xml = f'<?xml version="1.0"?><OME><Image>{pixels}</Image></OME>'
        tifffile.imwrite(path, stack, description=xml, metadata=None)

    path, stack = tmp_path / "a.tif", noise(2, 48, 64)
    tifffile.imwrite(path.with_name("b.tif"), 0 * stack)
    save(["a.tif", "a.tif"])
    check_labelled(path, stack, "ZYX")
    save(["a.tif", "b.tif"])
    check_labelled(path, stack, "IYX")


def test_planes_that_an_ome_tiff_lacks_are_not_made_up(path):
    tifffile.imwrite(path, stack := noise(5, 9, 11), ome=True, metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes().replace(b'SizeZ="5"', b'SizeZ="8"'))
    check_labelled(path, stack, "IYX")
