"""`--then`, and `ndimage`'s functions as operators."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage.filters import threshold_otsu

from tests.commands.support import call, counts, load, noise, picture, run

pytestmark = pytest.mark.usefixtures("one_engine")

OPERATORS = """
from clspool import kernels as k

scaled = k.pipeline(lambda x, gain, offset=0: x * gain + offset)
less = k.pipeline(lambda x, original: original - x)
halves = k.pipeline(lambda x: {"low": x & 15, "high": x >> 4})
upper = k.pipeline(lambda high: high + 1)
turned = k.pipeline(lambda x: x.reshape(3, -1, x.shape[1]))
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.py").write_text(OPERATORS)


def result_of(steps, name="a.png"):
    assert counts(run(*steps.split(), f"in/{name}", "-o", "out")) == {"done": 1}
    return load(Path(f"out/{name}.msgpack"))


def test_each_setting_belongs_to_the_operator_before_it(source):
    image = picture(source / "a.png")
    steps = "minimum_filter --set size=3 --then maximum_filter --set size=5 --set mode=wrap"
    assert_array_equal(result_of(steps), ndimage.maximum_filter(ndimage.minimum_filter(image, 3), 5, mode="wrap"))
    assert counts(run(*steps.split(), "in", "-o", "out")) == {"up_to_date": 1}
    moved = "minimum_filter --set size=3 --set mode=wrap --then maximum_filter --set size=5"
    assert_array_equal(result_of(moved), ndimage.maximum_filter(ndimage.minimum_filter(image, 3, mode="wrap"), 5))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("ops.py:scaled --set gain=2 --then ops.py:scaled --set gain=3 --set offset=1", lambda x: x * 2 * 3 + 1),
        ("ops.py:scaled --set gain=3 --then ops.py:less --set original=input", lambda x: x - x * 3),
        ("Otsu --then binary_erosion", lambda x: ndimage.binary_erosion(x > threshold_otsu(x))),
        ("Otsu", threshold_otsu),
        ("Otsu --then label --then grey_dilation --set size=2", lambda x: ndimage.grey_dilation(labels(x), 2)),
        ("ops.py:halves --then Threshold --set threshold=7", lambda x: np.uint8(255) * (x & 15 > 7)),
        ("zoom --set zoom=1.5 --set order=0", lambda x: ndimage.zoom(x, 1.5, order=0)),
        ("ops.py:halves --then ops.py:upper", lambda x: (x >> 4) + 1),
    ],
)
def test_what_a_step_is_given(source, steps, expected):
    image = picture(source / "a.png")
    assert_array_equal(result_of(steps), expected(image))


def labels(image):
    return ndimage.label(image > threshold_otsu(image))[0]


@pytest.mark.slow
def test_an_array_from_a_file_is_an_argument_and_an_edit_to_it_redoes_the_run(source):
    image = picture(source / "a.png")
    for footprint in np.eye(3, dtype=bool), np.tri(3, dtype=bool):
        np.save("footprint.npy", footprint)
        expected = ndimage.grey_erosion(image, footprint=footprint)
        assert_array_equal(result_of("grey_erosion --set footprint=@footprint.npy"), expected)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("maximum_filter --set size=3", lambda x: ndimage.maximum_filter(x, (3, 3, 1))),
        ("maximum_filter --set size=3,1,2", lambda x: ndimage.maximum_filter(x, (3, 1, 2))),
        ("maximum_filter --set size=3 --set axes=2", lambda x: ndimage.maximum_filter(x, (1, 1, 3))),
        ("maximum_filter1d --set size=3", lambda x: ndimage.maximum_filter(x, (1, 3, 1))),
        ("shift --set shift=2,-1 --set order=0", lambda x: ndimage.shift(x, (2, -1, 0), order=0)),
        ("zoom --set zoom=2 --set order=0 --then Dilate", lambda x: dilated(ndimage.zoom(x, (2, 2, 1), order=0))),
    ],
)
def test_colours_stay_apart_unless_the_settings_say_otherwise(source, steps, expected):
    Image.fromarray(image := noise(9, 11, 3)).save(source / "a.png")
    assert_array_equal(result_of(steps), expected(image))


def dilated(image):
    return ndimage.maximum_filter(image, (3, 3, 1))


