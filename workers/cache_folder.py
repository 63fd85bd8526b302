"""Where clspool keeps what it can work out again: passed tests, compiled programs and tuning."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

if TYPE_CHECKING:
    import pyopencl as cl

UNUSED_SECONDS = 30 * 24 * 3600  # a file that goes unused for this long is removed


def cache_folder() -> Path:
    return platformdirs.user_cache_path("clspool")


def driver_identity(device: cl.Device) -> tuple[object, ...]:
    """All that decides what a kernel's source is compiled to."""
    options = [os.environ.get(name) for name in ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")]
    tools = [shutil.which(name) for name in ("ld", "gcc")]
    return device.platform.version, device.name, device.driver_version, *options, *tools


@functools.cache  # once in each process
def remove_unused(folder: Path) -> None:
    oldest = time.time() - UNUSED_SECONDS
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.stat().st_mtime < oldest:
                path.unlink()


class Markers:
    """A set that outlasts the process: an empty file in `folder` for each item. `identity` names device and driver."""

    folder: str

    def __init__(self, identity: object, *, trusted: bool = True) -> None:
        self._identity = identity
        self._trusted = trusted

    def __contains__(self, item: object) -> bool:
        return self._trusted and os.access(self._path(item), os.F_OK)

    def note(self, item: object, is_member: bool = True) -> None:
        path = self._path(item)
        remove_unused(path.parent)
        with contextlib.suppress(OSError):
            if is_member:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            else:
                path.unlink()

    def _path(self, item: object) -> Path:
        key = repr((self._identity, item)).encode()
        return cache_folder() / self.folder / hashlib.blake2b(key, digest_size=12).hexdigest()
