"""Tests each installed driver on its own, in a subprocess, so that even one that crashes on loading is named."""

import importlib.util
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clspool.workers.process.parent import python_command

_SECONDS = 600  # each device compiles a score of programs
_REINSTALL = "Reinstall this driver, or remove its entry."


class Finding(NamedTuple):
    """`device` is `None` if the driver gave none, and `fault` is `None` if all its kernels work.

    `broken_variants` failed too, but others take their place.
    """

    driver: str
    device: str | None
    fault: str | None
    broken_variants: Sequence[str] = ()


def diagnose() -> Iterator[Finding]:
    for entry, library in _drivers():
        yield from _test(entry, library)


def _drivers() -> Iterator[tuple[str, str]]:
    """Where each driver is registered, and its library: the places in which pyopencl's loader looks."""
    for library in filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)):
        yield f"{library} (from OCL_ICD_FILENAMES)", library
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    for entry in [vendors] if vendors.is_file() else sorted(vendors.glob("*.icd")):
        yield str(entry), str(entry)
    pyopencl = importlib.util.find_spec("pyopencl")
    if pyopencl and pyopencl.origin:
        for embedded in Path(pyopencl.origin).parent.glob(".libs/libpocl*.so"):
            yield "the embedded PoCL", str(embedded)


def _test(entry: str, library: str) -> list[Finding]:
    command, environment = python_command("clspool.workers.devices.diagnosis")
    environment.pop("OCL_ICD_FILENAMES", None)
    environment["OCL_ICD_VENDORS"] = library
    try:
        ended = subprocess.run(command, env=environment, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return [Finding(entry, None, f"The driver did not answer within {_SECONDS} s. {_REINSTALL}")]
    if ended.returncode:
        said = ended.stderr.decode(errors="replace").strip()[-500:]
        return [Finding(entry, None, f"The driver crashed (status {ended.returncode}). {_REINSTALL}\n{said}".strip())]
    findings = [Finding(entry, *fields) for fields in json.loads(ended.stdout.splitlines()[-1])]
    absent = f"The driver cannot be loaded or finds no device: its library or hardware may be missing. {_REINSTALL}"
    return findings or [Finding(entry, None, absent)]


def _main() -> None:
    from clspool.workers.devices.discovery import listed_devices
    from clspool.workers.devices.selftest import check_families, fault_of, remedy

    devices = {(device.name.strip(), ordinal): (device, position) for position, device, ordinal in listed_devices()}
    findings: list[tuple[object, ...]] = []
    for (name, _), (device, position) in devices.items():
        if fault := fault_of(device, position, cached=False):
            findings.append((name, fault))
            continue
        failures, broken_variants = check_families(device, position)
        if symptoms := "\n".join(f"{family}: {symptom}" for family, symptom in failures.items()):
            fault = f"{symptoms}\nJobs of these operators fail on this device. {remedy(device)}"
        findings.append((name, fault, broken_variants))
    print(json.dumps(findings))


if __name__ == "__main__":
    _main()
