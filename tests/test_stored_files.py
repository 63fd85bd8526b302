"""Today's code opens the files that earlier releases wrote. tests/stored/README.md says how each was made."""

import contextlib
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.journal import Journal
from clspool.kernels.authoring.target import Choice, Target
from clspool.workers.tuning import tuning_file
from tests.commands.support import call, contents, counts, load, run
from tests.kernels.harness import assert_same

STORED = Path(__file__).parent / "stored" / "0.1.0"
NAMES = ["a.png", "a.png~683db083", "ночь/b.png"]
# Each input picture rises by 10 a column and by 40 a row.
GRADIENTS = np.int16([[40, 80, 80, 40]] * 3), np.int16([[160] * 4, [320] * 4, [160] * 4])


def test_a_tensor():
    tensor = clspool.unpack((STORED / "tensor.msgpack").read_bytes())
    assert_same(tensor, np.arange(-6, 6, dtype=np.float32).reshape(3, 4) / 4)


def test_a_result_with_outputs():
    result = clspool.Result.unpack((STORED / "result_with_outputs.msgpack").read_bytes())
    assert (result.id, result.device, result.error) == (["frame", 7], "cpu:0", None)
    assert_same(result.outputs, (np.int16([[5, 0], [10, 2]]), np.uint8([[38, 0], [102, 192]])))


def test_a_result_with_an_error():
    result = clspool.Result.unpack((STORED / "result_with_error.msgpack").read_bytes())
    assert (result.id, result.device, result.outputs) == (["frame", 8], None, ())
    assert type(result.error) is clspool.InvalidJobError
    assert str(result.error) == (
        "MagnitudePhase: gx is int16 (2, 2) and gy is int16 (2,); they must have the same shape and dtype"
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_result_of_the_command(name):
    path = STORED / "run" / "out" / f"{name}.msgpack"
    result = clspool.Result.unpack(path.read_bytes())
    assert (result.id, result.device, result.error) == (name, None, None)
    assert_same(result.outputs, GRADIENTS)
    shown = json.loads(call("show", path, "--json").stdout)
    assert (shown["id"], [tensor["max"] for tensor in shown["tensors"]]) == (name, [80, 320])


@pytest.fixture
def out(tmp_path):
    """A copy of the output folder, with the input folders beside it."""
    return shutil.copytree(STORED / "run", tmp_path / "run") / "out"


def records(out):
    lines = (out / ".clspool" / "journal.jsonl").read_text().splitlines()[1:]
    return {(record["name"], record["format"]): record for record in map(json.loads, lines)}


def output_files(out):
    return {name: content for name, content in contents(out).items() if not name.startswith(".clspool")}


def test_every_record_of_the_journal_is_read(out):
    stored = records(out)
    assert len(stored) == 8
    with contextlib.closing(Journal(out / ".clspool" / "journal.jsonl", str)) as journal:
        for (name, file_format), fields in stored.items():
            assert json.loads(journal.get(name, Format(file_format)).to_line()).items() >= fields.items()


def test_a_resumed_run_keeps_the_names_and_leaves_the_other_outputs(out):
    """Without the journal, day2's picture would take the name of day1's and overwrite its result."""
    files, stored = output_files(out), records(out)
    (out / "a.png~683db083.msgpack").unlink()
    assert counts(run("Sobel3x3", out.parent / "day2", "-o", out)) == {"done": 1}
    assert output_files(out) == files
    del stored["a.png~683db083", "msgpack"]
    assert records(out).items() >= stored.items()


def test_a_resumed_run_redoes_moved_inputs_once_and_takes_up_what_failed(out):
    day1, day2 = out.parent / "day1", out.parent / "day2"
    files = output_files(out)
    shutil.copy(day1 / "a.png", day1 / "empty.png")
    assert counts(run("Sobel3x3", day1, day2, "-o", out)) == {"done": 4}
    assert counts(run("Sobel3x3", day1, day2, "-o", out)) == {"up_to_date": 4}
    assert_same(load(out / "empty.png.msgpack"), GRADIENTS)
    (out / "empty.png.msgpack").unlink()
    assert output_files(out) == files


def test_a_tuning_file_is_found_and_its_choices_still_apply(monkeypatch):
    monkeypatch.setattr(tuning_file, "cache_folder", lambda: STORED)
    tuned_on = {"name": "pthread-AMD EPYC", "driver": "Portable Computing Language 3.0-rc2", "compute_units": 2}
    choices = tuning_file.load_tuning(dataclasses.replace(clspool.devices()[-1], kind="cpu", **tuned_on))
    assert list(choices.values()) == [Choice("gemm_vector"), Choice(local_size=(4,))]

    target = Target(features=frozenset({"avx2"}), tuning=choices)
    matrix, image = k.TensorInfo((256, 256), "uint8"), k.TensorInfo((480, 640), "uint8")
    product, median = k.MatMulInteger().configure(target, matrix, matrix), k.Median3x3().configure(target, image)
    assert [product.config_id, median.config_id] == list(choices)
    assert (product.variants[0], product.variant) == ("gemm_avx2", "gemm_vector")
