"""A device as users see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl


@dataclass(frozen=True, kw_only=True)
class Device:
    """An OpenCL device, as `clspool.devices` lists it.

    Attributes
    ----------
    id : str
        Its name in `devices=` and in results, such as "gpu:0".
    name, driver : str
        What the device and its driver call themselves.
    kind : {"gpu", "accelerator", "cpu"}
        The type of device.
    compute_units, memory : int
        The number of cores or multiprocessors, and the memory in bytes.
    opencl : pyopencl.Device
        The device itself.
    position : (int, int) or None
        Its platform's and its own index in pyopencl's lists.
    """

    id: str
    name: str
    kind: str
    driver: str
    compute_units: int
    memory: int
    opencl: cl.Device = field(repr=False)
    position: tuple[int, int] | None = field(repr=False)
