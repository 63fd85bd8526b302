"""`--scheduler`, on a real cluster of two processes."""

import os
import shutil
import signal

import pytest
import tifffile

from clspool.commands.folder_run.run import FolderRun
from tests.commands.support import GEO_TAGS, call, contents, counts, noise, outputs, picture, run
from tests.engine.cluster.local_cluster import local_cluster

distributed = pytest.importorskip("distributed")

OPERATOR = "from clspool import kernels as k\nop = k.{}()\n"


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, threads=1) as cluster:
        yield cluster


@pytest.fixture
def command(source, out, cluster, monkeypatch):
    """Its paths are relative, and the workers have another working folder."""
    monkeypatch.chdir(source.parent)
    (source.parent / "op.py").write_text(OPERATOR.format("Gaussian3x3"))
    picture(source / "a.png")
    return ["op.py:op", "in", "-o", "out", "--scheduler", cluster.scheduler_address]


@pytest.mark.slow
def test_a_cluster_leaves_the_same_folder_as_one_machine_though_a_worker_dies(
    command, source, out, cluster, monkeypatch
):
    for index in range(200):
        picture(source / f"{index % 3}/{index}.png", index)
    (source / "broken.png").touch()
    record_results = FolderRun.record_results
    with distributed.Client(cluster, set_as_default=False) as client:
        victim = min(client.run(os.getpid).values())

    def killing(results):
        yield next(results)
        os.kill(victim, signal.SIGKILL)
        yield from results

    with monkeypatch.context() as patch:
        patch.setattr(FolderRun, "record_results", lambda self, results: record_results(self, killing(results)))
        summary = run(*command, status=1)
    assert counts(summary) == {"done": 201, "failed": 1}
    assert summary["failures"] == [{"file": "in/broken.png", "error": "the file is empty"}]
    run("op.py:op", "in", "-o", "local", status=1)
    assert contents(out) == contents(source.parent / "local")


@pytest.mark.parametrize(
    "hide, message",
    [
        (lambda top: shutil.rmtree(top / "in"), "the input folder"),
        (lambda top: shutil.rmtree(top / "out/.clspool/drafts"), "the output folder is not visible"),
        (lambda top: (top / "op.py").write_text(OPERATOR.format("Erode")), "differs from the one here"),
    ],
    ids=["input", "output", "operator"],
)
@pytest.mark.slow
def test_workers_that_see_other_files_stop_the_run(command, out, monkeypatch, hide, message):
    tasks = FolderRun.tasks

    def tasks_then_hide(self):
        planned = list(tasks(self))
        hide(out.parent)
        yield from planned

    monkeypatch.setattr(FolderRun, "tasks", tasks_then_hide)
    result = call("run", *command)
    assert result.exit_code == 1
    assert message in result.stderr
    assert "at the same paths" in result.stderr
    assert not outputs(out)


@pytest.mark.slow
def test_axes_and_metadata_reach_the_workers(command, source, out):
    tifffile.imwrite(source / "b.tif", noise(20, 30, 6), extratags=GEO_TAGS)
    options = ["--axes", "YXC", "--format", "tiff"]
    run(*command, *options)
    run("op.py:op", "in", "-o", "local", *options)
    assert contents(out) == contents(source.parent / "local")
    with tifffile.TiffFile(out / "b.tif.0.tiff") as tiff:
        assert (tiff.pages[0].shape, tiff.is_geotiff) == ((20, 30, 6), True)


def test_wrong_calls(command):
    for options, message in [(["--trace", "trace.json"], "--trace"), (["--scheduler", "nonsense://"], "cannot reach")]:
        result = call("run", *command, *options)
        assert result.exit_code == 2
        assert message in result.stderr


@pytest.mark.slow
def test_a_file_that_a_pipeline_reads_on_a_worker_redoes_the_run(command, source):
    (source.parent / "op.py").write_text(
        "from pathlib import Path\nfrom clspool import kernels as k\n"
        "op = k.pipeline(lambda x: k.SimpleKernel(Path(__file__).with_name('formula').read_text())(x))"
    )
    for formula, state in [("x", "done"), ("x", "up_to_date"), ("x + 1", "done")]:
        (source.parent / "formula").write_text(formula)
        assert counts(run(*command)) == {state: 1}


@pytest.mark.slow
def test_a_numpy_pipeline_from_a_factory_keeps_its_names(command, source, out):
    (source.parent / "op.py").write_text(
        "from clspool import kernels as k\n"
        "def op(level):\n"
        "    return k.pipeline(lambda image: {'mask': image > level, 'peak': image.max()})\n"
    )
    assert counts(run(*command, "--set", "level=7", "--format", "npy")) == {"done": 1}
    assert outputs(out) == ["a.png.mask.npy", "a.png.peak.npy"]
