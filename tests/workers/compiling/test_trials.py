"""Kernels that a driver gets wrong, or takes only in small work-groups: faults planted in a real driver."""

import dataclasses
import logging
import math

import numpy as np
import pyopencl as cl
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels import families
from clspool.kernels.operators.imaging.regions import Regions
from clspool.kernels.operators.network.winograd import FORMS
from clspool.kernels.planning.recorder import record_plan
from clspool.workers import runner
from clspool.workers.compiling import programs, trials
from clspool.workers.devices import discovery, selftest
from clspool.workers.opencl import executor
from clspool.workers.opencl.targets import target_of
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, bench, random_array, run
from tests.kernels.operators.network.references import assert_close, convolve, normal

IMAGE = np.full((9, 40), 10, np.uint8)
MATRIX = random_array(np.random.default_rng(0), (40, 40), "uint8")
SQUARED = MATRIX.astype(np.int32) @ MATRIX


@pytest.fixture(autouse=True)
def no_earlier_passes(tmp_path, monkeypatch):
    monkeypatch.setattr("clspool.workers.cache_folder.cache_folder", lambda: tmp_path)


@pytest.fixture
def miscompile(monkeypatch):
    """Call it to have the driver build `new` where a source says `old`."""
    build = programs.build

    def plant(old, new):
        monkeypatch.setattr(
            programs, "build", lambda context, source, *rest: build(context, source.replace(old, new), *rest)
        )

    return plant


@pytest.fixture
def trials_run(monkeypatch):
    plans, run_trial = [], runner.Runner._run_trial
    monkeypatch.setattr(
        runner.Runner, "_run_trial", lambda self, *job: (plans.append(job[0].plan), run_trial(self, *job))
    )
    return plans


def run_once(op, *inputs, **options):
    with clspool.open_blocking(DEVICE, **options) as engine:
        return engine.run(op, *inputs)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return a + b + b + c;", "return a + b + c;"),
        ("const Block block =", "if (ITEM) return; const Block block ="),
        ("const Block block =", "DATA(first, 0)[-1] = 0; const Block block ="),
    ],
    ids=["wrong cells", "unwritten cells", "a write outside"],
)
def test_a_wrong_kernel_refuses_its_jobs_and_no_others(miscompile, old, new):
    miscompile(old, new)
    for _ in range(2):  # a failure is not remembered as a pass
        with clspool.open_blocking(DEVICE) as engine:
            with pytest.raises(
                clspool.InvalidJobError, match=r"Gaussian3x3 kernels .* wrong result .* update .* driver"
            ):
                engine.run(k.pipeline(lambda x: k.Gaussian3x3()(x)), IMAGE)
            assert engine.run(k.SimpleKernel("3 * x + 1"), np.int32([1])) == 4


@dataclasses.dataclass(frozen=True)
class Root(k.Operator):
    """Its trial's random input is half negative, so half of the right result is NaN."""

    expression: str

    def validate(self, x):
        return (x,)

    def configure(self, target, x):
        source = f"""kernel void root(global const float *xs, global float *y) {{
            const float x = xs[get_global_id(0)];
            y[get_global_id(0)] = {self.expression};
        }}"""
        trial = k.Trial(self, (k.TensorInfo(64, "float32"),), lambda op, x: np.sqrt(np.where(x < 0, np.nan, x)))
        return k.Configuration(config_id="root", program=k.Program(source), trial=trial)

    def run(self, window, queue):
        queue.launch_plain("root", [queue.inputs[0].size], reads=queue.inputs, writes=queue.outputs)


def test_a_kernel_passes_only_if_it_gives_nan_where_its_reference_does():
    assert_close(run_once(Root("sqrt(x)"), np.float32([4, 9])), np.float32([2, 3]))
    with pytest.raises(clspool.InvalidJobError, match="wrong result"):
        run_once(Root("sqrt(fabs(x))"), np.float32([4, 9]))


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64"])
@pytest.mark.parametrize(
    ("actual", "expected", "same"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], True),
        ([np.nan], [np.nan], True),
        ([np.nan, 2], [np.nan, 1], False),
        ([np.nan, 1], [0, 1], False),
        ([0, 1], [np.nan, 1], False),
        ([np.inf, 1], [np.nan, 1], False),
        ([np.inf, 1], [-np.inf, 1], False),
    ],
)
def test_nan_and_infinities_match_only_themselves(actual, expected, same, dtype):
    assert trials.same_result(np.array(actual, dtype), np.array(expected, dtype)) is same


