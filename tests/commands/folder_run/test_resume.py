"""Nothing lost, and nothing stale."""

import errno
import fcntl
import functools
import itertools
import json
import os
import random
import resource
import shutil
import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clspool
from clspool.commands.folder_run import on_threads, processing
from tests.commands.support import (
    Killed,
    blurred,
    call,
    contents,
    counts,
    fail_writes_from,
    load,
    outputs,
    picture,
    run,
    start,
)

FILES = 500


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """A command on many files, some with equal names and one broken, and the folder that it leaves."""
    top = tmp_path_factory.mktemp("night")
    for index in range(FILES):
        picture(top / f"day{index % 2}/well{index % 3}/{index // 6}.png", index)
    (top / "day0/broken.png").touch()
    command = ["edges", top / "day0", top / "day1", "--format", "npy"]
    out = tmp_path_factory.mktemp("unbroken") / "out"  # as far from the inputs as each test's own
    run(*command, "-o", out, status=1)
    return command, contents(out)


def wait_for_outputs(process, folder, count):
    wells = [folder / f"well{index}" for index in range(3)]
    while process.poll() is None and sum(len(os.listdir(well)) for well in wells if well.exists()) < count:  # noqa: PTH208
        time.sleep(0.005)


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(night, out):
    command, unbroken = night
    moments = random.Random(6)
    for count in sorted(moments.sample(range(2 * FILES - 300), 4)):
        with start(*command, "-o", out) as process:
            wait_for_outputs(process, out, count)
            time.sleep(moments.random() / 200)
            process.kill()
        assert all((out / name).read_bytes() == unbroken[name] for name in outputs(out))
    finished = len(outputs(out)) // 2
    assert run(*command, "-o", out, status=1)["up_to_date"] >= finished - 1 > 0
    assert contents(out) == unbroken


@pytest.mark.slow
def test_ctrl_c_gives_status_130_and_the_run_resumes(night, out):
    command, unbroken = night
    with start(
        *command, "-o", out, "--json", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_for_outputs(process, out, 20)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in stderr
    summary = json.loads(stdout)
    assert summary["stopped"] == "interrupted"
    assert 0 < summary["done"] < FILES
    assert run(*command, "-o", out, status=1)["up_to_date"] >= summary["done"]
    assert contents(out) == unbroken


@pytest.mark.slow
def test_a_second_run_waits_for_the_first(night, out):
    command, unbroken = night
    (out / ".clspool").mkdir(parents=True)
    with (out / ".clspool/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [start(*command, "-o", out, "--json") for _ in range(2)]
        notices = [process.stderr.readline() for process in processes]
        assert not outputs(out)
    summaries = [json.loads(process.communicate()[0]) for process in processes]
    assert all(notice.startswith("Waiting for another run") for notice in notices)
    assert sorted(summary["done"] for summary in summaries) == [0, FILES]
    assert contents(out) == unbroken


@pytest.mark.slow
def test_a_journal_that_cannot_grow_stops_the_run(night, out):
    """The system refuses to write beyond a size, in the middle of a line, as on a full disk."""
    command, unbroken = night
    with start(*command, "-o", out) as process:
        wait_for_outputs(process, out, 1)  # the driver has files of its own to write first
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
        stderr = process.communicate()[1]
    assert process.returncode == 1
    assert "File too large. The same command continues" in stderr
    assert run(*command, "-o", out, status=1)["up_to_date"]
    assert contents(out) == unbroken


def test_no_room_for_the_compiler_is_a_message_and_no_abort(source, out):
    picture(source / "a.png")
    clspool.devices()  # or else the self-test would meet the limit first
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (300_000, 300_000))
    with start("edges", source, "-o", out, "--device", "cpu", preexec_fn=limit) as process:
        stderr = process.communicate()[1]
    assert process.returncode == 1
    assert "File too large; make room, or set POCL_CACHE_DIR" in stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=["killed", "full"])
@pytest.mark.usefixtures("one_engine")
def test_a_change_of_operator_can_stop_at_every_step(source, out, tmp_path, monkeypatch, error):
    """Both operators write files of the same names and sizes, so only the journal can tell them apart."""
    picture(source / "sub/a.png")
    old, new = (["Sobel3x3", source, "--format", "npy", "--set", f"border={b}"] for b in ("reflect", "replicate"))
    run(*old, "-o", tmp_path / "old")
    run(*new, "-o", tmp_path / "new")

    for last in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old", out)
        with monkeypatch.context() as patch:
            taken = fail_writes_from(last, error, patch)
            try:
                result = call("run", *new, "-o", out)
                assert result.exit_code == 0 or "No space left on device" in result.stderr
            except Killed:
                pass
        if next(taken) <= last:
            break
        again = shutil.copytree(out, tmp_path / f"again{last}")
        run(*old, "-o", out)
        assert contents(out) == contents(tmp_path / "old")
        run(*new, "-o", again)
        assert contents(again) == contents(tmp_path / "new")
    assert last >= 10


