"""`clspool doctor`: tests each driver, and prints what to mend."""

import os
import textwrap

import typer


def doctor() -> None:
    """Test each OpenCL driver, and say how to mend what fails.

    Each is loaded in a subprocess, and runs every family of kernels. Exits 1 if no device gets them all right.
    """
    from clspool.workers.devices.diagnosis import diagnose
    from clspool.workers.devices.selftest import INSTALL_A_DRIVER

    working = 0
    for driver, device, fault, broken_variants in diagnose():
        print(f"{'FAIL' if fault else 'ok  '}  {device or 'no device'}, through {driver}", flush=True)
        if fault:
            print(textwrap.indent(fault, " " * 6))
        elif broken_variants:
            print(f"      These kernels failed, so slower ones take their place: {', '.join(broken_variants)}")
        working += not fault
    if vendors := os.environ.get("OCL_ICD_VENDORS"):
        print(f"OCL_ICD_VENDORS is set to {vendors}, which can hide drivers from clspool; unset it to see them all.")
    if not working:
        print(f"No device works. {INSTALL_A_DRIVER}")
        raise typer.Exit(1)
