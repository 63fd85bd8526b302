"""All of a device's buffers and images, kept under one limit: those in use, an idle pool, and resident constants."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import pyopencl as cl

from clspool.workers.backend import Capacity, TooLargeError
from clspool.workers.compiling.image_formats import ImageFormat
from clspool.workers.memory.pool import size_class

_MAX_IDLE_BUFFERS, _MAX_IDLE_IMAGES = 32, 128
_MAX_IDLE_BYTES = 2 << 30

# A derived plan's digest, or "", and then the keys of the constants that the content depends on.
ResidentKey: TypeAlias = tuple[str, ...]


@dataclass(eq=False, slots=True)
class _Resident:
    buffer: cl.Buffer
    users: set["Reservation"] = field(default_factory=set)
    forgotten: bool = False


@dataclass(eq=False, slots=True)
class Reservation:
    """The memory that one batch holds. With `exact`, the limit is too near to round sizes up."""

    exact: bool
    buffers: list[cl.Buffer] = field(default_factory=list)
    images: list[tuple[ImageFormat, cl.Image]] = field(default_factory=list)
    residents: list[_Resident] = field(default_factory=list)
    host_bytes: int = 0
    allocated: bool = False


class DeviceMemory:
    def __init__(self, context: cl.Context, capacity: Capacity, *, in_host_memory: bool) -> None:
        self._context = context
        self._capacity = capacity
        # Without the flag, PoCL allocates at first use and crashes if it cannot.
        self._flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if in_host_memory else 0)
        self._lock = threading.RLock()  # Ctrl-C cannot come between taking this and the `with`, as with a Condition
        self._changed = threading.Condition(self._lock)
        self._acquiring = threading.Lock()
        self._idle: list[cl.Buffer] = []
        self._idle_images: list[tuple[ImageFormat, cl.Image]] = []
        self._residents: OrderedDict[ResidentKey, _Resident] = OrderedDict()
        self._running: set[Reservation] = set()
        self.used = 0
        self.peak = 0

    @contextmanager
    def acquiring(self, reservation: Reservation) -> Iterator[None]:
        """One batch acquires at a time, so it only ever waits for batches that need nothing more."""
        with self._acquiring:
            yield
            with self._lock:
                self._running.add(reservation)

    def take(self, reservation: Reservation, nbytes: int) -> cl.Buffer:
        """A buffer of at least `nbytes`, until the reservation is released."""
        wanted = nbytes if reservation.exact else max(min(size_class(nbytes), self._capacity.largest), nbytes)
        most = wanted if reservation.exact else 2 * wanted
        with self._lock:
            buffer = self._take_idle(reservation, wanted, most)
            if buffer is None:
                buffer, reservation.allocated = self._allocate(wanted), True
                reservation.buffers.append(buffer)
            return buffer

    def borrow(self, reservation: Reservation, nbytes: int) -> cl.Buffer | None:
        """Like `take`, but only an idle buffer. No batch waits for its return, so it is a small share of the limit."""
        with self._lock:
            return self._take_idle(reservation, nbytes, self._capacity.total // 64)

    def take_image(self, reservation: Reservation, wanted: ImageFormat) -> cl.Image:
        """As `take`."""
        with self._lock:
            if (image := self.borrow_image(reservation, wanted)) is not None:
                return image
            self._reserve(wanted.nbytes)
            try:
                reservation.images.append((wanted, wanted.create(self._context)))
            except BaseException:
                self.used -= wanted.nbytes
                raise
            return reservation.images[-1][1]

    def borrow_image(self, reservation: Reservation, wanted: ImageFormat) -> cl.Image | None:
        """Like `take_image`, but only an idle one."""
        with self._lock:
            for position, (own, image) in enumerate(self._idle_images):
                if own == wanted:
                    reservation.images.append(self._idle_images.pop(position))
                    return image
        return None

    def count(self, reservation: Reservation, nbytes: int) -> None:
        """Count host memory that the device works in directly."""
        with self._lock:
            self._reserve(nbytes)
            reservation.host_bytes += nbytes

    def find_residents(self, reservation: Reservation, keys: Sequence[ResidentKey]) -> list[cl.Buffer] | None:
        """Their buffers, if all are on the device. They stay there at least as long as the reservation."""
        with self._lock:
            if all(key in self._residents for key in keys):
                return [self._use(reservation, key) for key in keys]
        return None

    @contextmanager
    def adding_resident(self, reservation: Reservation, key: ResidentKey, nbytes: int) -> Iterator[cl.Buffer]:
        """Fill the buffer inside."""
        with self._lock:
            buffer, reservation.allocated = self._allocate(max(nbytes, 1)), True
        try:
            yield buffer
        except BaseException:
            with self._lock:
                self.used -= buffer.size
            raise
        with self._lock:
            self._residents[key] = _Resident(buffer)
            self._use(reservation, key)

    def release(self, reservation: Reservation) -> None:
        """May be repeated, also after Ctrl-C has cut it short."""
        with self._lock:
            self._running.discard(reservation)
            self._idle += reservation.buffers
            self._idle_images += reservation.images
            self.used -= reservation.host_bytes
            reservation.buffers, reservation.images, reservation.host_bytes = [], [], 0
            for entry in reservation.residents:
                entry.users.discard(reservation)
            if any(entry.forgotten for entry in reservation.residents):
                self._drop_residents(lambda entry: entry.forgotten)
            while len(self._idle) > _MAX_IDLE_BUFFERS or self._idle_surplus() > 0:
                self.used -= self._idle.pop(0).size
            while len(self._idle_images) > _MAX_IDLE_IMAGES or self._idle_image_bytes() > _MAX_IDLE_BYTES // 4:
                self.used -= self._idle_images.pop(0)[0].nbytes
            self._changed.notify_all()

    def forget_constant(self, key: str) -> None:
        """Free the constant and all that was derived from it, as soon as no batch reads them."""
        with self._lock:
            for resident_key, entry in self._residents.items():
                entry.forgotten |= key in resident_key[1:]
            self._drop_residents(lambda entry: entry.forgotten)

    def trim(self) -> None:
        """Free all that no batch is using."""
        with self._lock:
            while self._evict():
                pass

    def _take_idle(self, reservation: Reservation, least: int, most: int) -> cl.Buffer | None:
        fitting = [buffer for buffer in self._idle if least <= buffer.size <= most]
        if not fitting:
            return None
        buffer = min(fitting, key=lambda buffer: buffer.size)
        self._idle = [other for other in self._idle if other is not buffer]
        reservation.buffers.append(buffer)
        return buffer

    def _use(self, reservation: Reservation, key: ResidentKey) -> cl.Buffer:
        self._residents.move_to_end(key)
        entry = self._residents[key]
        reservation.residents.append(entry)
        entry.users.add(reservation)
        return entry.buffer

    def _idle_surplus(self) -> int:
        """The latest buffers stay whatever their size, so that a stream of huge jobs reuses them."""
        return sum(buffer.size for buffer in self._idle[:-3]) - _MAX_IDLE_BYTES

    def _idle_image_bytes(self) -> int:
        return sum(own.nbytes for own, _ in self._idle_images)

    def _allocate(self, nbytes: int) -> cl.Buffer:
        self._reserve(nbytes)
        try:
            return cl.Buffer(self._context, self._flags, nbytes)
        except BaseException:
            self.used -= nbytes
            raise

    def _reserve(self, nbytes: int) -> None:
        while self.used + nbytes > self._capacity.total:
            # Waiting for a batch is cheaper than evicting a constant that the next one uploads again.
            if self._idle or self._idle_images or not self._running:
                if not self._evict():
                    raise TooLargeError(
                        f"needs {self.used + nbytes:,} bytes or more on a device limited to {self._capacity.total:,}"
                    )
            else:
                self._changed.wait()
        self.used += nbytes
        self.peak = max(self.peak, self.used)

    def _evict(self) -> bool:
        if self._idle_images:
            self.used -= self._idle_images.pop(0)[0].nbytes
            return True
        if self._idle:
            self.used -= self._idle.pop(0).size
            return True
        unused = next((entry for entry in self._residents.values() if not entry.users), None)
        self._drop_residents(lambda entry: entry is unused)
        return unused is not None

    def _drop_residents(self, should_drop: Callable[[_Resident], bool]) -> None:
        for key, entry in list(self._residents.items()):
            if should_drop(entry) and not entry.users:
                self.used -= self._residents.pop(key).buffer.size
