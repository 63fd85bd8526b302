"""The command on whole folders: results, names, formats, messages and exit statuses."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from clspool.commands.folder_run import output_folder, processing
from clspool.files.sizes import parse_size
from tests.commands.support import blurred, call, contents, counts, load, noise, outputs, picture, run, start


def test_edges_of_a_colour_photograph_equal_opencvs(source, out):
    from skimage import data

    Image.fromarray(data.chelsea()).save(source / "cat.png")
    result = call("run", "edges", source, "-o", out)
    assert result.exit_code == 0
    assert result.stdout.startswith("1 done, 0 up to date, 0 skipped, 0 failed")
    smooth = blurred(np.asarray(Image.fromarray(data.chelsea()).convert("L")))
    gx, gy = (cv2.Sobel(smooth, cv2.CV_64F, *d, borderType=cv2.BORDER_REPLICATE) for d in [(1, 0), (0, 1)])
    magnitude, phase = load(out / "cat.png.msgpack")
    assert_array_equal(magnitude, np.rint(np.hypot(gx, gy)).astype(np.int16), strict=True)
    assert np.abs((np.arctan2(gy, gx) * 128 / np.pi - phase + 128) % 256 - 128).max() <= 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize("border", ["replicate", "reflect", "constant", "undefined"])
def test_edges_under_a_memory_limit_equal_the_unsplit_result(source, tmp_path, border):
    np.save(source / "a.npy", noise(2049, 2051))
    command = ["edges", source, "--set", f"border={border}"]
    run(*command, "-o", tmp_path / "whole")
    run(*command, "-o", tmp_path / "cut", "--memory-limit", "1MiB", "--trace", tmp_path / "trace.json")
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")
    assert sum(event.get("cat") == "compute" for event in json.loads((tmp_path / "trace.json").read_text())) > 30


def test_awkward_names_keep_their_paths(source, out):
    names = ["a.png", "a.jpg", "A.PNG", "no suffix", "été [1] (b).png", "deep/er/a.png", os.fsdecode(b"\xe9.png")]
    pixels = {name: picture(source / name, seed) for seed, name in enumerate(names)}
    for name in [".hidden.png", ".cache/a.png"]:
        picture(source / name)
    (source / "notes.txt").write_text("not data")
    os.mkfifo(source / "pipe.png")
    assert counts(run("Gaussian3x3", source, "-o", out)) == {"done": 7, "skipped": 4}
    assert outputs(out) == sorted(f"{name}.msgpack" for name in names)
    for name in names:
        assert_array_equal(load(out / f"{name}.msgpack"), blurred(pixels[name]))
    assert counts(run("Gaussian3x3", source, "-o", out)) == {"up_to_date": 7, "skipped": 4}


def test_equal_names_from_two_folders_keep_their_outputs_across_runs(tmp_path, out):
    days = [tmp_path / f"day{day}" for day in range(3)]
    pixels = [picture(day / "a.png", seed) for seed, day in enumerate(days)]
    assert run("Gaussian3x3", *days[:2], "-o", out)["renamed"] == 1
    assert counts(run("Gaussian3x3", days[1], days[0], "-o", out)) == {"up_to_date": 2}
    (days[0] / "a.png").unlink()
    run("Gaussian3x3", days[2], "-o", out)
    assert_array_equal(load(out / "a.png.msgpack"), blurred(pixels[0]))
    assert {load(out / name).tobytes() for name in outputs(out)} == {blurred(each).tobytes() for each in pixels}
    run("Gaussian3x3", days[1], "-o", out, "--format", "npy")
    (name,) = [name for name in outputs(out) if name.endswith(".0.npy")]
    assert_array_equal(load(out / name.replace(".0.npy", ".msgpack")), blurred(pixels[1]))


def test_a_moved_input_keeps_its_name(source, out):
    picture(source / "a.png")
    run("Gaussian3x3", source, "-o", out)
    run("Gaussian3x3", source.rename(source.with_name("moved")), "-o", out)
    assert outputs(out) == ["a.png.msgpack"]


def test_a_project_copied_with_its_outputs_keeps_its_names(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    picture(old / "day0/a.png")
    picture(old / "day1/a.png")
    run("Gaussian3x3", old / "day0", old / "day1", "-o", old / "out")
    shutil.copytree(old, new)
    pixels = [picture(new / f"day{day}/a.png", seed=day + 1) for day in range(2)]
    run("Gaussian3x3", new / "day1", new / "day0", "-o", new / "out")
    assert outputs(new / "out") == outputs(old / "out")
    assert_array_equal([load(new / "out" / name) for name in outputs(new / "out")], [*map(blurred, pixels)])


def test_outputs_moved_beside_other_inputs_stay_with_their_own(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    pixels = picture(old / "in/a.png")
    picture(new / "in/a.png", seed=1)
    run("Gaussian3x3", old / "in", "-o", old / "out")
    out = (old / "out").rename(new / "out")
    assert counts(run("Gaussian3x3", old / "in", new / "in", "-o", out)) == {"up_to_date": 1, "done": 1}
    assert_array_equal(load(out / "a.png.msgpack"), blurred(pixels))


def test_no_output_lands_in_an_input_folder_inside_the_output_folder(source):
    picture(source / "in/a.png")
    picture(source / "a.png.0.png", seed=1)
    before = contents(source)
    assert counts(run("Gaussian3x3", source, "-o", source.parent, "--format", "png")) == {"done": 2}
    assert contents(source) == before
    assert (source.parent / "in~/a.png.0.png").exists()


def test_what_an_operator_prints_stays_out_of_the_json(source, out, tmp_path, capfd):
    code = "import os\r\nfrom clspool.kernels import Erode\r\nprint('été')\r\nos.write(1, b'as printf does')"
    (tmp_path / "LOUD.PY").write_bytes(code.encode("utf-8-sig"))
    result = call("run", f"{tmp_path}/LOUD.PY:Erode", source, "-o", out, "--json")
    assert json.loads(result.stdout)["done"] == 0
    assert "été" in result.stderr
    assert capfd.readouterr() == ("", "as printf does")


def test_a_pipeline_that_exits_fails_its_file(source, out, tmp_path):
    picture(source / "a.png")
    (tmp_path / "op.py").write_text("import sys, clspool\n@clspool.kernels.pipeline\ndef op(x): sys.exit(0)")
    assert run(f"{tmp_path}/op.py:op", source, "-o", out, status=1)["failures"][0]["error"] == "SystemExit: 0"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_a_full_log_or_trace_costs_no_file_and_the_summary_suits_any_encoding(source, tmp_path):
    (source / "a.png").touch()
    picture(source / "b.png")
    command = ["Gaussian3x3", source, "-o", tmp_path / "é", "--trace", "/dev/full", "--json"]
    assert "cannot write the trace" in run(*command, status=1)["stopped"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as log, start(*command[:4], "--force", stderr=log, env=environment) as process:
        summary = process.communicate()[0]
    assert process.returncode == 1
    assert summary.startswith("1 done, 0 up to date, 0 skipped, 1 failed")
    assert summary.endswith("/\\xe9\n")


def test_a_file_given_twice_is_done_once(source, out, monkeypatch):
    picture(source / "sub/a.png")
    monkeypatch.chdir(source)
    assert counts(run("Gaussian3x3", source, ".", "sub", "sub/../sub/a.png", "-o", out)) == {"done": 1}
    assert outputs(out) == ["sub/a.png.msgpack"]


def test_names_that_differ_in_case_stay_apart_where_case_is_ignored(source, out, monkeypatch):
    monkeypatch.setattr(output_folder, "ignores_case", lambda state: True)
    for name in ["a.png", "A.png", "\u00e9.png", "e\u0301.png"]:
        picture(source / name)
    assert run("Gaussian3x3", source, "-o", out)["renamed"] == 2
    assert len({name.lower().replace("e\u0301", "\u00e9") for name in outputs(out)}) == 4
    assert counts(run("Gaussian3x3", source, "-o", out)) == {"up_to_date": 4}


def test_a_folder_called_like_an_output_and_names_at_the_length_limit(source, out):
    for name in ["a.png", "a.png.msgpack/b.png", "é" * 125 + "1.png", "é" * 125 + "2.png"]:
        picture(source / name)
    assert counts(run("Gaussian3x3", source, "-o", out)) == {"done": 4}
    assert outputs(out)[:2] == ["a.png.msgpack", "a.png.msgpack~/b.png.msgpack"]
    assert len(outputs(out)) == 4


def test_an_input_is_never_overwritten(source):
    picture(source / "a.png")
    pixels = picture(source / "a.png.0.png", seed=1)
    run("Gaussian3x3", source / "a.png", source / "a.png.0.png", "-o", source, "--format", "png")
    assert_array_equal(Image.open(source / "a.png.0.png"), pixels)
    assert len(outputs(source)) == 4


def test_links_are_followed_but_not_in_circles_or_into_the_output(source, tmp_path):
    picture(tmp_path / "elsewhere/a.png")
    (source / "linked").symlink_to(tmp_path / "elsewhere")
    (source / "circle").symlink_to(source)
    (source / "results").symlink_to(source / "out")
    (source / "gone.png").symlink_to(source / "nowhere")
    for state in ("done", "up_to_date"):
        summary = run("Gaussian3x3", source, "-o", source / "out", status=1)
        assert counts(summary) == {state: 1, "failed": 1}
    assert summary["failures"] == [{"file": str(source / "gone.png"), "error": "No such file or directory"}]
    assert outputs(source / "out") == ["linked/a.png.msgpack"]


def test_bad_files_are_named_with_their_causes_and_the_rest_go_on(source, out):
    pixels = picture(source / "good.png")
    (source / "cut.png").write_bytes((source / "good.png").read_bytes()[:200])
    (source / "empty.tif").touch()
    np.save(source / "colour.npy", noise(9, 9, 3))
    np.save(source / "doubles.npy", np.zeros((5, 5)))
    picture(source / "large.png", shape=(100, 100))
    picture(source / "blocked.png")
    (out / "blocked.png.msgpack").mkdir(parents=True)
    result = call("run", "Gaussian3x3", source, "-o", out, "--decode-limit", "4K")
    assert result.exit_code == 1
    assert result.stdout.startswith("1 done, 0 up to date, 0 skipped, 6 failed")
    causes = dict(line.removeprefix(f"{source}/").split(": ", 1) for line in result.stderr.splitlines())
    assert "cut short" in causes["cut.png"]
    assert "empty" in causes["empty.tif"]
    assert "--axes" in causes["colour.npy"]
    assert "float64" in causes["doubles.npy"]
    assert "limit of 4.0 KiB" in causes["large.png"]
    assert "Is a directory" in causes["blocked.png"]
    assert outputs(out) == ["good.png.msgpack"]
    assert_array_equal(load(out / "good.png.msgpack"), blurred(pixels))


@pytest.mark.parametrize("terminal", [False, True])
def test_names_print_as_plain_text(source, out, monkeypatch, terminal):
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
    (source / "[red]a[bold] :smile: \x1b]0;title\x07\n\u202e.png").touch()
    result = call("run", "edges", source, "-o", out)
    assert r"[red]a[bold] :smile: \x1b]0;title\x07\n\u202e.png: the file is empty" in result.stderr
    assert ("1/1" in result.stderr) == terminal


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("edges missing.png", "missing.png: No such file"),
        ("edges in -o in", "both an input and the output"),
        ("edges in -o in/a.png", "cannot use in/a.png as the output folder"),
        ("edges in --output=", "it is empty"),
        ("sobel3x3 in", "did you mean Sobel3x3"),
        ("missing.py:op in", "no file"),
        ("missing_module:op in", "No module named"),
        ("edges in --format gif", "gif"),
        ("edges in --set border", "key=value"),
        ("edges in --set border=wrap", "one of replicate, reflect"),
        ("edges in --set size=3", "takes: border, constant"),
        ("Threshold in", "'threshold'"),
        ("Threshold in --set threshold=high", "must be a number"),
        ("MatMul in --with missing.npy", "missing.npy: No such file"),
        ("edges in --memory-limit lots", "512MiB"),
        ("edges in --timeout -1", "positive number"),
        ("edges in --device cpu:99", "cpu:99"),
        ("edges in --device cpu --device cpu,cpu:98", "no device 'cpu:98'"),
        ("edges in --trace nowhere/trace.json", "nowhere/trace.json"),
    ],
)
def test_a_wrong_call_has_status_2_and_does_nothing(source, out, monkeypatch, arguments, message):
    picture(source / "a.png")
    monkeypatch.chdir(source.parent)
    result = call("run", "-o", out, *arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert not out.exists()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("streamed", [False, True])
def test_the_formats_hold_the_same_outputs(source, out, monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr(processing, "_SMALL_BYTES", 0)
        monkeypatch.setattr(processing, "_STREAMED_BYTES", 0)
    picture(source / "a.png")
    for file_format in ("msgpack", "npy", "tiff", "png"):
        run("edges", source, "-o", out, "--format", file_format)
    assert len(outputs(out)) == 7
    assert sorted(path.name for path in (out / ".clspool").iterdir()) == ["journal.jsonl", "lock"]
    magnitude, phase = load(out / "a.png.msgpack")
    for index, expected in enumerate([magnitude, phase]):
        assert_array_equal(np.load(out / f"a.png.{index}.npy"), expected, strict=True)
        assert_array_equal(tifffile.imread(out / f"a.png.{index}.tiff"), expected, strict=True)
    stretched = (magnitude - magnitude.min()) / np.ptp(magnitude) * 255
    assert np.abs(np.asarray(Image.open(out / "a.png.0.png")) - stretched).max() <= 0.5001
    assert_array_equal(Image.open(out / "a.png.1.png"), phase)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("file_format", ["msgpack", "npy", "tiff"])
def test_any_shape_survives_being_written_and_read_back(source, tmp_path, file_format):
    shapes = [(), (7,), (3, 1), (5, 6, 1), (5, 6, 3), (3, 5, 6), (1, 5, 6), (2, 5, 6, 4), (2, 3, 5, 6)]
    for index, shape in enumerate(shapes):
        np.save(source / f"{index}.npy", np.asarray(noise(*shape, dtype=np.uint16), ">u2", order="F"))
    flip = ["SimpleKernel", "--set", "expression=x ^ 1"]
    run(*flip, source, "-o", tmp_path / "once", "--format", file_format)
    run(*flip, tmp_path / "once", "-o", tmp_path / "twice")
    for name, shape in zip(outputs(tmp_path / "twice"), shapes, strict=True):
        assert_array_equal(load(tmp_path / "twice" / name), noise(*shape, dtype=np.uint16), strict=True)


def test_an_empty_array_is_no_picture(source, out):
    np.save(source / "a.npy", np.zeros((0, 9), np.uint8))
    assert "--format npy" in run("edges", source, "-o", out, "--format", "tiff", status=1)["failures"][0]["error"]
    run("edges", source, "-o", out, "--format", "npy")
    assert np.load(out / "a.npy.0.npy").shape == (0, 9)


def test_runs_chain(source, tmp_path):
    picture(source / "a.png")
    for step, operator in enumerate(["Gaussian3x3", "Sobel3x3", "MagnitudePhase"]):
        run(operator, tmp_path / str(step - 1) if step else source, "-o", tmp_path / str(step))
    run("edges", source, "-o", tmp_path / "edges")
    assert_array_equal(load(tmp_path / "2/a.png.msgpack.msgpack.msgpack"), load(tmp_path / "edges/a.png.msgpack"))


def test_colour_is_kept_or_made_grey_on_request(source, out):
    image = Image.fromarray(noise(9, 11, 3))
    image.save(source / "a.png")
    run("Gaussian3x3", source, "-o", out, "--set", "channels_last=true")
    assert_array_equal(load(out / "a.png.msgpack"), blurred(np.asarray(image)))
    run("Gaussian3x3", source, "-o", out, "--grey")
    assert_array_equal(load(out / "a.png.msgpack"), blurred(np.asarray(image.convert("L"))))


def test_with_adds_a_constant_and_an_npz_holds_a_whole_job(source, out, tmp_path):
    a, b = noise(4, 5), noise(4, 2, seed=1)
    np.save(source / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    np.savez(tmp_path / "both.npz", a, b)
    run("Concatenate", source, "--with", tmp_path / "b.npy", "-o", out)
    run("Concatenate", tmp_path / "both.npz", "-o", out)
    assert_array_equal(load(out / "a.npy.msgpack"), np.hstack([a, b]))
    assert_array_equal(load(out / "both.npz.msgpack"), np.hstack([a, b]))


@pytest.mark.slow
def test_an_endless_kernel_costs_only_its_file(source, out, tmp_path):
    (tmp_path / "op.py").write_text(
        "from clspool import kernels as k\n"
        "SOURCE = 'kernel void f(volatile global const uchar *x, global uchar *y) { while (*x == 1); *y = *x; }'\n"
        "op = k.CustomKernel(SOURCE, 'f', outputs=lambda x: x)\n"
    )
    for value in range(4):
        np.save(source / f"{value}.npy", np.array([value], np.uint8))
    command = [f"{tmp_path}/op.py:op", "-o", out, "--device", "cpu"]
    run(*command, source / "0.npy")  # compiles it
    summary = run(*command, source, "--timeout", 4, status=1)
    assert counts(summary) == {"done": 2, "up_to_date": 1, "failed": 1}
    assert summary["failures"][0]["file"].endswith("1.npy")
    assert "timeout of 4 s" in summary["failures"][0]["error"]


@pytest.mark.parametrize(
    "text, size", [("4096", 4096), ("1MiB", 1 << 20), ("1.5g", 3 << 29), ("2 MB", 2_000_000), ("7B", 7)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_help_loads_no_driver_and_no_image_library():
    script = "import sys, clspool.commands.cli; print({'PIL', 'tifffile', 'pyopencl', 'distributed'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_single_bool_is_one_pixel_of_a_tiff(source, out):
    np.save(source / "a.npy", np.array([True]))
    run("Concatenate", source, "-o", out, "--format", "tiff")
    assert tifffile.imread(out / "a.npy.0.tiff").tolist() == [[True]]
