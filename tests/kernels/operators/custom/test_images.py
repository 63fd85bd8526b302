"""Arrays as images, and samplers."""

import json

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.operators.custom.image_uses import suffixes_used
from clspool.workers.quirks.drivers import quirks_of
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, bench, cl, random_array

SOURCE = """
#define AT (int2)(get_global_id(0), get_global_id(1))
#define INDEX (get_global_id(1) * get_global_size(0) + get_global_id(0))
#define FLIP(suffix) (int2)(get_image_width(from) - 1 - AT.x, AT.y)

kernel void flip_f(read_only image2d_t from, write_only image2d_t to) {
    write_imagef(to, AT, read_imagef(from, FLIP(f)));
}
kernel void flip_i(read_only image2d_t from, write_only image2d_t to) {
    write_imagei(to, AT, read_imagei(from, FLIP(i)));
}
kernel void flip_ui(read_only image2d_t from, write_only image2d_t to) {
    write_imageui(to, AT, read_imageui(from, FLIP(ui)));
}
kernel void fractions(image2d_t from, global float *out) { out[INDEX] = read_imagef(from, AT).x; }
kernel void sample(global float *out, image2d_t from, sampler_t sampler, float x) {
    out[0] = read_imagef(from, sampler, (float2)(x, 0.5f)).x;
}
kernel void depth_sums(image3d_t from, global float *out) {
    for (int z = 0; z < get_image_depth(from); z++) out[INDEX] += read_imagef(from, (int4)(AT, z, 0)).x;
}
kernel void layer_sums(image2d_array_t from, global float *out, int layers) {
    for (int z = 0; z < layers; z++) out[INDEX] += read_imagef(from, (int4)(AT, z, 0)).x;
}
kernel void line(image1d_t from, global float *out) {}
kernel void mark(write_only image2d_t to, int x) { write_imagei(to, (int2)(x, 0), (int4)-1); }
kernel void either(image2d_t from, global float *out) {
#ifdef WHOLE
    out[0] = read_imageui(from, AT).x;
#else
    out[0] = read_imagef(from, AT).x;
#endif
}
"""
RANDOM = np.random.default_rng(0)


def flip(suffix):
    arguments = {"from": k.In(), "to": k.Out(lambda x: x)}
    return k.CustomKernel(SOURCE, f"flip_{suffix}", arguments=arguments, global_size=lambda x: x.shape[1::-1])


def to_floats(name, axes=slice(2), entry=k.In(), options=(), **others):  # noqa: B008
    arguments = {"from": entry, "out": k.Out(lambda x: k.TensorInfo(x.shape[axes], "float32")), **others}
    return k.CustomKernel(SOURCE, name, arguments=arguments, global_size=lambda x: x.shape[axes][::-1], options=options)


def is_offered(order, channel):
    formats = cl.get_supported_image_formats(bench().context, cl.mem_flags.READ_WRITE, cl.mem_object_type.IMAGE2D)
    return cl.ImageFormat(getattr(cl.channel_order, order), getattr(cl.channel_type, channel)) in formats


@pytest.mark.parametrize("channels", [(), (1,), (2,), (4,)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "suffix"),
    [
        *[(dtype, "f") for dtype in ("float32", "float16", "uint8", "uint16", "int8", "int16")],
        *[(dtype, "i") for dtype in ("int8", "int16", "int32")],
        *[(dtype, "ui") for dtype in ("uint8", "uint16", "uint32")],
    ],
)
def test_each_format_is_kept_or_refused_by_name(one_engine, dtype, suffix, channels):
    image = random_array(RANDOM, (5, 7, *channels), dtype)
    if image.dtype.kind == "i" and suffix == "f":  # the least value is -1, as the one above it is
        image = image.clip(-np.iinfo(dtype).max)
    is_garbled = dtype == "float16" and channels != (4,) and quirks_of(bench().device).garbles_grey_half_images
    is_missing = (dtype, suffix) == ("int8", "f") and not is_offered("RGBA", "SNORM_INT8")
    if is_garbled or is_missing or (channels == (2,) and not is_offered("RG", "FLOAT")):
        with pytest.raises(InvalidJobError, match="this device has no images of R"):
            one_engine.run(flip(suffix), image)
    else:
        assert_same(one_engine.run(flip(suffix), image), image[:, ::-1])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16"])
def test_read_imagef_sees_integers_as_fractions(one_engine, dtype):
    image, most = random_array(RANDOM, (5, 7), dtype), np.iinfo(dtype).max
    np.testing.assert_allclose(one_engine.run(to_floats("fractions"), image), (image / most).clip(-1), atol=1e-6)


