"""Pooled host memory for transfers, and results that are handed out without a copy.

Blocks are plain memory maps, which the driver pins at their first transfer. So an array that is
handed out depends on no driver, and can outlive the engine or cross to a worker process.
"""

import contextlib
import itertools
import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.window import round_up
from clspool.workers.memory import shared_memory

# A shared block holds a file descriptor until the worker process has it.
_MAX_IDLE_BLOCKS = 64
_MAX_LEASED_BLOCKS = 96

_keys = itertools.count()


class _Forks:
    count = 0

    def note(self) -> None:
        self.count += 1


_forks = _Forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forks.note)


def size_class(nbytes: int) -> int:
    """Round up so that blocks fit many batches: to a power of two, or for large ones by at most an eighth."""
    bits = (max(nbytes, 1 << 16) - 1).bit_length()
    step = 1 << (bits if bits <= 27 else bits - 4)
    return round_up(max(nbytes, 1), step)


class Block:
    """Page-aligned memory. `fd` is set if another process can map it."""

    def __init__(self, memory: mmap.mmap, fd: int | None = None) -> None:
        self.key = next(_keys)
        self.memory = memory
        self.fd = fd
        self.array: Array = np.frombuffer(memory, np.uint8)
        self.address: int = self.array.ctypes.data
        self.nbytes = len(memory)
        # To be called once the other process has it.
        self.close_fd = weakref.finalize(self, _close, fd)
        self.close_fd.atexit = False
        self.lent_at_fork = _forks.count

    @classmethod
    def allocate(cls, nbytes: int, *, shared: bool) -> "Block":
        if not shared:
            memory = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
            with contextlib.suppress(AttributeError, OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
            return cls(memory)
        fd = shared_memory.create(nbytes)
        try:
            return cls(shared_memory.map_whole(fd), fd)
        except OSError:
            os.close(fd)
            raise


def _close(fd: int | None) -> None:
    if fd is not None:
        os.close(fd)


class _Lease:
    """The base of the arrays that view a block. NumPy keeps it until the last view of any of them is gone."""

    __slots__ = ("__array_interface__", "block", "pool")

    def __init__(self, pool: "HostPool", block: Block) -> None:
        self.pool = pool
        self.block = block
        self.__array_interface__ = block.array.__array_interface__

    def __del__(self) -> None:
        self.pool.end_lease(self.block)


class HostPool:
    """Keeps up to `budget` bytes idle, and lends out about as much again."""

    def __init__(self, budget: int, *, shared: bool, on_drop: Callable[[int], None]) -> None:
        self._budget = budget
        self._shared = shared
        self._on_drop: Callable[[int], None] | None = on_drop
        self._lock = threading.Lock()
        self._idle: list[Block] = []
        self._leased: set[Block] = set()
        self._leased_bytes = 0
        self._returned: deque[Block] = deque()

    def take(self, nbytes: int) -> Block:
        """Never waits for a block. Raises `OSError` or `MemoryError` if the host has no memory left."""
        wanted = size_class(nbytes)
        with self._lock:
            self._collect()
            fitting = [block for block in reversed(self._idle) if wanted <= block.nbytes <= 4 * wanted]
            if fitting:
                block = min(fitting, key=lambda block: block.nbytes)
                self._idle.remove(block)
                return block
        return Block.allocate(wanted, shared=self._shared)

    def give_back(self, block: Block) -> None:
        with self._lock:
            self._idle.append(block)
            self._collect()

    @property
    def can_lease(self) -> bool:
        """False once the user keeps so many results that further ones should be copies."""
        with self._lock:
            self._collect()
            return len(self._leased) < _MAX_LEASED_BLOCKS and self._leased_bytes < self._budget

    def lease(self, block: Block) -> Array:
        """The block's bytes. It returns to the pool when the last array that views them is gone."""
        with self._lock:
            self._leased.add(block)
            self._leased_bytes += block.nbytes
            self._collect()
        block.lent_at_fork = _forks.count
        return np.asarray(_Lease(self, block))

    def end_lease(self, block: Block) -> None:
        # The collector may call this on any thread, even one that holds the lock.
        if self._on_drop:
            self._returned.append(block)

    def locate(self, array: Array) -> tuple[Block, int] | None:
        """The block of this pool that holds `array` as dense native bytes, and where they start."""
        base: object = array
        while isinstance(base, np.ndarray):
            base = base.base
        if isinstance(base, _Lease) and base.pool is self and array.flags.c_contiguous and array.dtype.isnative:
            return base.block, array.ctypes.data - base.block.address
        return None

    def close(self) -> None:
        with self._lock:
            self._on_drop = None
            self._collect()

    def _collect(self) -> None:
        if not self._on_drop:
            for block in self._leased:
                block.close_fd()  # no process will ask for it now
            for blocks in (self._leased, self._returned, self._idle):
                blocks.clear()
            return
        while self._returned:
            block = self._returned.popleft()
            self._leased.remove(block)
            self._leased_bytes -= block.nbytes
            if self._shared and block.lent_at_fork != _forks.count:
                self._on_drop(block.key)  # a forked child may still be reading the results in it
            else:
                self._idle.append(block)
        idle_bytes = sum(block.nbytes for block in self._idle)
        while idle_bytes > self._budget or len(self._idle) > _MAX_IDLE_BLOCKS:
            block = self._idle.pop(0)
            idle_bytes -= block.nbytes
            self._on_drop(block.key)
