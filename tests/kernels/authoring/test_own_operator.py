"""A user's full operator, written against public names only. docs/your-own-kernel.md shows the same one."""

from dataclasses import dataclass

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels.planning.recorder import record_plan
from tests.kernels.harness import assert_gathers_and_splits, assert_same, run, run_batch

SOURCE = """
kernel void blend(WINDOW, TENSOR(const float, a), TENSOR(const float, b), TENSOR(float, out), float weight) {
    const Cell cell = locate(window);
    if (cell.outside) return;
    const float from = DATA(a, cell.job)[cell.x], to = DATA(b, cell.job)[cell.x];
    DATA(out, cell.job)[cell.x] = from + weight * (to - from);
}
"""


@dataclass(frozen=True)
class Blend(k.Operator):
    weight: float

    def validate(self, *inputs):
        if len(inputs) != 2 or inputs[0] != inputs[1] or inputs[0].dtype != np.float32:
            raise self.refusal(f"got {inputs}; it takes two float32 arrays of one shape")
        return inputs[:1]

    def configure(self, target, *inputs):
        return k.Configuration(
            config_id="Blend",
            window=k.Window.over((inputs[0].size,)),
            program=k.load_program(target, SOURCE, name="Blend"),
        )

    def run(self, window, queue):
        scalars = [np.float32(self.weight)]
        queue.launch("blend", window, reads=queue.inputs, writes=queue.outputs, scalars=scalars)

    def cuts(self, *inputs):
        return tuple(k.Cut((axis, axis), (axis,)) for axis in range(inputs[0].ndim))


def images(count):
    """Whole numbers, so that a quarter of the way between two is exact."""
    return np.random.default_rng(0).integers(0, 256, (count, 9, 31)).astype(np.float32)


def test_it_computes_gathers_and_splits():
    a, b, c = images(3)
    assert_same(run(Blend(0.25), a, b), 0.75 * a + 0.25 * b)
    assert_gathers_and_splits(Blend(0.25), [(a, b), (b, c), (c, a)])


def test_it_joins_a_pipeline_and_takes_a_constant():
    background, *frames = images(4)
    faded = k.pipeline(lambda frame: k.Convert("uint8")(Blend(0.25)(frame, background)))
    for frame, (output,) in zip(frames, run_batch(faded, [(frame,) for frame in frames]), strict=True):
        assert_same(output, np.rint(0.75 * frame + 0.25 * background).astype(np.uint8))


async def test_it_runs_on_the_engine_and_its_refusal_reaches_the_caller():
    a, b = images(2)
    async with clspool.open_engine() as engine:
        assert_same(await engine.run(Blend(0.25), a, b), 0.75 * a + 0.25 * b)
        with pytest.raises(clspool.InvalidJobError, match=r"Blend: .* two float32 arrays"):
            await engine.run(Blend(0.25), a, b[1:])


def test_a_scalar_of_the_wrong_type_is_refused():
    class Careless(Blend):
        def run(self, window, queue):
            queue.launch("blend", window, reads=queue.inputs, writes=queue.outputs, scalars=[np.int32(1)])

    with pytest.raises(clspool.InvalidJobError, match=r"`float weight` got np\.int32; pass np\.float32"):
        run(Careless(1), *images(2))


PLAIN = """
kernel void add(global const float *a, global const float *b, global float *out) {
    out[get_global_id(0)] = a[get_global_id(0)] + b[get_global_id(0)];
}
kernel void add_tensors(TENSOR(const float, a), TENSOR(const float, b), TENSOR(float, out), long size) {
    const long i = get_global_id(0);
    if (i < size) DATA(out, 0)[i] = DATA(a, 0)[i] + DATA(b, 0)[i];
}
"""


@dataclass(frozen=True)
class Sum(k.Operator):
    """Its launches have no window. Only the style "batch" has thought of more than one job."""

    style: str

    def validate(self, *inputs):
        return inputs[:1]

    def configure(self, target, *inputs):
        return k.Configuration(config_id="Sum", program=k.load_program(target, PLAIN, name="Sum"))

    def run(self, window, queue):
        (a, b), size = queue.inputs, queue.inputs[0].size
        if self.style == "tensors":
            queue.launch("add_tensors", (size,), reads=[a, b], writes=queue.outputs, scalars=[np.int64(size)])
        elif self.style == "half":
            twice = queue.scratch(a.info)
            queue.launch_plain("add", (size * queue.jobs,), reads=[a, a], writes=[twice])
            queue.launch_plain("add", (size,), reads=[twice, b], writes=queue.outputs)
        else:
            jobs = queue.jobs if self.style == "batch" else 1
            whole = self.style == "batch" and not b.is_constant
            queue.launch_plain("add", (size * jobs,), reads=[a, b], writes=queue.outputs, whole_batch=whole)


@pytest.mark.parametrize("style", ["lone", "tensors", "half", "batch"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_launch_without_a_window_is_right_for_every_job_of_a_batch(style, shared):
    *frames, background = images(4)
    second = clspool.constant(background) if shared else background
    for frame, (output,) in zip(frames, run_batch(Sum(style), [(frame, second) for frame in frames]), strict=True):
        assert_same(output, (2 if style == "half" else 1) * frame + background)


def test_a_plain_launch_for_the_whole_batch_is_shared_by_its_jobs():
    info = k.TensorInfo(100, "float32")
    assert len(record_plan(Sum("batch"), k.Target(), [info, info], jobs=5).plan.launches) == 1


def test_plans_for_other_shapes_share_one_copy_of_the_source():
    first, second = (k.load_program(k.Target(), SOURCE, name="Blend") for _ in range(2))
    assert first.source is second.source