@pytest.fixture
def blur(source, out):
    picture(source / "a.png", 1)
    picture(source / "b.png", 2)
    run("Gaussian3x3", source, "-o", out)
    return lambda *options, status=0: counts(run("Gaussian3x3", source, "-o", out, *options, status=status))


def test_only_options_that_shape_the_result_redo_it(blur):
    assert blur("--memory-limit", "1G", "--timeout", "60", "--device", "all") == {"up_to_date": 2}
    assert blur("--force") == {"done": 2}
    assert blur("--set", "border=reflect") == {"done": 2}
    assert blur() == {"done": 2}


def test_a_changed_input_is_redone_even_with_its_old_size_and_time(blur, source, out):
    before = (source / "a.png").stat()
    pixels = picture(source / "a.png", 3)
    os.utime(source / "a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (source / "a.png").stat().st_size == before.st_size
    assert blur() == {"done": 1, "up_to_date": 1}
    assert_array_equal(load(out / "a.png.msgpack"), blurred(pixels))


def test_a_link_that_is_pointed_at_a_twin_is_redone(source, out, tmp_path):
    """Files written within one tick of the clock have equal times, as two names of one file do."""
    picture(tmp_path / "a.png")
    (tmp_path / "b.png").hardlink_to(tmp_path / "a.png")
    for target in ("a.png", "b.png"):
        (source / "link.png").unlink(missing_ok=True)
        (source / "link.png").symlink_to(tmp_path / target)
        assert counts(run("Gaussian3x3", source, "-o", out)) == {"done": 1}


def test_a_slow_file_is_in_place_before_the_next_ones_end(source, out, monkeypatch):
    read = processing.FileProcessor._read

    def read_after_the_first_is_in_place(self, task, reservation):
        give_up = time.monotonic() + 30
        while task.record.name == "b.png" and not (out / "a.png.msgpack").exists():
            assert time.monotonic() < give_up
            time.sleep(0.005)
        return read(self, task, reservation)

    picture(source / "a.png")
    picture(source / "b.png")
    monkeypatch.setattr(on_threads, "_GROUP_SECONDS", 0)
    monkeypatch.setattr(processing, "_SMALL_BYTES", 0)
    monkeypatch.setattr(processing.FileProcessor, "_read", read_after_the_first_is_in_place)
    assert counts(run("Gaussian3x3", source, "-o", out)) == {"done": 2}


def test_a_missing_or_cut_output_is_redone(blur, out):
    before = contents(out)
    (out / "a.png.msgpack").unlink()
    os.truncate(out / "b.png.msgpack", 100)
    assert blur() == {"done": 2}
    assert contents(out) == before


@pytest.mark.parametrize("keep_journal", [True, False])
def test_an_input_that_now_fails_loses_its_old_output(blur, source, out, keep_journal):
    (source / "a.png").write_text("overwritten")
    if not keep_journal:
        shutil.rmtree(out / ".clspool")
    assert blur(status=1)["failed"] == 1
    assert outputs(out) == ["b.png.msgpack"]
    assert blur(status=1) == {"up_to_date": 1, "failed": 1}


def test_outputs_that_the_new_operator_lacks_are_removed(source, out):
    pixels = picture(source / "a.png")
    run("Sobel3x3", source, "-o", out, "--format", "npy")
    run("Gaussian3x3", source, "-o", out, "--format", "npy")
    assert outputs(out) == ["a.png.0.npy"]
    assert_array_equal(np.load(out / "a.png.0.npy"), blurred(pixels))


def test_a_cut_or_damaged_journal_costs_only_work(blur, out):
    before, path = contents(out), out / ".clspool/journal.jsonl"
    whole = path.read_bytes()
    cuts = [(whole[:-9], 1), (whole[:5], 2), (b"", 2), (whole + b"{", 0)]
    for damaged, redone in [*cuts, (whole + b"\0\0\0\n", 2), (whole.replace(b'"sizes":[', b'"sizes":[null,'), 2)]:
        path.write_bytes(damaged)
        assert blur().get("done", 0) == redone
        assert contents(out) == before


def test_the_journals_format(blur, source, out):
    header, first, _ = map(json.loads, (out / ".clspool/journal.jsonl").read_text().splitlines())
    status = (source / "a.png").stat()
    assert header == {"version": 1}
    assert len(first.pop("recipe")) == 32
    assert first == {
        "name": "a.png",
        "format": "msgpack",
        "input": str(source / "a.png"),
        "route": "../in/a.png",
        "stamp": {
            "size": status.st_size,
            "mtime_ns": status.st_mtime_ns,
            "ctime_ns": status.st_ctime_ns,
            "inode": status.st_ino,
        },
        "sizes": [(out / "a.png.msgpack").stat().st_size],
    }


def test_a_journal_of_a_later_version_is_left_alone(blur, source, out):
    (out / ".clspool/journal.jsonl").write_text('{"version": 2}\nnew')
    before = contents(out)
    result = call("run", "Gaussian3x3", source, "-o", out)
    assert result.exit_code == 2
    assert "format version 2" in result.stderr
    assert contents(out) == before
