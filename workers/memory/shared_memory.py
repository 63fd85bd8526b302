"""Memory that two processes can map. Nothing names it, so nothing is left behind when they die."""

import ctypes
import mmap
import os
import tempfile
from typing import NoReturn

_libc = ctypes.CDLL(None, use_errno=True)
_MAP_FIXED = 0x10
_MFD_CLOEXEC = 1


def create(nbytes: int) -> int:
    """A file descriptor for `nbytes` of zeros."""
    fd = _unnamed_file()
    try:
        os.ftruncate(fd, nbytes)
    except OSError:
        os.close(fd)
        raise
    return fd


def map_whole(fd: int) -> mmap.mmap:
    """Map the memory without keeping a descriptor open, so that users may keep any number of results.

    Before Python 3.13, `mmap.mmap(fd, ...)` always keeps one. So this lays the file over an anonymous map.
    """
    nbytes = os.fstat(fd).st_size
    memory = mmap.mmap(-1, nbytes)
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    if _libc.mmap(address, ctypes.c_size_t(nbytes), access, flags, fd, ctypes.c_long(0)) == -1:
        _raise_errno()
    return memory


def _unnamed_file() -> int:
    # The C library is asked, since a Python that was built for old systems, as conda-forge's is, lacks
    # `os.memfd_create`. A file in /dev/shm would not do: containers often limit that to 64 MiB.
    if hasattr(_libc, "memfd_create"):
        fd: int = _libc.memfd_create(b"clspool", _MFD_CLOEXEC)
        return fd if fd >= 0 else _raise_errno()
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _raise_errno() -> NoReturn:
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
