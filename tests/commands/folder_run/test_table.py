"""`--table`: its content, its resuming, and what it never replaces."""

import codecs
import contextlib
import csv
import errno
import io
import itertools
import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage.measure import regionprops_table

from clspool.commands.folder_run import processing, rows
from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.journal import JournalRecord
from clspool.commands.folder_run.stamps import FileStamp
from clspool.commands.folder_run.table import Entry, open_table
from clspool.errors import FormatError
from tests.commands.support import Killed, call, contents, counts, fail_writes_from, load, noise, outputs, picture, run

pytestmark = pytest.mark.usefixtures("one_engine")

OPERATORS = """
from clspool import kernels as k

named = k.pipeline(lambda x: {"first": x[0, 0], "image": x, "top": x[0]})
unnamed = k.pipeline(lambda x: (x[0, 0], x, x[0]))
only_rows = k.pipeline(lambda x: {"first": x[0, 0], "top": x[0]})
unequal = k.pipeline(lambda x: {"top": x[0], "left": x[:, 0]})
by_width = k.pipeline(lambda x: {f"of {x.shape[1]}": x[0, 0]})
clash = k.pipeline(lambda x: {"file": x[0, 0]})
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.py").write_text(OPERATORS)


def read(path="t.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def tabulate(*options, operator="named", status=0):
    return counts(run(f"ops.py:{operator}", "in", "-o", "out", "--table", "t.csv", *options, status=status))


def expected(source):
    images = {str(path.relative_to(source)): np.asarray(Image.open(path)) for path in sorted(source.rglob("*.png"))}
    return [["file", "first", "top"], *([name, str(x[0, 0]), str(each)] for name, x in images.items() for each in x[0])]


def parsed(name, **columns):
    _, *lines = rows.encode_rows(name, {key: np.asarray(values) for key, values in columns.items()})
    return list(csv.reader(io.StringIO(b"".join(lines).decode(), newline="")))


@pytest.mark.parametrize(
    "name",
    [
        *("=1+1.png", "+a.png", "-a.png", "@a.png", "\ta.png", "\r=a", " =a", "\uff1d1+1", "'a.png", "#N/A"),
        *(
            "1e5",
            "007",
            "3-4",
            "1/2",
            "1.5",
            "(5)",
            "$5",
            "12:30",
            "3pm",
            "2024-05-01T12:00Z",
            "SEPT2",
            "1-mar",
            "TRUE",
        ),
    ],
)
def test_what_a_spreadsheet_would_convert_gets_an_apostrophe(name):
    assert parsed(name, x=1) == [[f"'{name}", "1"]]
    assert next(csv.reader(io.StringIO(rows.encode_header([name]).decode(), newline=""))) == ["file", f"'{name}"]


@pytest.mark.parametrize(
    "name", ["007.png", "3-4.tif", 'a,"b".png', "a\nb\r.png", "ночь.png", "p99", "centroid-0", "may"]
)
def test_other_names_stay_as_they_are(name):
    assert parsed(name, x=1) == [[name, "1"]]


def test_bytes_that_are_not_utf8_become_escapes():
    assert parsed(os.fsdecode(b"a\xff.png"), x=1) == [[r"a\xff.png", "1"]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint64", "complex64"])
def test_numbers_read_back_exactly(dtype, monkeypatch):
    monkeypatch.setattr(rows, "_ROWS_AT_ONCE", 7)
    values = np.frombuffer(noise(800).tobytes(), dtype)
    parse = {"f": float, "c": complex}.get(values.dtype.kind, int)
    table = parsed("a", values=values, lone=values[0])
    assert_array_equal(
        [[parse(cell) for cell in row[1:]] for row in table], [[x, values[0].item()] for x in values.tolist()]
    )


def test_columns_must_be_equally_long_and_may_be_empty():
    assert parsed("a", x=[], count=0) == []
    with pytest.raises(FormatError, match="but x has 1, y has 2"):
        parsed("a", x=[1], y=[1, 2])


@pytest.mark.parametrize("is_streamed", [False, True])
def test_other_outputs_are_written_as_usual(source, out, monkeypatch, is_streamed):
    if is_streamed:
        monkeypatch.setattr(processing, "_SMALL_BYTES", 0)
        monkeypatch.setattr(processing, "_STREAMED_BYTES", 0)
    pixels = picture(source / "a.png")
    tabulate()
    assert read() == expected(source)
    assert list(load(out / "a.png.msgpack")) == ["image"]
    tabulate("--format", "npy", operator="unnamed")
    assert read() == [["file", "output0", "output2"], *expected(source)[1:]]
    assert outputs(out) == ["a.png.1.npy", "a.png.msgpack"]
    assert_array_equal(np.load(out / "a.png.1.npy"), pixels)


@pytest.mark.parametrize("operator", ["named", "only_rows"])
def test_the_table_follows_its_inputs(source, out, operator):
    def check(**states):
        assert tabulate(operator=operator, status=int("failed" in states)) == states

    for seed, name in enumerate(["b.png", "d/a.png", "e.png"]):
        picture(source / name, seed)
    run(f"ops.py:{operator}", "in", "-o", "out")
    without_table = contents(out)
    check(done=3)
    assert read() == expected(source)
    Path("t.csv").unlink()
    check(up_to_date=3)
    assert read() == expected(source)

    picture(source / "a.png", 4)
    picture(source / "b.png", 5)
    (source / "e.png").unlink()
    check(done=2, up_to_date=1)
    assert read() == expected(source)

    (source / "b.png").write_text("damaged")
    check(up_to_date=2, failed=1)
    (source / "b.png").unlink()
    assert read() == expected(source)

    for path in (out / ".clspool/rows").iterdir():
        os.truncate(path, 30)
    check(done=2)
    assert read() == expected(source)

    run(f"ops.py:{operator}", "in", "-o", "out")
    assert (out / "d/a.png.msgpack").read_bytes() == without_table["d/a.png.msgpack"]
    assert len(list((out / ".clspool/rows").iterdir())) == 1  # of e.png, which no run has been given since


def test_utf8_is_marked_for_excel_and_ascii_is_not(source):
    picture(source / "a.png")
    summary = run("ops.py:named", "in", "-o", "out", "--table", "new/t.csv")
    assert summary["table"] == "new/t.csv"
    assert Path("new/t.csv").read_bytes().startswith(b'file,first,top\n"a.png",')
    picture(source / "ночь.png")
    assert "the table in new/t.csv" in call("run", "ops.py:named", "in", "-o", "out", "--table", "new/t.csv").stdout
    assert Path("new/t.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert read("new/t.csv") == expected(source)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "operator, cause",
    [
        ("ops.py:clash", "an output is called 'file'"),
        ("ops.py:unequal", "but top has 30, left has 20"),
        ("Erode", "there are only (20, 30)"),
    ],
)
def test_outputs_that_make_no_table_fail_their_file(source, out, operator, cause):
    picture(source / "a.png")
    assert cause in run(operator, "in", "-o", "out", "--table", "t.csv", status=1)["failures"][0]["error"]
    assert (read(), outputs(out)) == ([["file"]], [])


def test_a_file_with_other_columns_fails_in_every_run(source):
    first = picture(source / "a.png")[0, 0]
    picture(source / "b.png", shape=(20, 31))
    for state in ("done", "up_to_date"):
        summary = run("ops.py:by_width", "in", "-o", "out", "--table", "t.csv", status=1)
        assert counts(summary) == {state: 1, "failed": 1}
        assert "are of 31, but the table has those of in/a.png: of 30" in summary["failures"][0]["error"]
        assert read() == [["file", "of 30"], ["a.png", str(first)]]


@pytest.mark.parametrize(
    "table, reason",
    [
        ("in/a.png", "not a table"),
        ("link.csv", "not a table"),
        ("ops.py", "not a table"),
        ("plate.csv", "not a table"),
        ("in", "it is an input"),
        ("empty", "it is an input"),
        ("pipe", "not a table"),
        ("in/new.png", "name of an input or output"),
        ("out/a.png.msgpack", "name of an input or output"),
        ("out", "the output folder needs"),
        ("out/.clspool/journal.jsonl", "the output folder needs"),
        ("plate.csv/t.csv", "not a folder"),
    ],
)
def test_the_table_replaces_nothing_else(source, tmp_path, table, reason):
    picture(source / "a.png")
    Path("link.csv").symlink_to("in/a.png")
    Path("plate.csv").write_text("file,treatment\na.png,none\n")
    Path("empty").touch()
    os.mkfifo("pipe")
    before = contents(tmp_path)
    result = call("run", "ops.py:named", "in", "empty", "-o", "out", "--table", table, "--force")
    assert (result.exit_code, contents(tmp_path)) == (2, before)
    assert reason in result.stderr


def test_a_file_that_takes_the_tables_place_during_the_run_is_kept(source, monkeypatch):
    picture(source / "a.png")
    read_file = processing.FileProcessor._read

    def read_while_another_writes(*arguments):
        Path("t.csv").write_text("notes")
        return read_file(*arguments)

    monkeypatch.setattr(processing.FileProcessor, "_read", read_while_another_writes)
    assert "another program" in run("ops.py:named", "in", "-o", "out", "--table", "t.csv", status=1)["stopped"]
    assert read() == [["notes"]]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=["killed", "full"])
def test_the_table_is_whole_or_absent_wherever_a_run_stops(source, out, tmp_path, monkeypatch, error):
    picture(source / "a.png", 1)
    picture(source / "b.png", 2)
    tabulate()
    old, _ = read(), shutil.copytree(out, "old/out")
    shutil.copy("t.csv", "old")
    picture(source / "a.png", 3)
    tabulate()
    unbroken = contents(tmp_path)

    for last in itertools.count():
        shutil.rmtree(out)
        shutil.copytree("old", ".", dirs_exist_ok=True)
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            taken = fail_writes_from(last, error, patch)
            result = call("run", "ops.py:named", "in", "-o", "out", "--table", "t.csv")
            assert result.exit_code == 0 or "No space left on device" in result.stderr
        if next(taken) <= last:
            break
        assert not Path("t.csv").exists() or read() == expected(source) or (read() == old and last < 3)
        tabulate()
        assert contents(tmp_path) == unbroken
    assert last >= 10


def test_memory_does_not_grow_with_the_inputs(tmp_path):
    class Folder:
        """Gives every name the same rows."""

        path = drafts = tmp_path
        journal = property(lambda self: self)

        def get(self, name, file_format):
            return JournalRecord(name, file_format, "", "", FileStamp(), "", rows=1)

        def rows_file(self, record):
            return "rows"

    Path("rows").write_bytes(b"".join(rows.encode_rows("a", {"x": np.arange(20)})))
    tracemalloc.start()
    try:
        with open_table(Path("t.csv"), Folder(), Format.NPY) as table:
            table.add(Entry("first", "first", False))
            tracemalloc.reset_peak()
            for index in range(6000):
                table.add(Entry(f"{index:0300}", "", False))
            table.write(pytest.fail)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(read()) == 1 + 6001 * 20
    assert peak < 6000 * 300 / 2


def test_a_table_is_added_to_a_folder_of_the_first_release(tmp_path):
    top = shutil.copytree(Path(__file__).parents[2] / "stored/0.1.0/run", tmp_path / "run")
    command = "ops.py:only_rows", top / "day2", "-o", top / "out", "--table", "t.csv"
    assert [counts(run(*command)) for _ in range(2)] == [{"done": 1}, {"up_to_date": 1}]
    assert {row[0] for row in read()[1:]} == {"a.png~683db083"}
    assert json.loads((top / "out/.clspool/journal.jsonl").read_text().splitlines()[0]) == {"version": 1}


@pytest.mark.slow
def test_from_pictures_to_measured_regions(source):
    images = {"a.png": picture(source / "a.png", 1), "b.png": picture(source / "b.png", 2, (33, 17))}
    Image.fromarray(np.zeros((20, 30), np.uint8)).save(source / "blank.png")
    properties = "label", "area", "centroid", "intensity_mean"
    steps = "Threshold", "--set", "threshold=180", "--then", "label", "--then", "RegionProps"
    summary = run(*steps, "--set", f"properties={','.join(properties)}", "in", "-o", "out", "--table", "t.csv")
    header, *table = read()
    assert (counts(summary), {row[0] for row in table}) == ({"done": 3}, set(images))
    for name, image in images.items():
        reference = regionprops_table(scipy.ndimage.label(image > 180)[0], image, properties)
        assert header == ["file", *reference]
        assert_allclose(np.float64([row[1:] for row in table if row[0] == name]).T, list(reference.values()))
