"""Lists the usable devices, and resolves the user's choice among them."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pyopencl as cl

from clspool.errors import DeviceError
from clspool.workers.devices.device import Device
from clspool.workers.devices.selftest import INSTALL_A_DRIVER, fault_of
from clspool.workers.opencl.targets import kind_of, pci_address
from clspool.workers.quirks.drivers import quirks_of
from clspool.workers.quirks.pocl_cache import prepare_pocl_cache
from clspool.workers.quirks.signals import stop_signals_blocked

_KINDS = ("gpu", "accelerator", "cpu")
_FORKED = "OpenCL drivers hang after fork; start this process with multiprocessing's 'spawn' method instead"

_log = logging.getLogger("clspool")


class _Hardware(NamedTuple):
    """What one platform says about which device it drives."""

    platform: int
    name: str
    ordinal: int
    pci_address: tuple[int, ...] | None

    def is_same_as(self, other: "_Hardware") -> bool:
        """Drivers spell names differently, so those count only where one gives no address."""
        if self.platform == other.platform:  # the parts of a divided GPU share its address
            return False
        if self.pci_address and other.pci_address:
            return self.pci_address == other.pci_address
        return (self.name, self.ordinal) == (other.name, other.ordinal)


class _Registry:
    """Each kind is tested when it is first asked for, so a GPU's user never waits for the CPU's compiler."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.usable: dict[str, list[Device]] = {}
        self.faults: list[str] = []
        self.pid: int | None = None

    def of_kind(self, kind: str) -> list[Device]:
        if self.pid not in (None, os.getpid()):
            raise DeviceError(_FORKED)
        with self.lock:
            if kind not in self.usable:
                self.pid = os.getpid()
                self.usable[kind] = list(self._find(kind))
            return self.usable[kind]

    def _find(self, kind: str) -> Iterator[Device]:
        found: list[_Hardware] = []
        cpu_platform = None
        for position, device, ordinal in listed_devices():
            # Two platforms can list one device. All CPU drivers drive the same cores, whatever they call them.
            if kind_of(device) != kind or cpu_platform not in (None, position[0]):
                continue
            hardware = _Hardware(position[0], device.name, ordinal, pci_address(device))
            if any(map(hardware.is_same_as, found)):
                continue
            if fault := fault_of(device, position):
                self.faults.append(f"{device.name.strip()} ({device.platform.name}) failed its self-test: {fault}")
                _log.info("%s", self.faults[-1])
                continue
            yield describe(f"{kind}:{len(found)}", device, position)
            found.append(hardware)
            cpu_platform = position[0] if kind == "cpu" else None


_registry = _Registry()


@stop_signals_blocked()
def listed_devices() -> list[tuple[tuple[int, int], cl.Device, int]]:
    """Every device, with its position in pyopencl's lists and its number among those of its name on its platform."""
    prepare_pocl_cache()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    listed = []
    for number, platform in enumerate(platforms):
        try:
            found = platform.get_devices()
        except cl.Error:
            continue
        names: Counter[str] = Counter()
        for index, device in enumerate(found):
            listed.append(((number, index), device, names[device.name]))
            names[device.name] += 1
    return sorted(listed, key=lambda entry: quirks_of(entry[1]).is_last_resort)


def describe(device_id: str, device: cl.Device, position: tuple[int, int] | None) -> Device:
    return Device(
        id=device_id,
        name=device.name.strip(),
        kind=kind_of(device),
        driver=f"{device.platform.name} {device.driver_version}",
        compute_units=device.max_compute_units,
        memory=device.global_mem_size,
        opencl=device,
        position=position,
    )


def usable_devices() -> list[Device]:
    return [device for kind in _KINDS for device in _registry.of_kind(kind)]


def select(choice: object) -> list[Device]:
    """One entry for each worker, with distinct ids."""
    choices = choice if isinstance(choice, list | tuple) else [choice]
    if not choices:
        raise DeviceError("the list of devices is empty; pass 'auto' to let clspool choose")
    uses: Counter[str] = Counter()
    chosen = []
    for device in (device for each in choices for device in _resolve(each)):
        uses[device.id] += 1
        chosen.append(device if uses[device.id] == 1 else replace(device, id=f"{device.id}#{uses[device.id]}"))
    return chosen


def diagnosis() -> str:
    """Why there is no usable device, and what to do."""
    if _registry.faults:
        return "\n".join(["No OpenCL device works.", *_registry.faults])
    hidden = " OCL_ICD_VENDORS is set, which can hide drivers." if os.environ.get("OCL_ICD_VENDORS") else ""
    return f"No OpenCL device was found.{hidden} {INSTALL_A_DRIVER}"


def _resolve(choice: object) -> list[Device]:
    if isinstance(choice, Device):
        _registry.of_kind(choice.kind)
        return [choice]
    if isinstance(choice, cl.Device):
        return [_adopt(choice)]
    if not isinstance(choice, str):
        raise DeviceError(f"devices holds {choice!r}; it takes 'auto', 'all', a kind, an id or a pyopencl.Device")

    kind = choice.partition(":")[0]
    if choice == "auto":
        found = [*_registry.of_kind("gpu"), *_registry.of_kind("accelerator")]
        if not found and _registry.faults:
            _log.warning("falling back to the CPU: %s", "\n".join(_registry.faults))
        found = found or _registry.of_kind("cpu")
    elif choice == "all":
        found = usable_devices()
    else:
        found = [each for each in _registry.of_kind(kind) if choice in (kind, each.id)] if kind in _KINDS else []
    if found:
        return found
    if available := ", ".join(f"{device.id} ({device.name})" for device in usable_devices()):
        raise DeviceError("\n".join([f"there is no device {choice!r}; there is {available}", *_registry.faults]))
    raise DeviceError(diagnosis())


def _adopt(device: cl.Device) -> Device:
    """A device that the user found. A sub-device is named after its parent, and has no position."""
    kind = kind_of(device)
    known = _registry.of_kind(kind)
    if same := [each for each in known if each.opencl == device]:
        return same[0]
    position = next((position for position, listed, _ in listed_devices() if listed == device), None)
    if position and (fault := fault_of(device, position)):
        raise DeviceError(f"{device.name.strip()} failed its self-test: {fault}")
    namesake = next((each.id for each in known if each.name == device.name.strip()), f"{kind}:{len(known)}")
    return describe(namesake if position else f"{namesake}.part", device, position)
