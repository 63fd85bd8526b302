"""Describes a pyopencl device as a `Target`."""

import contextlib
import ctypes
import re
from pathlib import Path

import pyopencl as cl

from clspool.kernels.authoring.target import Target
from clspool.workers.quirks.drivers import quirks_of

_VENDORS = {"nvidia": "nvidia", "amd": "amd", "advanced micro": "amd", "intel": "intel", "apple": "apple", "arm": "arm"}
_CPU_FLAGS = {"avx2": "avx2", "avx512vl": "avx512", "avx512_vnni": "avx512vnni"}
_EXTENSIONS = {
    "cl_khr_fp64": "fp64",
    "cl_khr_fp16": "fp16",
    "cl_khr_integer_dot_product": "integer_dot",
    "cl_arm_integer_dot_product_int8": "arm_integer_dot",
}
_PCI_BUS_INFO_KHR = 0x410F


def kind_of(device: cl.Device) -> str:
    # CPU first: a simulator claims every type.
    if device.type & cl.device_type.CPU:
        return "cpu"
    return "gpu" if device.type & cl.device_type.GPU else "accelerator"


def pci_address(device: cl.Device) -> tuple[int, int, int] | None:
    """The domain, bus and device, if the driver tells them."""
    extensions = device.extensions.split()
    with contextlib.suppress(cl.Error, AttributeError, OSError):
        if "cl_khr_pci_bus_info" in extensions:
            # pyopencl does not know this query, so it goes to the OpenCL library that pyopencl has loaded.
            get_info, info = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo, (ctypes.c_uint32 * 4)()
            size = ctypes.c_size_t(ctypes.sizeof(info))
            if get_info(ctypes.c_void_p(device.int_ptr), _PCI_BUS_INFO_KHR, size, info, None) == 0:
                return info[0], info[1], info[2]
        elif "cl_amd_device_attribute_query" in extensions:
            return 0, device.topology_amd.bus % 256, device.topology_amd.device
    return None


def target_of(device: cl.Device) -> Target:
    extensions, quirks = device.extensions.split(), quirks_of(device)
    features = {name for extension, name in _EXTENSIONS.items() if extension in extensions}
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        features.add("exact_divide_sqrt")
    architecture = device.name.strip()
    if quirks.compiles_ptx:
        architecture = f"sm_{device.compute_capability_major_nv}{device.compute_capability_minor_nv}"
        features.add("ptx")
    if quirks.compiles_x86_builtins:
        features |= _cpu_features()
    if quirks.misrounds_doubles and "fp64" in features:
        features.add("misrounds_doubles")
    with contextlib.suppress(cl.Error):  # optional since OpenCL 2.0
        if device.host_unified_memory:
            features.add("shared_memory")
    vendor = device.vendor.lower()
    return Target(
        kind=kind_of(device),
        vendor=next((name for word, name in _VENDORS.items() if word in vendor), vendor),
        architecture=architecture,
        features=frozenset(features),
        compute_units=device.max_compute_units,
        max_local_size=device.max_work_group_size,
        local_memory=device.local_mem_size,
        alignment=max(device.mem_base_addr_align // 8, 128),
    )


def _cpu_features() -> set[str]:
    try:
        flags = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        return set()
    return {feature for flag, feature in _CPU_FLAGS.items() if flags and flag in flags[1].split()}
