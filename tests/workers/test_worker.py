"""The contract of a worker, in this process and in its own."""

import functools
import os
import queue
from dataclasses import dataclass, replace

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.engine.dispatch.admission import Admission
from clspool.workers.backend import TooLargeError
from clspool.workers.devices import discovery
from clspool.workers.host_batch import HostBatch
from clspool.workers.opencl import executor
from clspool.workers.opencl.queues import Queues
from clspool.workers.opencl.targets import target_of
from clspool.workers.starting import WorkerStarter
from tests.engine.helpers import DEVICE, INCREMENT, edges
from tests.kernels.harness import assert_same, random_array, run

LIMIT = 32 << 20


@pytest.fixture(scope="module", params=["in process", "worker process", "in-order queues", "separate memory"])
def worker(request):
    (device, *_) = discovery.select(DEVICE)
    starter = WorkerStarter(device, lanes=3, host_budget=LIMIT, memory_limit=LIMIT, isolate="worker" in request.param)
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "in-order queues":
            patch.setattr(executor, "Queues", functools.partial(Queues, in_order=True))
        if request.param == "separate memory":  # a GPU's path, on any device
            patch.setattr(executor, "target_of", lambda device: replace(target_of(device), features=frozenset()))
        worker = starter.start(on_exit=lambda error: None)
    assert (worker.backend.pid != os.getpid()) == ("worker" in request.param)
    yield worker
    starter.cancel()
    assert worker.join(30)


def submit(worker, op, *jobs, withdrawn=False):
    admission = Admission()
    admitted = [admission.admit(op, job if isinstance(job, tuple) else (job,)) for job in jobs]
    columns = list(zip(*(job.arrays for job in admitted), strict=True))
    outcomes = queue.SimpleQueue()
    worker.submit(
        HostBatch(op, [job.type.signature for job in admitted], admitted[0].constants, columns, withdrawn=withdrawn),
        outcomes.put,
    )
    return functools.partial(outcomes.get, timeout=100)


def test_a_batch_is_one_upload_a_launch_for_each_step_and_one_download(worker):
    images = random_array(np.random.default_rng(0), (7, 130, 97), "uint8")
    report, outputs, error, _ = submit(worker, edges, *images)()
    assert error is None
    for image, *results in zip(images, *outputs, strict=True):
        assert_same(tuple(results), run(edges, image))
    assert (report.uploads, report.downloads, report.bytes_uploaded) == (1, 1, images.nbytes)
    assert report.launches == submit(worker, edges, images[0])().report.launches


def test_batches_in_flight_together_keep_their_own_data(worker):
    batches = [[np.full(50_000 + 7 * size, 10 * size + job, np.int32) for job in range(5)] for size in range(40)]
    pending = [submit(worker, INCREMENT, *batch) for batch in batches]
    for batch, outcome in zip(batches, pending, strict=True):
        assert_same(np.array(outcome().outputs[0]), np.array(batch) + 1)


def test_a_constant_and_what_derives_from_it_arrive_once(worker):
    op = k.pipeline(lambda x, c: k.MagnitudePhase(phase=None)(x, INCREMENT(c)))
    job = np.full(1000, 3, np.int16), clspool.constant(np.full(1000, 3, np.int16))
    first, second = submit(worker, op, job)(), submit(worker, op, job, job)()
    assert (np.array([*first.outputs[0], *second.outputs[0]]) == 5).all()
    assert [(each.report.uploads, each.report.launches) for each in (first, second)] == [(2, 2), (1, 1)]


def test_pinned_arrays_are_uploaded_from_where_they_are(worker):
    pinned = worker.empty(k.TensorInfo((3, 100_000), "int32"))
    for value in (1, 2):
        pinned[:] = value * np.arange(pinned.size).reshape(pinned.shape)
        report, outputs, *_ = submit(worker, INCREMENT, pinned[2], pinned[0], pinned[1])()
        assert_same(np.array(outputs[0]), pinned[[2, 0, 1]] + 1)
        assert report.uploads == 2  # neighbours go together
        assert_same(submit(worker, INCREMENT, pinned[1])().outputs[0][0], pinned[1] + 1)


def test_a_batch_over_the_limit_runs_in_parts_and_a_job_over_it_is_refused(worker):
    jobs = [np.full(1 << 20, value, np.int32) for value in range(6)]
    outcome = submit(worker, INCREMENT, *jobs)()
    assert_same(np.array(outcome.outputs[0]), np.array(jobs) + 1)
    assert outcome.report.launches == 2
    assert isinstance(submit(worker, INCREMENT, np.zeros(LIMIT, np.uint8))().error, TooLargeError)


def test_a_build_error_harms_only_its_batch(worker):
    error = submit(worker, k.SimpleKernel("x + oops"), np.int32([1]))().error
    assert isinstance(error, clspool.BuildError)
    assert "oops" in str(error)
    assert submit(worker, INCREMENT, np.int32([1]))().outputs == [[2]]


def test_a_withdrawn_batch_never_launches(worker):
    report, outputs, error, _ = submit(worker, INCREMENT, np.int32([1]), withdrawn=True)()
    assert (report.launches, outputs, error) == (0, None, None)


@dataclass(frozen=True)
class Doubler(k.Operator):
    """Its first choice is the variant `fast`, which computes `expression`."""

    fast: str
    expression: str

    def validate(self, x):
        return (x,)

    def configure(self, target, x):
        variants = (self.fast, "general")
        variant = target.choose("doubler", variants)
        source = f"""kernel void twice(global const int *x, global int *y) {{
            const int i = get_global_id(0);
            y[i] = {self.expression if variant == self.fast else "2u * x[i]"};
        }}"""
        trial = k.Trial(self, (k.TensorInfo(64, "int32"),)) if variant == self.fast else None
        program = k.Program(source)
        return k.Configuration(config_id="doubler", program=program, variant=variant, variants=variants, trial=trial)

    def run(self, window, queue):
        queue.launch_plain("twice", [queue.inputs[0].size], reads=queue.inputs, writes=queue.outputs)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("fast", "expression"), [("sound", "x[i] << 1"), ("wrong", "x[i]"), ("broken", "oops")])
def test_a_variant_that_fails_its_trial_gives_way(worker, caplog, fast, expression):
    assert submit(worker, Doubler(fast, expression), np.int32([21]))().outputs == [[42]]
    assert (f"not using the {fast} kernels" in caplog.text) == (fast != "sound")
