import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import clspool
from clspool.workers.devices import discovery, selftest
from tests.engine.helpers import output_of, start_script

ONE_JOB = """
    async def main():
        async with clspool.open_engine("cpu") as engine:
            print(await engine.run(INCREMENT, np.int32([1])))
    try:
        trio.run(main)
    except clspool.DeviceError as error:
        print(error)
"""


def with_cache(folder):
    return {"XDG_CACHE_HOME": str(folder), "POCL_CACHE_DIR": None}


def test_importing_touches_no_driver(tmp_path):
    assert output_of(start_script(tmp_path, "print('pyopencl' in sys.modules)")) == "False"


def test_each_device_is_listed_once():
    devices = clspool.devices()
    assert len({device.id for device in devices}) == len(devices)
    assert [device.id for device in devices if device.kind == "cpu"] == ["cpu:0"]


@pytest.mark.parametrize(
    ("listed", "kept"),
    [
        ([(0, "gfx1030", (0, 3, 0)), (1, "AMD Radeon RX 6800", (0, 3, 0))], [0]),
        ([(0, "Arc", (0, 3, 0)), (1, "Arc", (0, 4, 0)), (1, "Arc", (0, 3, 0))], [0, 1]),
        ([(0, "H100 slice", (0, 3, 0)), (0, "H100 slice", (0, 3, 0))], [0, 1]),
        ([(0, "Mali", None), (1, "Mali", None), (1, "Adreno", None)], [0, 2]),
    ],
)
def test_a_gpu_that_two_platforms_list_counts_once(monkeypatch, listed, kept):
    devices = [
        ((platform, index), SimpleNamespace(name=name, address=address), 0)
        for index, (platform, name, address) in enumerate(listed)
    ]
    monkeypatch.setattr(discovery, "listed_devices", lambda: devices)
    monkeypatch.setattr(discovery, "kind_of", lambda device: "gpu")
    monkeypatch.setattr(discovery, "pci_address", lambda device: device.address)
    monkeypatch.setattr(discovery, "fault_of", lambda device, position: None)
    monkeypatch.setattr(discovery, "describe", lambda name, device, position: position[1])
    assert discovery._Registry().of_kind("gpu") == kept


def test_every_way_to_choose():
    cpu = clspool.devices()[-1]
    chosen = discovery.select(["cpu", "cpu:0", cpu, cpu.opencl])
    assert [device.id for device in chosen] == ["cpu:0", "cpu:0#2", "cpu:0#3", "cpu:0#4"]
    assert discovery.select("all") == clspool.devices()
    assert discovery.select("auto") == (clspool.devices()[:-1] or [cpu])


@pytest.mark.parametrize(
    ("choice", "message"), [("gpu:99", "there is .*cpu:0"), ("tpu", "no device"), ([], "empty"), (0, "holds 0")]
)
def test_a_wrong_choice_is_named(choice, message):
    with pytest.raises(clspool.DeviceError, match=message):
        discovery.select(choice)


def test_no_driver_gives_the_remedy(tmp_path):
    hidden = {"OCL_ICD_VENDORS": str(tmp_path / "none.icd"), "OCL_ICD_FILENAMES": None}
    assert "pocl-opencl-icd" in output_of(start_script(tmp_path, ONE_JOB, **hidden))


@pytest.mark.slow
def test_a_driver_whose_compiler_fails_gives_the_remedy(pocl, tmp_path):
    broken = {"POCL_EXTRA_BUILD_FLAGS": "-Dkernel=oops", **with_cache(tmp_path)}
    message = output_of(start_script(tmp_path, ONE_JOB, **broken))
    assert "failed its self-test" in message
    assert "pocl-opencl-icd" in message


@pytest.mark.parametrize("tools", [(), ("ld",), ("ld", "gcc")])
def test_a_linker_is_advised_only_where_one_is_missing(pocl, monkeypatch, tmp_path, tools):
    for tool in tools:
        (tmp_path / tool).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert ("apt install gcc" in selftest.remedy(clspool.devices()[-1].opencl)) == ("gcc" not in tools)


def test_a_self_test_without_room_blames_the_disk_and_not_the_driver(pocl, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))"
    message = output_of(start_script(tmp_path, f"\n    {limit}{ONE_JOB}", **with_cache(tmp_path)))
    assert "File too large; make room, or set POCL_CACHE_DIR" in message
    assert "pocl-opencl-icd" not in message


@pytest.mark.slow
def test_a_driver_that_aborts_for_want_of_a_linker_gives_the_remedy(tmp_path):
    if "3.0-rc2" not in clspool.devices()[-1].driver or Path("/etc/OpenCL/vendors").exists():
        pytest.skip("only the embedded PoCL, on its own, is known to need `ld` on the path")
    (tmp_path / "ld").write_text("#!/bin/sh\necho 'ld: cannot find -lgcc' >&2; exit 1")
    (tmp_path / "ld").chmod(0o755)
    message = output_of(
        start_script(tmp_path, ONE_JOB, PATH=str(tmp_path), COMPILER_PATH=str(tmp_path), **with_cache(tmp_path))
    )
    assert "apt install gcc" in message


@pytest.mark.slow
def test_eight_processes_share_a_cold_and_then_a_truncated_cache(pocl, tmp_path):
    cache = tmp_path / "cache"
    for _ in range(2):
        processes = [start_script(tmp_path, ONE_JOB, **with_cache(cache)) for _ in range(8)]
        assert [output_of(process) for process in processes] == ["[2]"] * 8
        files = [path for path in cache.rglob("*") if path.is_file()]
        assert any(path.suffix == ".so" for path in files)
        for path in files:
            os.truncate(path, path.stat().st_size // 2)


@pytest.mark.slow
def test_programs_that_have_long_been_unused_leave_the_cache(pocl, tmp_path):
    def cached_after(source):
        output_of(start_script(tmp_path, source, **with_cache(tmp_path)))
        return set(tmp_path.glob("clspool/pocl/??/*"))

    programs = cached_after(ONE_JOB)
    unused = programs.pop()
    os.utime(unused / "last_accessed", (0, 0))
    failed = unused.with_name("failed")
    failed.mkdir()
    for folder in (failed, *programs):
        os.utime(folder, (0, 0))
    assert cached_after("clspool.devices()") == programs != set()


@pytest.mark.slow
def test_a_cache_that_cannot_be_written(tmp_path):
    # Beneath a file, since permissions do not stop root.
    (tmp_path / "file").touch()
    home = str(tmp_path / "file" / "home")
    assert output_of(start_script(tmp_path, ONE_JOB, HOME=home, **with_cache(home))) == "[2]"
