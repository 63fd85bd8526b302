"""Works out a device's quirks. This is the only file that tells drivers apart by name or version.

To work around another fault, add a field to `Quirks`, set it in `quirks_of`, and read it where the fault bites. A
workaround of more than a few lines gets a file in this folder. Add the driver to tests/workers/quirks/test_drivers.py.
"""

import re
from dataclasses import dataclass

import pyopencl as cl


@dataclass(frozen=True, kw_only=True)
class Quirks:
    """How a device's driver departs from plain OpenCL. The defaults describe one that does not."""

    # On an out-of-order queue, a kernel that waits for another also waits for any download under way, which costs a
    # third of the throughput. opencl/queues.py gives the kernels an in-order queue.
    kernels_wait_for_downloads: bool = False

    # The driver reports this as the largest work-group of every kernel, even one that takes more.
    # compiling/signatures.py uses the device's limit in its place.
    placeholder_group_size: int | None = None

    # A kernel that builds may be reported to need more local memory than the device has, though the compiler refuses
    # any that really does. compiling/signatures.py lets it run.
    overstates_local_memory: bool = False

    # While the driver compiles, at a build or at a kernel's first launch, no other launch of the process gets through.
    # process/precompiler.py fills the driver's cache on disk from another process.
    compiling_blocks_launches: bool = False

    # The driver compiles every program again in each process. compiling/binaries.py keeps them on disk.
    lacks_build_cache: bool = False

    # The driver removes a cached program before it writes it again, and a second build of the same source in that gap
    # fails with an empty log. compiling/building.py builds under the lock from quirks/pocl_cache.py.
    races_in_build_cache: bool = False

    # At SIGINT, SIGTERM or SIGHUP, even one that the program handles, the compiler deletes the file that it is writing,
    # and the build fails. compiling/building.py builds again.
    loses_builds_to_signals: bool = False

    # The driver can abort when a kernel's first launch on a larger grid overlaps its other launches.
    # opencl/executor.py keeps them apart with quirks/pocl_launch_order.py.
    miscounts_launches: bool = False

    # The compiler fails or aborts without the host's linker, or without room in its cache folder.
    # devices/selftest.py looks for these causes when it advises on a failed self-test.
    needs_linker_and_disk: bool = False

    # The compiler is old: it inlines few built-ins, and fails on the newest CPUs.
    # devices/discovery.py lists the device last, so that any other driver for the same hardware wins.
    is_last_resort: bool = False

    # Kernels read a USE_HOST_PTR buffer where it lies, whatever its alignment and however many others share its bytes.
    # opencl/executor.py then has them read a caller's large array, and not a copy of it.
    reads_any_host_array: bool = False

    # The compiler puts this before every name that is also a built-in function's, such as a kernel or parameter `step`.
    # compiling/programs.py and compiling/parameters.py allow for it.
    built_in_prefix: str = ""

    # The driver offers float16 images of one channel, but their pixels come out as zeros.
    # compiling/image_formats.py refuses them.
    garbles_grey_half_images: bool = False

    # A copy from an image to any offset of a buffer but 0 is lost, or crashes.
    # opencl/launches.py copies by way of a temporary buffer.
    breaks_image_copy_offsets: bool = False

    # On a CPU without AVX-512, `trunc`, `round` and `rint` leave large doubles as they are, and `rint` rounds ties
    # towards zero. opencl/targets.py makes this a feature of the `Target`, and `load_program` then replaces the three.
    misrounds_doubles: bool = False

    # Two extensions of the language that no OpenCL query reveals: inline PTX, and Clang's built-ins for x86.
    # opencl/targets.py offers them to operators as features of the `Target`.
    compiles_ptx: bool = False
    compiles_x86_builtins: bool = False


def quirks_of(device: cl.Device) -> Quirks:
    platform = device.platform
    is_nvidia = "NVIDIA" in platform.name
    is_pocl = "pocl" in device.version.lower()  # version 1 spells it in lower case
    return Quirks(
        kernels_wait_for_downloads=is_nvidia,
        placeholder_group_size=256 if is_nvidia else None,
        overstates_local_memory=is_nvidia,
        compiling_blocks_launches=is_nvidia or is_pocl,
        lacks_build_cache=platform.name == "AMD Accelerated Parallel Processing",
        races_in_build_cache=is_pocl,
        loses_builds_to_signals=is_pocl,
        miscounts_launches=is_pocl and re.match(r"[0-5]\.", device.driver_version) is not None,
        needs_linker_and_disk=is_pocl,
        is_last_resort="PoCL 3.0-rc2" in platform.version,  # the one that is installed with pyopencl
        reads_any_host_array=is_pocl and bool(device.type & cl.device_type.CPU),
        built_in_prefix="_cl_" if is_pocl else "",
        garbles_grey_half_images=is_pocl,
        breaks_image_copy_offsets=platform.name == "rusticl",
        misrounds_doubles=platform.name == "rusticl" and "llvmpipe" in device.name,
        compiles_ptx=is_nvidia and "cl_nv_device_attribute_query" in device.extensions.split(),
        compiles_x86_builtins=is_pocl and bool(device.type & cl.device_type.CPU),
    )
