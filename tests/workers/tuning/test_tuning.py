import itertools
import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from typer.testing import CliRunner

import clspool
from clspool import kernels as k
from clspool.commands.cli import app
from clspool.kernels.authoring.target import Choice
from clspool.workers.tuning import tuning_file
from clspool.workers.tuning.tuner import Problem, Tuner
from clspool.workers.tuning.tuning_file import load_tuning, save_tuning, tuning_path


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning_file, "cache_folder", lambda: tmp_path)
    return clspool.devices()[0]


@dataclass(frozen=True)
class Numbered(k.Operator):
    """Each variant writes a number: 1 if it is right."""

    def validate(self, x):
        return (x,)

    def configure(self, target, x):
        bodies = {"default": "y[0] = 1;", "better": "y[0] = 2 - 1;", "wrong": "y[0] = 7;", "broken": "oops"}
        variant = target.choose("numbered", list(bodies))
        program = k.Program(f"kernel void {variant}_(global const int *x, global int *y) {{ {bodies[variant]} }}")
        return k.Configuration(config_id="numbered", program=program, variant=variant, variants=tuple(bodies))

    def run(self, window, queue):
        queue.launch_plain(f"{queue.configuration.variant}_", [1], reads=queue.inputs, writes=queue.outputs)


@pytest.mark.slow
def test_the_tuner_takes_the_fastest_variant_that_is_right(device, monkeypatch):
    tuner = Tuner(device)
    execute = tuner._executor.execute

    def with_invented_times(batch):
        report = execute(batch)
        report.kernel_seconds = {"default_": 3, "better_": 2, "wrong_": 1}[
            batch.parts[0].compiled.plan.launches[0].kernel
        ]
        return report

    monkeypatch.setattr(tuner._executor, "execute", with_invented_times)
    assert tuner.tune(Problem(Numbered(), (k.TensorInfo(1, "int32"),))) == (3, 2)
    assert tuner.choices == {"numbered": Choice("better")}
    tuner.close()


def test_a_job_whose_kernels_stay_the_same_shows_no_change(device, monkeypatch):
    tuner, ever_slower = Tuner(device), itertools.count(100)
    execute = tuner._executor.execute
    monkeypatch.setattr(
        tuner._executor, "execute", lambda batch: replace(execute(batch), kernel_seconds=next(ever_slower))
    )
    before, after = tuner.tune(Problem(Numbered(), (k.TensorInfo(1, "int32"),)))
    assert (after, tuner.choices) == (before, {"numbered": Choice()})
    tuner.close()


async def test_engines_follow_the_stored_choices(device):
    save_tuning(device, {"numbered": Choice("wrong")})
    async with clspool.open_engine(device) as engine:
        assert await engine.run(Numbered(), np.int32([0])) == 7
    save_tuning(device, {"numbered": Choice("since removed")})
    async with clspool.open_engine(device) as engine:
        assert await engine.run(Numbered(), np.int32([0])) == 1


def test_version_1_stays_readable(device):
    tuning_path(device).parent.mkdir()
    tuning_path(device).write_text('{"version": 1, "choices": {"a": {"variant": "b", "local_size": [64]}}}')
    assert load_tuning(device) == {"a": Choice("b", (64,))}


def test_a_missing_or_damaged_file_means_the_defaults(device):
    assert load_tuning(device) == {}
    whole = save_tuning(device, {"a": Choice("b", (64,))}).read_bytes()
    damaged = [whole[:size] for size in range(len(whole))]
    damaged += [whole.replace(b"64", b"0"), whole.replace(b'"b"', b"[]"), whole.replace(b": 1", b": 2"), b"[]", b"\xff"]
    for content in damaged:
        tuning_path(device).write_bytes(content)
        assert load_tuning(device) == {}


@pytest.mark.slow
def test_the_command_keeps_the_choices_of_other_operators(device):
    save_tuning(device, {"other": Choice("kept")})
    result = CliRunner().invoke(app, ["tune", "--only", "SimpleKernel"], catch_exceptions=False)
    assert "SimpleKernel on float32 (1080, 1920)" in result.stdout
    assert json.loads(tuning_path(device).read_text())["choices"]["other"]["variant"] == "kept"
    assert CliRunner().invoke(app, ["tune", "--only", "Nonsense"]).exit_code == 2
