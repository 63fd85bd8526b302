"""The cache of compiled programs, turned on for a driver that does not need it."""

import pyopencl as cl
import pytest

import clspool
from clspool.workers.compiling import binaries, building
from clspool.workers.quirks.drivers import Quirks

SOURCE = "kernel void one(global int *x) { x[0] = 1; }"


@pytest.fixture
def is_from_disk(pocl, monkeypatch, tmp_path):
    monkeypatch.setattr(binaries, "cache_folder", lambda: tmp_path)
    context = cl.Context([clspool.devices()[-1].opencl])

    def build(source=SOURCE, *options):
        program = building.build(context, source, [*options, "-cl-kernel-arg-info"], Quirks(lacks_build_cache=True))
        assert program.kernel_names == "one"
        return program._get_prg().kind() == cl.program_kind.BINARY

    return build


def test_a_program_is_compiled_once_for_each_source_and_options(is_from_disk):
    assert [is_from_disk(), is_from_disk(), is_from_disk(SOURCE, "-DOTHER")] == [False, True, False]


def test_a_damaged_file_is_replaced(is_from_disk, tmp_path):
    is_from_disk()
    (path,) = tmp_path.glob("binaries/*")
    path.write_bytes(path.read_bytes()[:-100])
    assert [is_from_disk(), is_from_disk()] == [False, True]


def test_a_program_that_includes_a_file_is_not_kept(is_from_disk, tmp_path):
    (tmp_path / "one.h").write_text(SOURCE)
    assert not any(is_from_disk(f'#include "{tmp_path}/one.h"') for _ in range(2))
