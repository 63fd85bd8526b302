import contextlib
import sys

import pytest

import clspool
from clspool.commands.folder_run import on_threads, processing


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def one_engine(monkeypatch):
    """For a test of many runs, each of which would load the kernels again."""

    def open_on_threads(loaded, options):
        return contextlib.nullcontext(
            lambda settings, tasks: on_threads._on_threads(processing.FileProcessor(engine, loaded, settings), tasks)
        )

    monkeypatch.setattr(on_threads, "open_on_threads", open_on_threads)
    with clspool.open_blocking() as engine:
        yield


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
