"""Tells drivers apart."""

import pyopencl as cl


def is_pocl(device: cl.Device) -> bool:
    return "pocl" in device.version.lower()  # version 1 spells it in lower case
