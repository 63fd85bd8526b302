"""Where clspool keeps what it can work out again: passed tests, compiled programs and tuning."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

if TYPE_CHECKING:
    import pyopencl as cl

UNUSED_SECONDS = 30 * 24 * 3600  # a compiled program that goes unused for this long is removed


def cache_folder() -> Path:
    return platformdirs.user_cache_path("clspool")


def driver_identity(device: cl.Device) -> tuple[object, ...]:
    """All that decides what a kernel's source is compiled to."""
    options = [os.environ.get(name) for name in ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")]
    tools = [shutil.which(name) for name in ("ld", "gcc")]
    return device.platform.version, device.name, device.driver_version, *options, *tools