@pytest.mark.slow
def test_a_volume_is_filtered_in_depth_and_each_time_alone(source):
    stack = noise(2, 5, 9, 11, dtype=np.float32)
    tifffile.imwrite(source / "a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    smooth = ndimage.gaussian_filter(stack, (0, 1, 1, 1))
    assert_allclose(result_of("gaussian_filter --set sigma=1", "a.tif"), smooth, rtol=1e-5)
    found, count = result_of("Threshold --set threshold=0.7 --then label", "a.tif")
    assert count == sum(ndimage.label(each > 0.7)[1] for each in stack)
    assert_array_equal(found[0], ndimage.label(stack[0] > 0.7)[0])


@pytest.mark.slow
def test_a_dim_channel_has_its_own_threshold(source):
    stack = noise(2, 3, 9, 11) // np.uint8([[1, 2, 4], [8, 1, 16]])[..., None, None]
    tifffile.imwrite(source / "a.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    expected = [[(plane > threshold_otsu(plane)) + 1 for plane in frame] for frame in stack]
    assert_array_equal(result_of("Otsu --then ops.py:upper", "a.tif"), expected)


@pytest.mark.slow
def test_intensities_move_with_the_labels(source):
    Image.fromarray(image := noise(9, 11, 3)).save(source / "a.png")
    grey = ndimage.shift(np.asarray(Image.fromarray(image).convert("L")), 2, order=0)
    steps = "Grey --then Threshold --set threshold=150 --then shift --set shift=2 --set order=0 --then label"
    found = result_of(f"{steps} --then RegionProps --set properties=label,intensity_mean")
    assert_allclose(found["intensity_mean"], ndimage.mean(grey, ndimage.label(grey > 150)[0], found["label"]))


@pytest.mark.parametrize("steps", ["RegionProps", "label --then RegionProps"])
def test_colours_are_not_measured_as_a_third_dimension(source, steps):
    Image.fromarray(noise(9, 11, 3)).save(source / "a.png")
    (failure,) = run(*steps.split(), source, "-o", "out", status=1)["failures"]
    assert "--grey, or --indices" in failure["error"]


def test_grey_drops_alpha_but_no_channel(source):
    Image.fromarray(image := noise(9, 11, 2)).save(source / "a.png")
    assert_array_equal(result_of("Grey"), image[..., 0])
    np.save(source / "b.npy", image)
    (failure,) = run("Grey", "in/b.npy", "--axes", "YXC", "-o", "out", status=1)["failures"]
    assert "two channels" in failure["error"]


def test_axes_that_are_unknown_or_lost_fail_the_file(source):
    np.save(source / "a.npy", noise(9, 11, 3))
    Image.fromarray(noise(9, 11, 3)).save(source / "b.png")
    for steps, name, advice in [
        ("sobel", "a.npy", "--axes YXS"),
        ("ops.py:turned --then sobel", "b.png", "--set axes"),
    ]:
        (failure,) = run(*steps.split(), source / name, "-o", "out", status=1)["failures"]
        assert advice in failure["error"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("gaussian_filter", "sigma"),
        ("sobel --then gaussian_filter --set sigma=1 --set size=3", "size"),
        ("sobel --then gausian_filter", "did you mean gaussian_filter"),
        ("correlate --with ops.py", "--set weights=@FILE"),
    ],
)
def test_a_wrong_step_is_a_wrong_call(source, out, steps, message):
    picture(source / "a.png")
    result = call("run", *steps.split(), "in", "-o", out)
    assert (result.exit_code, message in result.stderr, out.exists()) == (2, True, False)


def test_indices_gives_a_masks_numbers(source):
    mask = Image.fromarray(numbers := noise(9, 11) % 3)
    mask.putpalette([0, 0, 0, 255, 0, 0, 0, 0, 255])
    mask.save(source / "a.png")
    assert result_of("ops.py:upper").shape == (9, 11, 3)
    assert_array_equal(result_of("ops.py:upper --indices"), numbers + 1)


def test_a_kernels_inputs_are_set_by_name_and_an_edited_header_redoes_its_outputs():
    Path("axpy.cl").write_text(
        '#include "offset.h"\nkernel void axpy(int a, global const uchar *in, global uchar *y)'
        "{ y[get_global_id(0)] += a * in[get_global_id(0)] + OFFSET; }"
    )
    Path("own.py").write_text(
        "from pathlib import Path\nfrom clspool import kernels as k\n"
        "axpy = k.CustomKernel(Path('axpy.cl'), 'axpy', arguments={'a': k.In(), 'in': k.In(), 'y': k.InOut()})"
    )
    np.save("x.npy", x := noise(5, 7))
    np.save("y.npy", y := noise(5, 7, seed=1))
    command = "own.py:axpy", "x.npy", "-o", "out", "--format", "npy", "--set", "a=3", "--set", "y=@y.npy"
    for offset, outcome in (1, "done"), (1, "up_to_date"), (2, "done"):
        Path("offset.h").write_text(f"#define OFFSET {offset}")
        assert counts(run(*command)) == {outcome: 1}
        assert_array_equal(np.load("out/x.npy.0.npy"), y + 3 * x + offset)
    assert "nothing is given for y; add --set y=VALUE" in call("run", *command[:-2]).output


def test_a_model_shows_its_compiles_and_its_outputs_follow_its_weights():
    onnx = pytest.importorskip("onnx")
    from tests.kernels.operators.onnx.support import model_of

    np.save("x.npy", x := noise(2, 7, dtype=np.float32))
    command = "run", "net.onnx", "x.npy", "-o", "out", "--format", "npy", "--set", "precision=tf32", "--set", "gain=3"
    for w in np.float32([[2], [5]]):
        Path("weights").unlink(missing_ok=True)
        model = model_of("s = Sub(x, w) y = Mul(s, gain)", "float gain, float[N, 7] x", w=w)
        onnx.save(model, "net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
        result = call(*command)
        assert result.exit_code == 0, result.output
        assert ("net.onnx: compiling" in result.stderr) == (w == 2)
        assert_array_equal(np.load("out/x.npy.0.npy"), (x - w) * 3)
    Path("net.onnx").write_bytes(b"\xff")
    assert "it is not an ONNX model" in call(*command).stderr
