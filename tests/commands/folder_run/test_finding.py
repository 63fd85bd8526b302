"""Which files a run takes, under which names, and what it says about the others."""

import errno
import os
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from clspool.commands.folder_run.finding import find
from tests.commands.support import blurred, call, counts, load, outputs, picture, run


@pytest.fixture(autouse=True)
def work_beside_the_inputs(source, monkeypatch):
    monkeypatch.chdir(source.parent)


def make(*entries):
    """Empty files, and links written as `link -> target`."""
    for entry in entries:
        name, _, target = entry.partition(" -> ")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(target) if target else Path(name).touch()


def taken(*inputs, output="out"):
    Path(output).mkdir(exist_ok=True)
    found = find([*map(Path, inputs)], Path(output))
    return [each.relative for each in found if not (each.skipped or each.error or each.same_as)]


def reasons(summary):
    assert summary["skipped"] == len(summary["skipped_files"])
    return {each["file"]: each["reason"] for each in summary["skipped_files"]}


@pytest.mark.parametrize(
    ("entries", "inputs", "expected"),
    [
        (["in/z/a", "in/latest -> z"], "in", ["z/a"]),
        (["in/z", "in/a -> z", "in/b -> a"], "in", ["z"]),
        (["in/p/a", "in/q/b", "in/p/q -> ../q", "in/q/p -> ../p"], "in", ["p/a", "q/b"]),
        (["far/a", "in/y -> ../far", "in/x -> ../far", "in/a -> ../far/a"], "in", ["x/a"]),
        (["far/sub/a", "far/b", "in/x -> ../far/sub", "in/y -> ../far"], "in", ["x/a", "y/b"]),
        (["far/a", "in/y -> ../far/a", "in/x -> ../far/a"], "in", ["x"]),
        (["in/.store/a", "in/.b", "in/x -> .store/a", "in/y -> .b"], "in", ["x", "y"]),
        (["in/a", "b", "in/up -> .."], "in", ["a", "up/b"]),
        (["other/z", "in/a -> ../other/z", "in/b -> ../other"], "in other", ["z"]),
        (["in/z", "in/a -> z"], "in/a in/z", ["z"]),
        (["in/z", "in/a -> z"], "in/a in", ["z"]),
        (["far/z", "in/a -> ../far/z", "in/b"], "in/a in in/a", ["a", "b"]),
        (["far/z", "in/b -> ../far"], "far/z in", ["z"]),
        (["in/sub/a", "in/b"], "in/sub in in/sub/a", ["a", "b"]),
        (["in/.cache/a", "in/.b"], "in in/.cache in/.b", ["a", ".b"]),
        (["out/sub/a", "in/x -> ../out/sub", "in/y -> ../out/sub/a", "in/z -> ../out/later"], "in", []),
        (["out/sub/a", "in/up -> .."], "in", []),
        (["out/raw/.store/a", "out/raw/x -> .store/a"], "out/raw", ["x"]),
    ],
)
def test_each_file_is_taken_once_and_by_its_own_name_if_it_has_one(entries, inputs, expected):
    make(*entries)
    assert taken(*inputs.split()) == expected


def test_hard_links_are_files_of_their_own():
    make("in/a")
    Path("in/b").hardlink_to("in/a")
    assert taken("in") == ["a", "b"]


def test_a_file_behind_more_links_than_the_system_follows_is_done(out):
    make("in/n -> ../0", *(f"{index}/n -> ../{index + 1}" for index in range(50)))
    pixels = picture(Path("50/a.png"))
    assert counts(run("Gaussian3x3", "in", "-o", out)) == {"done": 1}
    assert_array_equal(load(out / ("n/" * 51 + "a.png.msgpack")), blurred(pixels))


def test_every_skipped_file_has_its_reason(source, out):
    picture(source / "a.png")
    make("in/.git/config", "in/empty", "in/copy.png -> a.png")
    make("in/gone -> nowhere", "in/loop -> loop", "in/null.png -> /dev/null", "in/last.png -> ../out/a.png.0.png")
    (source / "notes.txt").write_text("not data")
    os.mkfifo(source / "pipe")
    for state in ("done", "up_to_date"):
        summary = run("Gaussian3x3", "in", "-o", out, "--format", "png")
        assert counts(summary) == {state: 1, "skipped": 9}
        assert reasons(summary) == {
            "in/.git": "it is hidden",
            "in/copy.png": f"it is the same file as {source}/a.png",
            "in/empty": "the file is empty",
            "in/gone": "it is a broken link",
            "in/last.png": "it links into the output folder",
            "in/loop": "it is a broken link",
            "in/notes.txt": "it is not a kind of file that clspool reads",
            "in/null.png": "it is a pipe, a socket or a device",
            "in/pipe": "it is a pipe, a socket or a device",
        }


