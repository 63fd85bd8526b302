"""A device as users see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl


@dataclass(frozen=True, kw_only=True)
class Device:
    """`kind` is "gpu", "accelerator" or "cpu", and `memory` is in bytes.

    `opencl` is the `pyopencl.Device`, and `position` its platform's and its own index in pyopencl's lists.
    """

    id: str
    name: str
    kind: str
    driver: str
    compute_units: int
    memory: int
    opencl: cl.Device = field(repr=False)
    position: tuple[int, int] | None = field(repr=False)
