"""How OP and --set become an operator, and what goes into its fingerprint."""

import dataclasses
import importlib.util
import os
import sys

import numpy as np
import pytest

from clspool import kernels as k
from clspool.commands.folder_run.errors import UsageError
from clspool.commands.folder_run.operator_spec import OperatorSpec

MODULE = """
from pathlib import Path
import numpy as np
from clspool import kernels as k
import my_levels

table = np.load(Path(__file__).with_name("table.npy"))
instance = k.Threshold(my_levels.LEVEL)

def factory(level: int, mode="binary"):
    return k.Threshold(level, mode=mode)

def from_files(path):
    import late_level
    return k.Threshold(int(Path(path).read_text()[-1]) + late_level.LEVEL)

def undecorated(image):
    return k.Dilate()(image)

number = 3
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "my_ops.py").write_text(MODULE)
    (tmp_path / "my_levels.py").write_text("LEVEL = 10")
    (tmp_path / "kernel.cl").write_text("// 1")
    for name in ("table.npy", "weights.npy"):
        np.save(tmp_path / name, np.arange(256, dtype=np.uint8))
    return lambda operator, *settings, constants=(): OperatorSpec(
        operator, settings, constants, False, 1 << 20, tmp_path
    )


def test_a_users_file_is_a_module_like_any_other(spec, tmp_path):
    spec("my_ops.py:instance").load()
    found = importlib.util.find_spec("clspool_operator")
    assert found.origin == sys.modules[found.name].__file__ == str(tmp_path / "my_ops.py")
    assert found.loader.get_source(found.name) == MODULE


@pytest.mark.parametrize(
    "words, expected",
    [
        (["Threshold", "threshold=1.5", "mode=trunc"], k.Threshold(1.5, mode="trunc")),
        (["MagnitudePhase", "phase=none"], k.MagnitudePhase(phase=None)),
        (["Conv2d", "stride=2,1", "relu=True"], k.Conv2d(stride=(2, 1), relu=True)),
        (["SimpleKernel", "expression=1", "dtype=float32"], k.SimpleKernel("1", dtype=np.float32)),
        (["SimpleKernel", "expression=x == 1 ? 2 : 3"], k.SimpleKernel("x == 1 ? 2 : 3")),
        (["TableLookup", "table=@table.npy"], k.TableLookup(np.arange(256, dtype=np.uint8))),
        (["QuantizedMatMul", "a=0.5,1", "b=0.5,1", "out=0.5,1"], k.QuantizedMatMul(*[k.Quantization(0.5, 1)] * 3)),
        (["my_ops.py:instance"], k.Threshold(10)),
        (["my_ops:instance"], k.Threshold(10)),
        (["my_ops.py:factory", "level=7"], k.Threshold(7)),
        (["clspool.kernels:Erode", "border=reflect"], k.Erode(border="reflect")),
    ],
)
def test_words_become_an_operator(spec, words, expected):
    assert spec(*words).load().operator == expected


@pytest.mark.parametrize(
    "words, message",
    [
        (["my_ops.py:other"], "its operators are: instance"),
        (["my_ops.py:number"], "it must be an operator"),
        (["my_ops.py:undecorated"], "@clspool.kernels.pipeline"),
        (["my_ops.py:instance", "threshold=1"], "nothing to set"),
        (["my_ops.py"], "file.py:name"),
    ],
)
def test_what_is_no_operator_is_explained(spec, words, message):
    with pytest.raises(UsageError, match=message):
        spec(*words).load()


def test_an_error_in_the_users_code_names_its_line(spec, tmp_path):
    (tmp_path / "my_levels.py").write_text("\nLEVEL = 1 / 0")
    with pytest.raises(UsageError, match=r"ZeroDivisionError.*my_levels.py, line 2"):
        spec("my_ops.py:instance").load()


@pytest.mark.parametrize("operator", ["my_ops.py:instance", "my_ops:instance"])
@pytest.mark.parametrize("name", ["my_ops.py", "my_levels.py", "kernel.cl", "table.npy", "weights.npy"])
def test_every_file_behind_an_operator_is_in_its_fingerprint(spec, tmp_path, operator, name):
    spec, path = spec(operator, constants=("weights.npy",)), tmp_path / name
    before, status = spec.load(), path.stat()
    assert spec.load().fingerprint == before.fingerprint
    path.write_bytes(path.read_bytes()[:-1] + (b"#" if name == "my_ops.py" else b"2"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = spec.load()
    assert after.fingerprint != before.fingerprint
    assert after.operator == k.Threshold(12 if name == "my_levels.py" else 10)


@pytest.mark.parametrize("name", ["level.txt", "late_level.py"])
def test_what_a_factory_reads_or_imports_is_in_the_fingerprint(spec, tmp_path, name):
    for each in ("level.txt", "late_level.py"):
        (tmp_path / each).write_text("LEVEL = 1")
    spec = spec("my_ops.py:from_files", f"path={tmp_path}/level.txt")
    before = spec.load()
    assert spec.load().fingerprint == before.fingerprint
    (tmp_path / name).write_text("LEVEL = 2")
    after = spec.load()
    assert (before.operator, after.operator) == (k.Threshold(2), k.Threshold(3))
    assert after.fingerprint != before.fingerprint


def test_the_fingerprint_follows_the_meaning_of_the_words(spec, monkeypatch):
    base = spec("Erode", "border=constant", "constant=1")
    fingerprint = base.load().fingerprint
    assert spec("Erode", "constant=1", "border=constant").load().fingerprint == fingerprint
    assert dataclasses.replace(base, decode_limit=1).load().fingerprint == fingerprint
    for change in [
        {"operator": "Dilate"},
        {"settings": ("border=constant",)},
        {"grey": True},
        {"axes": "YXC"},
        {"series": 0},
    ]:
        assert dataclasses.replace(base, **change).load().fingerprint != fingerprint
    monkeypatch.setattr("clspool.__version__", "99")
    assert base.load().fingerprint != fingerprint
