"""A run is redone after a change to any file that the user's operator is made from, whenever that is read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from clspool.commands.folder_run import processing, user_code
from tests.commands.support import counts, load, run

OPERATORS = """
from dataclasses import dataclass
from pathlib import Path
from clspool import kernels as k

HERE = Path(__file__).parent
OPTIONS = ("-I", str(HERE / "my headers"))
SOURCE = '#include "outer.h"\\nkernel void f(global const int *x, global int *y) { *y = *x * GAIN; }'

def factory():
    return k.CustomKernel(SOURCE, "f", outputs=lambda x: x, options=OPTIONS)

@k.pipeline
def made_in_a_pipeline(x):
    return factory()(x)

@k.pipeline
def reads_data(x):
    return k.SimpleKernel("x * " + (HERE / "my headers/gain.h").read_text().split()[-1])(x)

@k.pipeline
def imports_late(x):
    import late_gain
    return k.SimpleKernel(f"x * {late_gain.GAIN}")(x)

@dataclass(frozen=True)
class Own(k.Operator):
    def validate(self, *inputs):
        return inputs

    def configure(self, target, *inputs):
        return k.Configuration(config_id="Own", program=k.load_program(target, SOURCE, name="Own", options=OPTIONS))

    def run(self, window, queue):
        queue.launch_plain("f", (1,), reads=queue.inputs, writes=queue.outputs)
"""


@pytest.fixture
def gain(source, out, tmp_path, monkeypatch):
    """Runs an operator on a one, and gives the result and whether it was computed."""
    monkeypatch.chdir(tmp_path)
    np.save(source / "a.npy", np.int32([1]))
    Path("code/my headers").mkdir(parents=True)
    Path("code/ops.py").write_text(OPERATORS)
    Path("code/my headers/outer.h").write_text('#include "gain.h"')
    set_gain(2)

    def gain(operator):
        summary = run(operator, source, "-o", out)
        return load(out / "a.npy.msgpack").item(), *counts(summary)

    return gain


def set_gain(value, folder="code"):
    Path(folder, "my headers/gain.h").write_text(f"#define GAIN {value}")
    Path(folder, "late_gain.py").write_text(f"GAIN = {value}")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["factory", "made_in_a_pipeline", "reads_data", "imports_late", "Own"])
def test_an_edit_redoes_the_files_and_nothing_else_does(gain, name):
    assert gain(f"code/ops.py:{name}") == (2, "done")
    Path("code/my headers/unused.h").touch()
    assert gain(f"code/ops.py:{name}") == (2, "up_to_date")
    set_gain(3)
    assert gain(f"code/ops.py:{name}") == (3, "done")


def test_a_copy_of_the_operator_or_a_nearer_header_redoes_them_too(gain):
    gain("code/ops.py:made_in_a_pipeline")
    set_gain(3, shutil.copytree("code", "copy"))
    assert gain("copy/ops.py:made_in_a_pipeline") == (3, "done")
    Path("outer.h").write_text("#define GAIN 4")
    assert gain("copy/ops.py:made_in_a_pipeline") == (4, "done")


def test_inputs_are_not_taken_for_the_operators_files_where_numpy_is_on_pythonpath(gain, source, out, monkeypatch):
    monkeypatch.setattr(user_code, "_LIBRARY_FOLDERS", ("/nowhere/",))
    monkeypatch.setattr(user_code, "_imported", set())
    read = processing.FileProcessor._read

    def read_through_numpy(self, task, reservation):
        np.load(task.record.input)
        return read(self, task, reservation)

    monkeypatch.setattr(processing.FileProcessor, "_read", read_through_numpy)
    gain("code/ops.py:reads_data")
    record = json.loads((out / ".clspool/journal.jsonl").read_text().splitlines()[-1])
    assert [Path(path).name for path in record["reads"]] == ["gain.h"]
