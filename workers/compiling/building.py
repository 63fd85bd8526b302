"""Compiles OpenCL C, without pyopencl's warnings and with the workarounds for drivers' caches."""

import contextlib
import threading
from pathlib import Path

import pyopencl as cl

from clspool.workers.compiling.binaries import binary_of, binary_path, load_binary, save_binary
from clspool.workers.compiling.invokers import create_kernel
from clspool.workers.quirks.drivers import Quirks
from clspool.workers.quirks.include_folders import linked_folders
from clspool.workers.quirks.pocl_cache import build_lock

_RETRIES_AFTER_SIGNALS = 3

# The programs that this process is building. Some drivers hold up other threads' calls meanwhile.
under_way: list[cl.Program] = []


def build(context: cl.Context, source: str, options: list[str], quirks: Quirks) -> cl.Program:
    path = binary_path(context.devices[0], source, options) if quirks.lacks_build_cache else None
    if path and (stored := _build_stored(context, path, options)):
        return stored
    with build_lock(source) if quirks.races_in_build_cache else contextlib.nullcontext():
        program = _build_source(context, source, options, quirks)
    if path:
        with contextlib.suppress(cl.Error):
            save_binary(path, binary_of(program))
    return program


def build_binary(context: cl.Context, binary: bytes, options: list[str]) -> cl.Program:
    return _build_quietly(cl.Program(context, context.devices, [binary]), options)


def _build_source(context: cl.Context, source: str, options: list[str], quirks: Quirks) -> cl.Program:
    for _ in range(_RETRIES_AFTER_SIGNALS if quirks.loses_builds_to_signals else 0):
        try:
            return _build_quietly(cl.Program(context, source), options)
        except cl.Error as error:
            if "unable to rename temporary" not in str(error):
                raise
    return _build_quietly(cl.Program(context, source), options)


def _build_stored(context: cl.Context, path: Path, options: list[str]) -> cl.Program | None:
    """`None` also if the binary does not tell its kernels' parameters, which launches are checked against."""
    if binary := load_binary(path):
        with contextlib.suppress(cl.Error):
            program = build_binary(context, binary, options)
            for name in program.kernel_names.split(";"):
                create_kernel(program, name).get_arg_info(0, cl.kernel_arg_info.TYPE_NAME)
            return program
    return None


def _build_quietly(program: cl.Program, options: list[str]) -> cl.Program:
    _thread.is_building = True
    under_way.append(program)
    try:
        with linked_folders(options) as linked:
            program.build(linked)
    finally:
        _thread.is_building = False
        under_way.remove(program)
    return program


def _warn_unless_ours(text: str) -> None:
    if not getattr(_thread, "is_building", False):
        _warn_of_compiler_output(text)


# Drivers chat on success, and pyopencl turns that into a warning that says nothing. A warnings filter would not do:
# it would silence the user's own builds too, and any later filter, such as pytest's, overrides it.
_thread = threading.local()
_warn_of_compiler_output, cl.compiler_output = cl.compiler_output, _warn_unless_ours
