import re

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels.families import SAMPLE_JOBS
from clspool.kernels.tracing.explanation import explanation_of
from tests.engine.helpers import DEVICE
from tests.engine.numpy_jobs import GOOD, LOOK_UP

IMAGE = k.TensorInfo((100, 200), "uint8")


def explain(op, *inputs, **options):
    return clspool.explain(op, *inputs, device=DEVICE, **options)


def fact(text, label):
    return re.search(rf"^{label}: +(.*)", text, re.MULTILINE)[1]


def launches(text):
    return max(map(int, re.findall(r"^(?:\d+-)?(\d+) ", text, re.MULTILINE)))


def place(op, offset):
    return f"test_explain.py:{op.__wrapped__.__code__.co_firstlineno + offset}"


def test_fused_steps_are_listed_by_line_with_their_bytes():
    @k.pipeline
    def scale(image, gain):
        x = image[10:].astype(np.float32)
        return {"scaled": x * gain + 1}

    text = explain(scale, IMAGE, 1.5)
    assert re.search(
        rf"^1 +18,004 +72,000  {place(scale, 2)} +indexing, astype\n +{place(scale, 3)} +multiply, add$",
        text,
        re.MULTILINE,
    )
    assert fact(text, "Outputs") == "scaled: float32 (90, 200)"
    assert [fact(text, each) for each in ("Other sizes", "Cutting", "float64")] == [
        "share these launches",
        "possible",
        "none",
    ]
    assert "kernel void" not in text
    assert "kernel void" in explain(scale, IMAGE, 1.5, source=True)


def test_it_names_what_stops_fusing_sharing_and_cutting():
    @k.pipeline
    def awkward(image, rows):
        height = image.shape[0]
        picked = image.ravel()[rows]
        return (picked - image.max()) / height

    text = explain(awkward, IMAGE, np.int32([1, 2]))
    assert "(max is not fused: it is a reduction)" in text
    assert f"fixed by shape ({place(awkward, 2)})" in fact(text, "Other sizes")
    assert re.match(r"not possible: indexing.*picked = ", fact(text, "Cutting"))
    assert re.match(rf"{place(awkward, 4)} .*divide", fact(text, "float64"))


def test_work_on_constants_alone_is_done_once():
    op = k.pipeline(lambda image, flat: image * np.exp(flat))
    flat = np.ones(IMAGE.shape, np.float32)
    assert re.search(r"^once .* exp$", explain(op, IMAGE, clspool.constant(flat)), re.MULTILINE)
    assert "once" not in explain(op, IMAGE, flat)


def test_it_counts_the_launches_that_a_job_makes():
    with clspool.open_blocking(DEVICE) as engine:
        engine.run(LOOK_UP, *GOOD[0])
        assert launches(explain(LOOK_UP, *GOOD[0])) == engine.statistics().launches


def test_every_kind_of_operator_is_explained_with_nothing_compiled(monkeypatch):
    clspool.devices()  # a driver's first use compiles its self-test
    monkeypatch.setattr("pyopencl.Program", None)
    for job in SAMPLE_JOBS:
        assert launches(explain(job.operator, *job.inputs, source=True))


def test_the_doctors_jobs_need_no_float64():
    for job in SAMPLE_JOBS:
        assert explanation_of(job.operator, k.Target(kind="gpu"), job.inputs, []).stages


def test_an_invalid_job_is_refused():
    with pytest.raises(clspool.InvalidJobError, match="300"):
        explain(LOOK_UP, GOOD[0][0], 300)
