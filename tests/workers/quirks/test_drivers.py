from dataclasses import replace
from types import SimpleNamespace

import pyopencl as cl
import pytest

from clspool.workers.devices import discovery
from clspool.workers.quirks.drivers import Quirks, quirks_of

POCL = Quirks(
    compiling_blocks_launches=True,
    races_in_build_cache=True,
    loses_builds_to_signals=True,
    needs_linker_and_disk=True,
    reads_any_host_array=True,
    built_in_prefix="_cl_",
    garbles_grey_half_images=True,
    compiles_x86_builtins=True,
)
OLD_POCL = replace(POCL, miscounts_launches=True)
NVIDIA = Quirks(
    compiling_blocks_launches=True,
    kernels_wait_for_downloads=True,
    placeholder_group_size=256,
    overstates_local_memory=True,
    compiles_ptx=True,
)


def device(platform, version, driver, kind="GPU", extensions="", name=None):
    return SimpleNamespace(
        name=name or driver,
        platform=SimpleNamespace(name=platform, version=version),
        version=version,
        driver_version=driver,
        type=getattr(cl.device_type, kind),
        extensions=extensions,
    )


def pocl(driver, kind="CPU", spelling="PoCL", extensions=""):
    return device("Portable Computing Language", f"OpenCL 3.0 {spelling} {driver}", driver, kind, extensions)


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (pocl("1.8", spelling="pocl"), OLD_POCL),
        (pocl("3.0-rc2"), replace(OLD_POCL, is_last_resort=True)),
        (pocl("5.0+debian"), OLD_POCL),
        (pocl("6.0"), POCL),
        (pocl("10.1"), POCL),
        (
            pocl("7.1", "GPU", extensions="cl_nv_device_attribute_query"),
            replace(POCL, compiles_x86_builtins=False, reads_any_host_array=False),
        ),
        (device("NVIDIA CUDA", "OpenCL 3.0 CUDA", "550.54.15", extensions="cl_nv_device_attribute_query"), NVIDIA),
        (device("AMD Accelerated Parallel Processing", "OpenCL 2.0", "3614.0"), Quirks(lacks_build_cache=True)),
        (device("rusticl", "OpenCL 3.0", "26.1.0"), Quirks(breaks_image_copy_offsets=True)),
        (
            device("rusticl", "OpenCL 3.0", "26.1.6", name="llvmpipe (LLVM 21.1.8, 256 bits)"),
            Quirks(breaks_image_copy_offsets=True, misrounds_doubles=True),
        ),
        (device("Intel(R) OpenCL", "OpenCL 3.0 (Build 0)", "2025.20.6", "CPU"), Quirks()),
        (device("Apple", "OpenCL 1.2", "1.2 1.0"), Quirks()),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_driver_gets_its_own_quirks_and_no_others(described, expected):
    assert quirks_of(described) == expected


def test_a_driver_of_last_resort_is_listed_last(monkeypatch):
    embedded, installed = pocl("3.0-rc2"), pocl("6.0")
    platforms = [SimpleNamespace(get_devices=lambda each=each: [each]) for each in (embedded, installed)]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    assert discovery.listed_devices() == [((1, 0), installed, 0), ((0, 0), embedded, 0)]