@pytest.mark.slow
def test_a_wrong_variant_gives_way_to_the_next(miscompile, monkeypatch, caplog):
    as_a_gpu(monkeypatch)
    miscompile(
        "block.rows = MIN(shape.s0 - block.first_row, shape.sa);", "block.rows = MIN(shape.s0 - block.first_row, 48);"
    )
    a, b = normal(0, (100, 8), (8, 8))
    assert_close(run_once(k.MatMul(), a, b), a @ b)
    assert "not using the float_tiles kernels" in caplog.text


@pytest.mark.slow
def test_variants_that_are_wrong_alike_do_not_vouch_for_each_other(miscompile):
    miscompile("+ terms.z)", "+ terms.z + 1)")
    with pytest.raises(clspool.InvalidJobError, match="MatMulInteger kernels"):
        run_once(k.MatMulInteger(), MATRIX, MATRIX)


def test_a_job_moves_to_a_device_that_gets_it_right(monkeypatch):
    contexts, build = [], programs.build

    def build_wrongly_for_the_first(context, source, *rest):
        contexts.append(context)
        return build(context, source.replace("b + b", "b") if context == contexts[0] else source, *rest)

    monkeypatch.setattr(programs, "build", build_wrongly_for_the_first)
    device = clspool.devices()[-1]
    with clspool.open_blocking([device, dataclasses.replace(device, id="cpu:1", name="another model")]) as engine:
        assert_same(engine.run(k.Gaussian3x3(), IMAGE), IMAGE)
    assert len(set(contexts)) == 2


def test_a_trial_runs_once_on_the_jobs_own_program(trials_run):
    with clspool.open_blocking(DEVICE) as engine:
        for image in (IMAGE, IMAGE[1:]):
            assert_same(engine.run(k.Gaussian3x3(), image), image)
        assert engine.statistics().launches == 2
    assert_same(run_once(k.Gaussian3x3(), IMAGE), IMAGE)
    (plan,) = trials_run
    target = target_of(discovery.select(DEVICE)[0].opencl)
    assert plan.launches[0].program == k.Gaussian3x3().configure(target, k.TensorInfo(IMAGE.shape, "uint8")).program


def test_a_changed_source_is_tested_again(trials_run, monkeypatch):
    run_once(k.Gaussian3x3(), IMAGE)
    monkeypatch.setattr("clspool.kernels.authoring.loading._read", lambda path: path.read_text("utf-8") + "// newer\n")
    run_once(k.Gaussian3x3(), IMAGE)
    assert len(trials_run) == 2


def test_a_limit_too_low_for_the_trial_is_reported(caplog):
    with caplog.at_level(logging.WARNING):
        assert_same(run_once(k.Gaussian3x3(), IMAGE[:2, :2], memory_limit=500), IMAGE[:2, :2])
    assert "Gaussian3x3 kernels untested" in caplog.text


@pytest.mark.slow
def test_the_doctor_names_the_families_that_fail(pocl, monkeypatch, tmp_path):
    jobs = [job for job in families.SAMPLE_JOBS if job.family in ("Concatenate", "MagnitudePhase")]
    monkeypatch.setattr(selftest, "SAMPLE_JOBS", jobs)
    device = clspool.devices()[-1]
    assert selftest.check_families(device.opencl, device.position).failures == {}
    # The next release's source, as it were, which the driver gets wrong.
    monkeypatch.setattr(
        "clspool.kernels.authoring.loading._read",
        lambda path: path.read_text("utf-8").replace("to[i] = part.each[i]", "to[i] = part.each[0]"),
    )
    failures = selftest.check_families(device.opencl, device.position).failures
    assert failures["MagnitudePhase"].endswith("they gave a wrong result in a test")


def as_a_gpu(monkeypatch):
    monkeypatch.setattr(
        executor, "target_of", lambda device: dataclasses.replace(target_of(device), kind="gpu", features=frozenset())
    )


@pytest.mark.slow
@pytest.mark.parametrize("limit", [48, pytest.param(2, marks=pytest.mark.slow)])
def test_kernels_that_take_only_small_groups(monkeypatch, caplog, limit):
    as_a_gpu(monkeypatch)
    info, enqueue, groups = cl.Kernel.get_work_group_info, cl.enqueue_nd_range_kernel, []
    asked = cl.kernel_work_group_info.WORK_GROUP_SIZE
    monkeypatch.setattr(
        cl.Kernel,
        "get_work_group_info",
        lambda self, name, device: min(limit, info(self, name, device)) if name == asked else info(self, name, device),
    )
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *call: groups.append(call[3]) or enqueue(*call))
    images, filters = normal(0, (1, 5, 6, 7), (3, 5, 3, 3))
    with clspool.open_blocking(DEVICE) as engine:
        assert_same(engine.run(k.MatMulInteger(), MATRIX, MATRIX), SQUARED)
        for result in engine.run(k.pipeline(lambda x: (x, k.Erode()(x))), IMAGE):
            assert_same(result, IMAGE)
        for algorithm in ("direct", "winograd2"):
            assert_close(engine.run(k.Conv2d(algorithm=algorithm), images, filters), convolve(images, filters))
    assert 1 < max(map(math.prod, groups)) <= limit
    assert not caplog.text


