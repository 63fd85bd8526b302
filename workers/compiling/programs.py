"""Builds programs, and keeps their kernels."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clspool.errors import BuildError
from clspool.kernels.authoring.caches import RecentlyUsed
from clspool.kernels.authoring.program import Program
from clspool.kernels.operators.custom.rewriting import rewritten, table_kernel_name
from clspool.kernels.operators.custom.source import kernel_names
from clspool.kernels.planning.plan import (
    Argument,
    Launch,
    NumberArgument,
    PointerArgument,
    ScalarArgument,
    TensorArgument,
)
from clspool.workers.backend import CompileError
from clspool.workers.compiling.binaries import binary_of
from clspool.workers.compiling.build_logs import explain_failure
from clspool.workers.compiling.building import build, build_binary
from clspool.workers.compiling.invokers import create_kernel, set_scalar_dtypes
from clspool.workers.compiling.parameters import read_parameters
from clspool.workers.compiling.signatures import Converter, KernelSignature
from clspool.workers.quirks.drivers import Quirks

PROGRAMS_KEPT = 512
_LAYOUT, _OFFSETS = np.dtype("V64"), np.dtype("V128")


class Kernel(NamedTuple):
    """A kernel that suits a launch's arguments. Callers take turns to set those.

    `converters` has, by an argument's position, what gives its bytes. `table_kernel` runs it for many jobs at once.
    """

    opencl: cl.Kernel
    signature: KernelSignature
    converters: dict[int, Converter]
    table_kernel: Kernel | None = None


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    built: cl.Program | None = None
    failure: str | None = None
    signatures: dict[str, KernelSignature] = field(default_factory=dict)
    kernels: dict[object, Kernel] = field(default_factory=dict)


class ProgramCache:
    """Safe from many threads: a program is built once, and building one does not hold up another."""

    def __init__(self, context: cl.Context, quirks: Quirks) -> None:
        self._quirks = quirks
        self._context = context
        self._entries: RecentlyUsed[Program, _Entry] = RecentlyUsed(PROGRAMS_KEPT)
        self._lock = threading.Lock()

    def kernels(self, launches: Sequence[Launch]) -> list[Kernel]:
        """The kernel of each launch, checked against its arguments."""
        kernels, known = [], dict[object, Kernel]()
        for launch in launches:
            key = (launch.program, launch.kernel, *map(kind_of, launch.arguments))
            kernel = known.get(key)
            if kernel is None:
                entry = self._entry(launch.program)
                with entry.lock:
                    kernel = known[key] = entry.kernels[key] = entry.kernels.get(key) or self._create(entry, launch)
            kernel.signature.check_values(launch)
            kernels.append(kernel)
        return kernels

    def _entry(self, program: Program) -> _Entry:
        with self._lock:
            return self._entries.get(program) or self._entries.put(program, _Entry())

    def _built(self, entry: _Entry, launch: Launch) -> cl.Program:
        program = launch.program
        if entry.built is None and entry.failure is None:
            if PointerArgument in map(type, launch.arguments) and (source := rewritten(program)) != program.source:
                # The user's own source may yet build, or else gives the clearer log.
                with contextlib.suppress(cl.Error):
                    built = self._build(program._replace(source=source))
                    entry.built = built if read_parameters(create_kernel(built, launch.kernel)) else None
            try:
                entry.built = entry.built or self._build(program)
            except cl.Error as error:
                if error.code not in _BUILD_FAILURES:
                    raise
                entry.failure = explain_failure(program, str(error))
        if entry.built is None:
            raise CompileError(entry.failure or "", program)
        return entry.built

    def _build(self, program: Program) -> cl.Program:
        built = build(self._context, program.source, [*program.options, "-cl-kernel-arg-info"], self._quirks)
        if program.patches:
            binary = binary_of(built)
            for old, new in program.patches:
                binary = binary.replace(old.encode(), new.encode())
            built = build_binary(self._context, binary, list(program.options))
        return built

    def _create(self, entry: _Entry, launch: Launch) -> Kernel:
        built = self._built(entry, launch)
        try:
            kernel = create_kernel(built, launch.kernel)
        except cl.Error as error:
            if error.code not in _NO_SUCH_KERNEL:
                raise
            # Asked for the names in a program that has none, NVIDIA's driver crashes.
            found = ", ".join(kernel_names(launch.program.source)) or "none"
            raise BuildError(
                f"{launch.program.name} has no kernel named {launch.kernel!r}; its source declares {found}"
            ) from None
        if launch.kernel not in entry.signatures:
            entry.signatures[launch.kernel] = KernelSignature(kernel, launch, self._quirks)
        signature = entry.signatures[launch.kernel]
        signature.check_types(launch)
        converters = signature.converters(launch)
        dtypes = [_dtypes(each, converters.get(position)) for position, each in enumerate(launch.arguments)]
        # Untyped, each scalar costs pyopencl 12 µs to recognise.
        set_scalar_dtypes(kernel, [dtype for each in dtypes for dtype in each] + [_OFFSETS] * signature.takes_offsets)
        table_kernel = self._table_kernel(built, launch) if signature.has_all_offsets else None
        return Kernel(kernel, signature, converters, table_kernel)

    def _table_kernel(self, built: cl.Program, launch: Launch) -> Kernel | None:
        if table_kernel_name(launch.kernel) not in built.kernel_names.split(";"):
            return None
        kernel = create_kernel(built, table_kernel_name(launch.kernel))
        signature = KernelSignature(kernel, launch, self._quirks)
        set_scalar_dtypes(kernel, [None] * (kernel.num_args - 1) + [_OFFSETS])
        return Kernel(kernel, signature, {})


_BUILD_FAILURES = (
    cl.status_code.BUILD_PROGRAM_FAILURE,
    cl.status_code.INVALID_BUILD_OPTIONS,
    cl.status_code.INVALID_BINARY,
)
# Rusticl gives the second for a program that has no kernel at all.
_NO_SUCH_KERNEL = (cl.status_code.INVALID_KERNEL_NAME, cl.status_code.INVALID_PROGRAM_EXECUTABLE)


def kind_of(argument: Argument) -> object:
    """All that `KernelSignature.check_types` looks at."""
    if type(argument) is PointerArgument:
        return argument.dtype, argument.written
    if type(argument) is TensorArgument:
        return argument.dtype
    if type(argument) is ScalarArgument:
        return argument.dtype, len(argument.data), None
    return type(argument)


def _dtypes(argument: Argument, converter: Converter | None) -> list[np.dtype[np.void] | None]:
    if isinstance(argument, TensorArgument):
        return [None, _LAYOUT]
    if isinstance(argument, ScalarArgument | NumberArgument):
        return [np.dtype((np.void, len(converter(argument) if converter else argument[-1])))]
    return [None]