def test_images_of_many_sizes_in_a_stream_and_alone(engine):
    shapes = [(8, 8)] * 30 + [(1, 1), (3, 300), (400, 300), (9, 8)] * 3
    images = [random_array(RANDOM, shape, "int32") for shape in shapes]
    for image, result in zip(images, engine.map(flip("i"), images), strict=True):
        assert_same(result.unwrap(), image[:, ::-1])
    for image in images[:6]:
        assert_same(engine.run(flip("i"), image), image[:, ::-1])


def test_other_kinds_of_image(one_engine):
    volume = RANDOM.integers(0, 9, (3, 5, 7)).astype(np.float32)
    assert_same(one_engine.run(to_floats("depth_sums", slice(1, 3)), volume), volume.sum(0))
    assert_same(one_engine.run(to_floats("layer_sums", slice(1, 3), layers=3), volume), volume.sum(0))


@pytest.mark.parametrize(
    ("sampler", "x", "expected"),
    [
        (k.Sampler(), 9.0, 40),
        (k.Sampler(addressing="clamp"), 9.0, 0),
        (k.Sampler(filter="linear"), 1.0, 15),
        (k.Sampler(True, "repeat"), 1.375, 20),
        (k.Sampler(True, "mirrored_repeat"), 1.375, 30),
    ],
)
def test_samplers(engine, sampler, x, expected):
    arguments = {"from": k.In(), "x": k.In(), "sampler": sampler, "out": k.Out(k.TensorInfo(1, "float32"))}
    op = k.CustomKernel(SOURCE, "sample", arguments=arguments)
    assert engine.run(op, np.float32([[10, 20, 30, 40]]), x).tolist() == [expected]


@pytest.mark.parametrize("entry", [k.InOut(), k.Out(k.TensorInfo((2, 9), "int32"))], ids=["InOut", "Out"])
def test_pixels_that_are_not_written_are_the_inputs_or_zeros(engine, entry):
    op = k.CustomKernel(SOURCE, "mark", arguments={"to": entry, "x": k.In()}, global_size=1)
    image = np.full((2, 9), 7 * (entry == k.InOut()), np.int32)
    jobs = [(image, x) if entry == k.InOut() else (x,) for x in range(9)]
    for x, result in enumerate(engine.map(op, jobs * 2)):
        assert_same(result.unwrap(), np.where(np.arange(18).reshape(2, 9) == x % 9, -1, image))


def test_an_array_stays_in_its_image_from_step_to_step(tmp_path):
    mark = k.CustomKernel(SOURCE, "mark", arguments={"to": k.InOut(), "x": k.In()}, global_size=1)

    @k.pipeline
    def chain(image):
        for x in range(5):
            image = mark(image, x)
        return flip("i")(flip("i")(flip("i")(image)))

    image = random_array(RANDOM, (4, 9), "int32")
    with clspool.open_blocking(DEVICE, trace=tmp_path / "trace.json") as engine:
        result = engine.run(chain, image)
    image[0, :5] = -1
    assert_same(result, image[:, ::-1])
    names = [each["name"] for each in json.loads((tmp_path / "trace.json").read_text()) if each.get("cat") == "compute"]
    assert (names.count("copy to image"), names.count("copy from image")) == (4, 1)  # three of them give zeros


def test_images_between_other_steps_and_as_constants(engine):
    fixed = random_array(RANDOM, (6, 6), "int32")

    def program(image, flipped=flip("i")):  # noqa: B008
        once = flipped(image + 1)
        return flipped(once.reshape(4, 9)), flipped(once) + once, flipped(flipped(fixed)) + flipped(once.T), once

    images = [random_array(RANDOM, (6, 6), "int32") for _ in range(9)]
    for image, result in zip(images, engine.map(k.pipeline(program), images), strict=True):
        assert_same(result.unwrap(), program(image, np.fliplr))


def test_images_count_against_the_memory_limit():
    images = [random_array(RANDOM, (500, 500 + job), "int32") for job in range(12)]
    with clspool.open_blocking(DEVICE, memory_limit=6 << 20) as engine:
        for image, result in zip(images, engine.map(flip("i"), images), strict=True):
            assert_same(result.unwrap(), image[:, ::-1])
        with pytest.raises(InvalidJobError, match="limited to"):
            engine.run(flip("i"), np.zeros((500, 1000), np.int32))


def test_where_the_source_is_ambiguous_the_entry_decides(one_engine):
    image = np.full((1, 1), 255, np.uint8)
    with pytest.raises(InvalidJobError, match="give its entry normalized=True"):
        one_engine.run(to_floats("either"), image)
    assert one_engine.run(to_floats("either", entry=k.In(normalized=True)), image) == 1
    assert one_engine.run(to_floats("either", entry=k.In(normalized=False), options=["-DWHOLE"]), image) == 255


