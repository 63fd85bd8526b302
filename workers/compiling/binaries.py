"""Keeps compiled programs on disk, for drivers that have no such cache of their own."""

import contextlib
import functools
import hashlib
import re
import time
from pathlib import Path
from typing import cast

import pyopencl as cl

from clspool.workers.cache_folder import UNUSED_SECONDS, cache_folder, driver_identity

_INCLUDE = re.compile(r"[#-]\s*include")
_CHECKSUM_BYTES = 16


def binary_path(device: cl.Device, source: str, options: list[str]) -> Path | None:
    """Where the program is kept, or `None` if it includes a file, which could change unnoticed."""
    if _INCLUDE.search(" ".join([source, *options])):
        return None
    return cache_folder() / "binaries" / _checksum(repr((driver_identity(device), source, options)).encode()).hex()


def load_binary(path: Path) -> bytes | None:
    """`None` if the file is missing or damaged, which could crash the driver."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()  # unused files are removed by their age
    binary = stored[_CHECKSUM_BYTES:]
    return binary if stored[:_CHECKSUM_BYTES] == _checksum(binary) else None


def save_binary(path: Path, binary: bytes) -> None:
    _remove_unused()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_checksum(binary) + binary)


def binary_of(program: cl.Program) -> bytes:
    return bytes(cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0])


@functools.cache  # once in each process
def _remove_unused() -> None:
    oldest = time.time() - UNUSED_SECONDS
    with contextlib.suppress(OSError):
        for path in cache_folder().glob("binaries/*"):
            if path.stat().st_mtime < oldest:
                path.unlink()


def _checksum(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_CHECKSUM_BYTES).digest()