def test_the_terminal_names_a_few_skipped_files_and_the_kinds_of_the_rest(out):
    make("in/.DS_Store", "in/[red]\x1b[2J\n.txt", "in/z.HEIC", "in/z.nii.gz", "in/z.\x07", "in/zz")
    make(*(f"in/{name}" for index in range(100) for name in (f"a{index}.txt", f"b.{index}")))
    lines = call("run", "edges", "in", "-o", out).stderr.splitlines()
    assert lines[0] == r"Skipped in/[red]\x1b[2J\n.txt: the file is empty"
    assert lines[5:] == [
        "Skipped 201 more, which --json lists: 100 numbered, 96 .txt, "
        r"1 .\x07, 1 .heic, 1 .nii.gz, 1 without a suffix, 1 hidden"
    ]


@pytest.mark.parametrize("inputs", ["in/notes.txt", "in in/notes.txt", "in in/link"])
def test_a_named_file_that_cannot_be_read_fails_and_is_skipped_again_later(out, inputs):
    make("in/link -> notes.txt")
    Path("in/notes.txt").write_text("not data")
    summary = run("edges", *inputs.split(), "-o", out, status=1)
    assert [each["file"] for each in summary["failures"]] == inputs.split()[-1:]
    assert counts(run("edges", "in", "-o", out)) == {"skipped": 2}


def test_a_folder_that_cannot_be_listed_fails_once(source, out, monkeypatch):
    def scandir(path, original=os.scandir):
        if str(path).endswith("locked"):  # permissions would not stop root
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(path)

    make("in/locked/a.png", "in/again -> locked")
    monkeypatch.setattr(os, "scandir", scandir)
    failures = run("edges", "in", "-o", out, status=1)["failures"]
    assert failures == [{"file": "in/locked", "error": "cannot list the folder: Permission denied"}]


@pytest.fixture
def remove_deep_folders(tmp_path):
    yield
    subprocess.run(["rm", "-rf", tmp_path / "in", tmp_path / "out"], check=True)  # shutil.rmtree recurses


@pytest.mark.mostly_slow
@pytest.mark.skipif(os.pathconf("/", "PC_PATH_MAX") < 4096, reason="the system allows no such path")
@pytest.mark.usefixtures("remove_deep_folders")
@pytest.mark.parametrize(("below_input", "below_output"), [(1200, 0), (0, 1200)])
def test_depth_is_no_limit(below_input, below_output):
    name, out = "d/" * below_input + "a.png", "out/" + "d/" * below_output
    subprocess.run(["mkdir", "-p", "in/" + "d/" * below_input], check=True)
    pixels = picture(Path("in", name))
    assert counts(run("Gaussian3x3", "in", "-o", out)) == {"done": 1}
    assert counts(run("Gaussian3x3", "in", "-o", out)) == {"up_to_date": 1}
    assert counts(run("Gaussian3x3", "in", "-o", out, "--force")) == {"done": 1}
    assert_array_equal(load(Path(out, f"{name}.msgpack")), blurred(pixels))


@pytest.mark.usefixtures("remove_deep_folders")
def test_a_path_beyond_the_systems_limit_fails_by_name(source, out, monkeypatch):
    picture(source / "z.png")
    monkeypatch.chdir(source)
    while len(str(Path.cwd())) < os.pathconf("/", "PC_PATH_MAX") - 200:
        Path("d" * 100).mkdir()
        monkeypatch.chdir("d" * 100)
    make("e" * 250 + "/a.png", "f" * 250, "g" * 250 + " -> nowhere")
    monkeypatch.chdir(source.parent)
    summary = run("Gaussian3x3", "in", "-o", out, status=1)
    assert counts(summary) == {"done": 1, "failed": 3}
    assert all("long" in each["error"] for each in summary["failures"])
    assert outputs(out) == ["z.png.msgpack"]