@pytest.mark.parametrize(
    ("before", "body", "options", "expected"),
    [
        ("", "read_imagef(a, 0); read_imageui(b, 0);", [], {"f"}),
        ("kernel void g(image2d_t a) { read_imagei(a, 0); }", "read_imageh (a, 0);", [], {"f"}),
        (
            "int g(int i, image2d_t c) { return read_imagei(c, 0); }",
            "g(min(1, 2), a); read_imagef(b);",
            [],
            {"i"},
        ),
        ("#define G(c, p) \\\n read_imageui((c), p)", "G(a, 0); read_imagef(b, 0);", [], {"ui"}),
        ("#define READ read_imageui", "READ(a, 0); read_imagef(b, 0);", [], {"ui"}),
        ("", "READ(a, 0); // read_imagef(a, 0);", ["-D READ=read_imagei"], {"i"}),
        ("#define READ(t) read_image##t", "READ(f)(a, 0); read_imageui(b, 0);", [], {"f", "i", "ui"}),
        ("#define IMAGE a", "write_imageui(b, 0, read_imagef(IMAGE, 0));", [], {"f"}),
    ],
)
def test_the_source_shows_how_an_image_is_read(before, body, options, expected):
    program = k.Program(f"{before}\nkernel void f(image2d_t a, image2d_t b) {{ if (1) {{ {body} }} }}", tuple(options))
    assert suffixes_used(program, "f", "a", is_written=False) == expected


@pytest.mark.parametrize(
    ("op", "image", "message"),
    [
        (flip("f"), np.zeros((2, 2, 3), "f4"), "C of 1, 2 or 4; add a fourth channel"),
        (flip("f"), np.zeros((2, 2), "f8"), "got an array of float64; an image holds one of"),
        (flip("f"), np.zeros((2, 2), "i4"), "got an array of int32, but its read_ or write_imagef needs one of"),
        (flip("ui"), np.zeros((2, 2), "f4"), "needs one of uint8, uint16, uint32"),
        (flip("f"), np.zeros((1, 2**17 + 1), "f4"), "on this device"),
        (
            k.CustomKernel(SOURCE, "fractions", arguments=to_floats("fractions").arguments),
            np.zeros((2, 2), "f4"),
            "pass a global_size",
        ),
        (
            k.CustomKernel(
                "#define AT(p) read_imagef(from, p).x\n"
                "kernel void f(image2d_t from, global float *out) { *out = AT((int2)0); }",
                "f",
                arguments=to_floats("f").arguments,
            ),
            np.zeros((1, 1), "u4"),
            "got an array of uint32, but",
        ),
        (to_floats("line"), np.zeros(2, "f4"), "a kind of image that is not supported"),
        (to_floats("depth_sums"), np.zeros((2, 2), "f4"), r"it needs \(D, H, W\)"),
        (to_floats("fractions", entry=k.InOut()), np.zeros((2, 2), "f4"), "is read-only but got an output"),
        (to_floats("fractions", entry=k.In(normalized=False)), np.zeros((2, 2), "u1"), "with normalized=False"),
        (to_floats("mark", x=0), np.zeros((2, 2), "i4"), "gets nothing for `write_only image2d_t to`"),
        (to_floats("sample", sampler=1, x=0), np.zeros((2, 2), "f4"), r"`sampler_t sampler` needs a Sampler\(\)"),
        (to_floats("sample", sampler=k.Sampler(False, "repeat"), x=0), np.zeros((2, 2), "f4"), "only with normalized"),
        (to_floats("sample", sampler=k.Sampler(filter="cubic"), x=0), np.zeros((2, 2), "f4"), "one of nearest, linear"),
        (k.CustomKernel(SOURCE, "flip_f", arguments=flip("f").arguments), np.zeros((2, 2), "f4"), "pass a global_size"),
    ],
)
def test_refusals(one_engine, op, image, message):
    with pytest.raises(InvalidJobError, match=message):
        one_engine.run(op, image)


def test_a_device_without_images_refuses_by_name(monkeypatch):
    monkeypatch.setattr(cl.Device, "image_support", False)
    with clspool.open_blocking(DEVICE) as engine, pytest.raises(InvalidJobError, match="this device has none"):
        engine.run(flip("f"), np.zeros((2, 2), np.float32))


def test_a_job_moves_to_a_device_that_has_its_format():
    image = random_array(RANDOM, (5, 7, 2), "uint8")
    with clspool.open_blocking("all") as engine:
        results = list(engine.map(flip("ui"), [image] * 40))
        workers = len(engine.statistics().workers)
    if workers < 2 or not is_offered("RG", "FLOAT"):
        pytest.skip("needs a device with two-channel images beside PoCL, which has none")
    for result in results:
        assert_same(result.unwrap(), image[:, ::-1])
