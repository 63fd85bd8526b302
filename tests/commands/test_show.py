import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import clspool
from clspool.files import LabelledArray
from clspool.files.viewing import picture_of
from tests.commands.support import call, noise


@pytest.fixture
def result(tmp_path):
    tensors = np.array([[-1, 0], [np.nan, 3]], np.float32), np.array([[7, 8, 9]], np.uint8), np.zeros(0, int)
    (tmp_path / "r.msgpack").write_bytes(clspool.Result("[red]\x1b[2J", tensors, device="cpu:0").pack())
    return tmp_path / "r.msgpack"


def test_a_result_is_printed_as_plain_text(result):
    lines = call("show", result).stdout.splitlines()
    assert lines[:3] == [r"id: [red]\x1b[2J", "device: cpu:0", "0: float32 (2, 2), from -1.0 to 3.0"]
    assert lines[5:] == ["1: uint8 (1, 3), from 7 to 9", "[[7 8 9]]", "2: int64 (0,)", "[]"]


def test_json_and_a_picture(result, tmp_path):
    facts = json.loads(call("show", result, "--json", "--save", tmp_path / "view.png").stdout)
    assert facts["tensors"][0] == {"dtype": "float32", "shape": [2, 2], "min": -1, "max": 3}
    assert_array_equal(Image.open(tmp_path / "view.png"), [[0, 64, 7, 8, 9], [0, 255, 0, 0, 0]])


def test_exit_statuses(result, tmp_path):
    (tmp_path / "cut.msgpack").write_bytes(result.read_bytes()[:-3])
    (tmp_path / "failed.msgpack").write_bytes(clspool.Result(0, error=clspool.DeviceError("it melted")).pack())
    for arguments, status, message in [
        ([tmp_path / "cut.msgpack"], 1, "cut.msgpack: the frame is cut short"),
        ([tmp_path / "failed.msgpack"], 1, "error: it melted"),
        ([tmp_path / "missing"], 2, "no file"),
        ([result, "--save", tmp_path / "view.what"], 2, ".png"),
        ([result, "--save", tmp_path / "view.psd"], 2, ".png"),
        ([result, "--save", result], 2, "overwrite"),
        ([result, "--save", tmp_path / "nowhere/view.png"], 1, "No such file"),
    ]:
        shown = call("show", *arguments)
        assert shown.exit_code == status
        assert message in shown.output


@pytest.mark.parametrize(
    "array, expected",
    [
        (np.array([True, True]), [[255, 255]]),
        (np.array([5]), [[0]]),
        (np.array([-np.inf, -1e308, 0, 1e308, np.inf]), [[0, 0, 128, 255, 255]]),
        (np.array([np.nan]), [[0]]),
        (np.array([0, 3 + 4j, 10j]), [[0, 128, 255]]),
        (np.array([-(2**63), 2**63 - 1]), [[0, 255]]),
        (np.arange(1, 7, dtype=np.uint8).reshape(3, 1, 2), [[1, 2, 3, 4], [5, 6, 0, 0]]),
        (noise(2, 2, 3), noise(2, 2, 3)),
    ],
)
def test_any_tensor_makes_a_picture(array, expected):
    assert_array_equal(picture_of(LabelledArray(array)), expected)
