"""Builds programs, and keeps their kernels."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyopencl as cl

from clspool.errors import BuildError
from clspool.kernels.authoring.caches import RecentlyUsed
from clspool.kernels.authoring.program import Program
from clspool.kernels.operators.custom.source import kernel_names
from clspool.kernels.planning.plan import Argument, Launch, ScalarArgument, TensorArgument
from clspool.workers.backend import CompileError
from clspool.workers.compiling.binaries import binary_of
from clspool.workers.compiling.build_logs import explain_failure
from clspool.workers.compiling.building import build, build_binary
from clspool.workers.compiling.invokers import create_kernel, set_scalar_dtypes
from clspool.workers.compiling.signatures import Converter, KernelSignature
from clspool.workers.quirks.drivers import Quirks

_PROGRAMS_KEPT = 512
_LAYOUT = np.dtype("V64")


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    built: cl.Program | None = None
    failure: str | None = None
    signatures: dict[str, KernelSignature] = field(default_factory=dict)
    kernels: dict[object, cl.Kernel] = field(default_factory=dict)


class _ConvertingKernel(cl.Kernel):
    """A kernel that gives scalars their declared types as they are set."""

    converters: dict[int, Converter]

    def set_args(self, *values: Any) -> None:
        converted = list(values)
        for position, convert in self.converters.items():
            converted[position] = convert(values[position])
        super().set_args(*converted)


class ProgramCache:
    """Safe from many threads: a program is built once, and building one does not hold up another."""

    def __init__(self, context: cl.Context, quirks: Quirks) -> None:
        self._quirks = quirks
        self._context = context
        self._entries: RecentlyUsed[Program, _Entry] = RecentlyUsed(_PROGRAMS_KEPT)
        self._lock = threading.Lock()
        self.builds = 0

    def kernel(self, launch: Launch) -> cl.Kernel:
        """The launch's kernel, checked against its arguments. Callers take turns to set those."""
        entry = self._entry(launch.program)
        key = (launch.kernel, *map(_kind, launch.arguments))
        with entry.lock:
            if key not in entry.kernels:
                entry.kernels[key] = self._create(entry, launch)
            entry.signatures[launch.kernel].check_values(launch)
            return entry.kernels[key]

    def _entry(self, program: Program) -> _Entry:
        with self._lock:
            return self._entries.get(program) or self._entries.put(program, _Entry())

    def _built(self, entry: _Entry, program: Program) -> cl.Program:
        if entry.built is None and entry.failure is None:
            self.builds += 1
            try:
                entry.built = self._build(program)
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

    def _create(self, entry: _Entry, launch: Launch) -> cl.Kernel:
        built = self._built(entry, launch.program)
        try:
            kernel = create_kernel(cl.Kernel, built, launch.kernel)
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
        dtypes = [dtype for argument in launch.arguments for dtype in _dtypes(argument)]
        if converters := signature.converters(launch):
            kernel = create_kernel(_ConvertingKernel, built, launch.kernel)
            kernel.converters = converters
        # Untyped, each scalar costs pyopencl 12 µs to recognise.
        set_scalar_dtypes(kernel, dtypes)
        return kernel


_BUILD_FAILURES = (
    cl.status_code.BUILD_PROGRAM_FAILURE,
    cl.status_code.INVALID_BUILD_OPTIONS,
    cl.status_code.INVALID_BINARY,
)
# Rusticl gives the second for a program that has no kernel at all.
_NO_SUCH_KERNEL = (cl.status_code.INVALID_KERNEL_NAME, cl.status_code.INVALID_PROGRAM_EXECUTABLE)


def _kind(argument: Argument) -> object:
    """All that `KernelSignature.check_types` looks at."""
    if isinstance(argument, ScalarArgument):
        return argument.dtype, len(argument.data)
    return type(argument), getattr(argument, "dtype", None), getattr(argument, "written", None)


def _dtypes(argument: Argument) -> list[np.dtype[np.void] | None]:
    if isinstance(argument, TensorArgument):
        return [None, _LAYOUT]
    return [np.dtype((np.void, len(argument.data))) if isinstance(argument, ScalarArgument) else None]