def other_forms():
    def job(op, dtype, *shapes):
        return op, [k.TensorInfo(shape, dtype) for shape in shapes]

    unit, square = k.Quantization(1), (16, 16)
    for dtype in ("uint8", "uint16", "float32"):
        yield job(k.Box3x3(border="constant", channels_last=True), dtype, (5, 5, 3))
        yield job(k.Gaussian3x3(border="reflect"), dtype, (5, 5))
        yield job(k.Sobel3x3(border="undefined"), dtype, square)
    for stencil in (k.Dilate(), k.Erode(), k.Median3x3()):
        yield job(stencil, "uint8", square)
    for dtype in ("int16", "int32", "float32"):
        for modes in (("l2", "signed"), ("l1", "unsigned")):
            yield job(k.MagnitudePhase(*modes), dtype, 3, 3)
    for dtype in ("bool", "int8", "float16", "uint64"):
        yield job(k.Concatenate(), dtype, 3, 3)
        yield job(k.Transpose1xW(), dtype, square)
    yield job(k.Concatenate(quantization=[unit], output_quantization=unit), "int8", 3)
    yield job(k.GemmLowp(reshaped=square), "uint8", (4, 64), (1, 256))
    yield job(k.MatMulInteger(), "int8", square, square)
    yield job(k.QuantizedMatMul(unit, unit, unit), "int8", square, square)
    yield job(k.SimpleKernel("at(0, 1)", border_size=1), "float32", square)
    yield job(k.TableLookup(np.zeros(65536, np.float16)), "int16", 3)
    for mode in ("binary", "binary_inv", "trunc", "tozero", "tozero_inv"):
        yield job(k.Threshold(1, mode=mode), "float32" if "inv" in mode else "uint32", 3)
    for function in ("relu", "bounded_relu", "logistic", "tanh"):
        yield job(k.Activation(function), "int8" if "relu" in function else "float16", 3)
    for source, result in [("float32", "uint8"), ("uint16", "float16"), ("bool", "int16"), ("int8", "bool")]:
        yield job(k.Convert(result), source, 3)
        yield job(k.Convert(result, scale=2), source, 3)
    yield job(k.Add(relu=True), "int16", 3, 3)
    for dtype, method, like in [("float32", "cubic", "opencv"), ("uint16", "lanczos", "pillow")]:
        yield job(k.Resize((7, 9), method, like=like), dtype, square)
    yield job(k.Resize((7, 9), "nearest"), "bool", square)
    yield job(k.Grey(), "uint16", (5, 5, 4))
    yield job(Regions(100), "uint8", (2, 3, 4))
    yield job(Regions(100), "int16", (2, 3, 4), (2, 3, 4))
    for layout in ("NCHW", "NHWC"):
        yield job(k.Pool2d("average", layout=layout), "float32", (1, 6, 6, 6))
        yield job(k.Conv2d(2, 1, layout), "float32", (1, 6, 6, 6), (2, 6, 3, 3))
        for tile, size in FORMS:
            yield job(k.Conv2d(1, 0, layout, f"winograd{tile}"), "float32", (1, 6, 6, 6), (2, 6, size, size))


@pytest.mark.slow
@pytest.mark.parametrize(("op", "infos"), list(other_forms()), ids=lambda value: getattr(value, "label", ""))
def test_every_reference_agrees_with_its_kernel(op, infos):
    """A reference that is itself wrong would refuse good jobs."""
    found = [each.trial for each in record_plan(op, bench().target, infos).configurations if each.trial]
    assert found
    for operator, inputs, reference in found:
        arrays = [trials.random_input(np.random.default_rng(seed), info) for seed, info in enumerate(inputs)]
        actual, expected = run(operator, *arrays), reference(operator, *arrays)
        actual, expected = ([each] if isinstance(each, np.ndarray) else each for each in (actual, expected))
        assert all(trials.same_result(*pair) for pair in zip(actual, expected, strict=True))
