"""Looks after PoCL's cache folder. PoCL fails or aborts if that is read-only, full, damaged or written twice at once.

The folder is prepared before any driver is loaded, so that part cannot depend on a device's `Quirks`.
"""

import atexit
import contextlib
import fcntl
import functools
import os
import shutil
import struct
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from clspool.workers.cache_folder import UNUSED_SECONDS, cache_folder

# A process that is stopped in mid-build keeps its lock, and must not stop the others for good.
_BUILD_LOCK_SECONDS = 10.0
_COMPILER_MEBIBYTES = 2  # PoCL writes about 1 MiB for each program, even a cached one


def _pocl_folder() -> Path:
    return Path(os.environ.get("POCL_CACHE_DIR") or cache_folder() / "pocl")


@functools.cache
def prepare_pocl_cache() -> None:
    """Call before the first driver call. Worker processes inherit the folder, and need not.

    PoCL lists no device if it cannot write to its cache, and crashes on a file there that is cut short.
    """
    folder = _pocl_folder()
    if _is_writable(folder):
        if folder == cache_folder() / "pocl":
            _remove_unused(folder)
        _remove_cut_files(folder)
    else:
        folder = Path(tempfile.mkdtemp(prefix="clspool-pocl-"))
        atexit.register(_remove_if_owner, folder, os.getpid())
    os.environ["POCL_CACHE_DIR"] = str(folder)


@contextlib.contextmanager
def build_lock(source: str) -> Iterator[None]:
    """Hold this while PoCL builds `source`, so that one thread or process writes the program and the others read it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the folder is gone, or its file system has no locks
            file = stack.enter_context(_lock_path(source).open("wb"))
            _wait_for_lock(file)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile
        yield


def _lock_path(source: str) -> Path:
    return _pocl_folder() / f"lock_{zlib.crc32(source.encode(errors='replace')):08x}"


def _wait_for_lock(file: BinaryIO) -> None:
    deadline = time.monotonic() + _BUILD_LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.005)


def lack_of_room() -> str | None:
    """Why PoCL's compiler, which aborts the process if a write fails, has no room and what to do; or `None`."""
    folder = _pocl_folder()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_COMPILER_MEBIBYTES << 20))
    except OSError as error:
        return (
            f"the kernel compiler needs to write {_COMPILER_MEBIBYTES} MiB in {folder}: {error.strerror}; "
            "make room, or set POCL_CACHE_DIR to another folder"
        )
    return None


def _remove_if_owner(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _remove_unused(folder: Path) -> None:
    """PoCL itself removes nothing: neither a program, nor the temporary file that each build leaves."""
    oldest = time.time() - UNUSED_SECONDS
    for pattern, remove in (("??/*", shutil.rmtree), ("tempfile_*", os.unlink), ("lock_*", os.unlink)):
        for path in folder.glob(pattern):
            with contextlib.suppress(OSError):
                stamp = path / "last_accessed"  # a build that failed leaves none
                if (stamp if stamp.exists() else path).stat().st_mtime < oldest:
                    remove(path)


def _remove_cut_files(folder: Path) -> None:
    """Only the two kinds of file that PoCL loads, at the depths where it puts them."""
    for pattern, is_whole in (("??/*/program.bc", _is_whole_bitcode), ("??/*/*/*/*.so", _is_whole_library)):
        for path in folder.glob(pattern):
            with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
                if not is_whole(file, os.fstat(file.fileno()).st_size):
                    path.unlink()


def _is_whole_bitcode(file: BinaryIO, size: int) -> bool:
    """After four bytes of magic, LLVM bitcode is a series of blocks that each state their length."""
    position = 4
    while position + 8 <= size:
        file.seek(position + 4)
        position += 8 + 4 * int.from_bytes(file.read(4), "little")
    return 4 < position == size


def _is_whole_library(file: BinaryIO, size: int) -> bool:
    """A 64-bit ELF file ends with its table of sections."""
    header = file.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\x02"):
        return len(header) == 64 and any(header)  # another format, which we cannot judge
    table, entry_size, entries = struct.unpack_from("=Q10xHH", header, 40)
    return bool(table + entry_size * entries <= size)
