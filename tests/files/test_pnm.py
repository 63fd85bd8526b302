import cv2
import numpy as np
import pytest
from PIL import Image

from tests.commands.support import noise
from tests.files.support import GREY, check, refusal


@pytest.mark.parametrize("largest", [15, 255, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_pnm_samples_are_neither_rescaled_nor_narrowed(path, magic, largest):
    shape = (5, 7, 3) if magic in ("P3", "P6") else (5, 7)
    pixels = (noise(*shape, dtype=np.uint16) & largest).astype(">u2" if largest > 255 else "u1")
    body = pixels.tobytes() if magic in ("P5", "P6") else " ".join(map(str, pixels.flat)).encode()
    path.write_bytes(data := f"{magic}\n# a comment\n7 5\n{largest}\n".encode() + body)
    check(path, pixels)
    path.write_bytes(data + b"\n" + data)
    assert refusal(path)


@pytest.mark.parametrize(
    "header",
    ["P5 # c\n3 2\n255\n", "P5#c\n3# 7\n2 # 8\r255\n", "P5 3 2 255 # c\n", "P5 3 2 255#c\n\n", "P5 3 2 255 "],
)
@pytest.mark.parametrize("samples", [b"abcdef", b"#b\ndef", b"\n #d\nf"])
def test_comments_may_be_anywhere_in_a_header(path, header, samples):
    pixels = np.frombuffer(samples, np.uint8).reshape(2, 3)
    path.write_bytes(header.encode() + samples)
    check(path, pixels)
    path.write_bytes((header.replace("P5", "P2") + " ".join(map(str, samples))).encode())
    check(path, pixels)


@pytest.mark.parametrize("data", [b"P4 # c\n3# 7\n1 # c\n\xa0", b"P1 # c\n3# 7\n1 # c\n101"])
def test_comments_in_a_pbm(path, data):
    path.write_bytes(data)
    check(path, np.uint8([[0, 255, 0]]))


def test_pbm_and_pfm(path):
    Image.fromarray(GREY > 99).save(path, "PPM")
    check(path, (GREY > 99) * np.uint8(255))
    path.write_bytes(cv2.imencode(".pfm", pixels := noise(5, 7, dtype=np.float32))[1])
    check(path, pixels)
    path.write_bytes(cv2.imencode(".pfm", noise(5, 7, 3, dtype=np.float32))[1])
    assert "colour PFM" in refusal(path)
