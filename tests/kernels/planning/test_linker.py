import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.kernels.authoring.tensor import Space
from clspool.kernels.planning.linker import Linker
from clspool.kernels.planning.plan import Launch
from tests.kernels.harness import assert_same, record, run

LAUNCH = Launch(k.Program(""), "step", (1,), None, ())
SOURCE = """
kernel void add(global const int *x, global int *y) { y[get_global_id(0)] += x[get_global_id(0)] + 1; }
kernel void spoil(global int *x, global int *y) { y[get_global_id(0)] += x[get_global_id(0)]++ + 1; }
"""
ADD, SPOIL = (k.CustomKernel(SOURCE, name, outputs=lambda x: x) for name in ("add", "spoil"))
X = np.arange(40, dtype=np.int32)


def chain(step, length):
    def function(x):
        for _ in range(length):
            x = step(x)
        return x

    return k.pipeline(function)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 700), st.lists(st.integers(1, 6), max_size=3)), min_size=1, max_size=25))
def test_launches_that_touch_the_same_bytes_are_ordered(steps):
    """Each step writes a new intermediate of some size, and reads those of a few steps before."""
    linker, uses = Linker(128), []
    for nbytes, distances in steps:
        reads = [uses[-distance][1] for distance in distances if distance <= len(uses)]
        uses.append((reads, linker.allocate(Space.SCRATCH, nbytes)))
        for storage in (*reads, uses[-1][1]):
            linker.slot(storage)
        linker.add(LAUNCH, reads, [uses[-1][1]])
    plan = linker.link([], [])

    def overlap(a, b):
        return max(a.offset, b.offset) < min(a.offset + a.nbytes, b.offset + b.nbytes)

    ancestors = []
    for position, ((reads, written), launch) in enumerate(zip(uses, plan.launches, strict=True)):
        ancestors.append({*launch.after, *(each for earlier in launch.after for each in ancestors[earlier])})
        assert written.offset % 128 == 0 and written.offset + written.nbytes <= plan.scratch_bytes
        still_needed = [storage for later, _ in uses[position:] for storage in later]
        for earlier, (its_reads, its_written) in enumerate(uses[:position]):
            assert not (its_written in still_needed and overlap(written, its_written))
            if its_written in reads or any(overlap(written, each) for each in (*its_reads, its_written)):
                assert earlier in ancestors[position]


def test_a_long_chain_takes_two_intermediates_and_short_wait_lists():
    plan = record(chain(k.SimpleKernel("x + 1"), 2000), np.zeros(1024, np.int32)).plan
    assert plan.scratch_bytes == 2 * 4096
    assert max(len(launch.after) for launch in plan.launches) <= 2


def test_a_chain_of_users_kernels_needs_no_launches_to_clear_or_copy():
    for step, extra in ((ADD, []), (SPOIL, ["copy"])):  # the pipeline's own input is still protected
        assert [launch.kernel for launch in record(chain(step, 5), X).plan.launches] == extra + [step.name] * 5
        assert_same(run(chain(step, 5), X), X + 5)


def test_an_intermediate_that_is_read_again_is_still_protected():
    @k.pipeline
    def twice(x):
        y = ADD(x)
        return SPOIL(y), SPOIL(y), ADD(y)

    assert_same(run(twice, X), (X + 2,) * 3)


def test_large_outputs_are_cleared_by_a_launch():
    x = np.arange(100_000, dtype=np.int32)
    assert [launch.kernel for launch in record(chain(ADD, 2), x).plan.launches] == ["clear", "add"] * 2
    assert_same(run(chain(ADD, 2), x), x + 2)
