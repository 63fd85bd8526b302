"""Generated kernels, alone and through a job table, on odd sizes that are small enough to run under Oclgrind."""

import numpy as np
import pytest

import clspool
from tests.kernels.harness import random_array
from tests.kernels.tracing.checks import assert_kernels_like_numpy
from tests.kernels.tracing.programs import Program, random_program

pytestmark = pytest.mark.parametrize("kind", ["cpu", "gpu"])
SMALL = {"max_local_size": 16, "compute_units": 4}  # so that small sizes span several work-groups


@pytest.fixture(autouse=True)
def without_inlining(monkeypatch):
    """Oclgrind cannot run what is left of an inlined function's struct, and it vectorises loops past their ends."""
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-Dalways_inline=noinline")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "outputs",
    [
        "x[1:] + x[:-1], x[:, ::-1], np.stack([x, x + 1, x], -1), np.pad(x, 2), np.pad(x, 3, 'reflect')",
        "x.T.copy(), x[::-1, 1:].T + 1, np.asarray(RAMP, like=x)[digits(x)]",
        "x.max() + 0, x.argmin(0), x.argmax(1), digits(x)[:, 1:].astype('float32').sum()",
    ],
)
def test_each_skeleton(outputs, dtype, kind):
    rng, unused = np.random.default_rng(0), clspool.constant(np.zeros(1))
    arrays = [random_array(rng, shape, dtype) for shape in [(67, 35), (65, 37), (5, 131), (7, 5), (1, 1)]]
    lines = [f"return {{str(number): each for number, each in enumerate([{outputs}])}}"]
    assert_kernels_like_numpy(Program(0, lines, [(x, x, unused, 0, 0.0) for x in arrays]), kind=kind, **SMALL)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed, kind):
    program = random_program(seed, longest=12)
    jobs = [job for job in program.jobs if job[0].size < 1000]
    assert_kernels_like_numpy(program._replace(jobs=jobs[:5]), kind=kind, **SMALL)
