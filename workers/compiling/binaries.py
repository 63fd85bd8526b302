"""Keeps compiled programs on disk, for drivers that have no such cache of their own."""

import contextlib
import hashlib
import re
from pathlib import Path
from typing import cast

import pyopencl as cl

from clspool.workers.cache_folder import cache_folder, driver_identity, remove_unused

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
    remove_unused(path.parent)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_checksum(binary) + binary)


def binary_of(program: cl.Program) -> bytes:
    return bytes(cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0])


def _checksum(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_CHECKSUM_BYTES).digest()
