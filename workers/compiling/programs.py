"""Builds programs, and keeps their kernels."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clspool.errors import BuildError, InvalidJobError
from clspool.kernels.authoring.caches import RecentlyUsed
from clspool.kernels.authoring.program import Program, Sampler
from clspool.kernels.operators.custom.rewriting import rewritten, table_kernel_name
from clspool.kernels.operators.custom.source import kernel_names, takes_images
from clspool.kernels.planning.plan import (
    Argument,
    JobNumberArgument,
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
from clspool.workers.compiling.image_formats import ImageChooser
from clspool.workers.compiling.invokers import create_kernel, set_scalar_dtypes
from clspool.workers.compiling.parameters import read_parameters
from clspool.workers.compiling.signatures import KernelSignature
from clspool.workers.compiling.values import Reader
from clspool.workers.quirks.drivers import Quirks

PROGRAMS_KEPT = 512
_LAYOUT, _OFFSETS = np.dtype("V64"), np.dtype("V128")


class Kernel(NamedTuple):
    """A kernel that suits a launch's arguments. Callers take turns to set those.

    By an argument's position, `converters` has what gives its value, `readers` what gives that from a job's input, and
    `images` what gives its format. `order` has the position for each parameter. `table_kernel` runs it for many jobs.
    """

    opencl: cl.Kernel
    signature: KernelSignature
    order: Sequence[int]
    converters: Mapping[int, Callable[[Any], Any]] = {}
    readers: Mapping[int, Reader] = {}
    images: Mapping[int, ImageChooser] = {}
    table_kernel: Kernel | None = None


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    built: cl.Program | None = None
    failure: str | None = None
    signatures: dict[object, KernelSignature] = field(default_factory=dict)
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
            key = (launch.program, launch.kernel, launch.names, *map(kind_of, launch.arguments))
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
                    entry.built = built if read_parameters(self._kernel(built, launch.kernel), self._quirks) else None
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
        if not self._context.devices[0].image_support and takes_images(launch.program.source, launch.kernel):
            raise InvalidJobError(
                f"{launch.program.name}: the kernel {launch.kernel} takes images, and this device has none"
            )
        built = self._built(entry, launch)
        try:
            kernel = self._kernel(built, launch.kernel)
        except cl.Error as error:
            if error.code not in _NO_SUCH_KERNEL:
                raise
            # Asked for the names in a program that has none, NVIDIA's driver crashes.
            found = ", ".join(kernel_names(launch.program.source)) or "none"
            raise BuildError(
                f"{launch.program.name} has no kernel named {launch.kernel!r}; its source declares {found}"
            ) from None
        if (key := (launch.kernel, launch.names)) not in entry.signatures:
            entry.signatures[key] = KernelSignature(kernel, launch, self._quirks)
        signature = entry.signatures[key]
        signature.check_types(launch)
        signature.check_values(launch)
        order, readers = signature.order or range(len(launch.arguments)), signature.readers(launch)
        converters = signature.converters(launch)
        samplers = functools.cache(functools.partial(_sampler, self._context))
        converters |= {at: samplers for at, each in enumerate(launch.arguments) if type(each) is Sampler}
        dtypes = [_dtypes(launch.arguments[at], converters.get(at), readers.get(at)) for at in order]
        # Untyped, each scalar costs pyopencl 12 µs to recognise.
        set_scalar_dtypes(kernel, [dtype for each in dtypes for dtype in each] + [_OFFSETS] * signature.takes_offsets)
        table_kernel = self._table_kernel(built, launch) if signature.has_all_offsets else None
        images = signature.images(launch, self._context, self._quirks)
        return Kernel(kernel, signature, order, converters, readers, images, table_kernel)

    def _kernel(self, built: cl.Program, name: str) -> cl.Kernel:
        renamed = self._quirks.built_in_prefix + name
        return create_kernel(built, renamed if renamed != name and renamed in built.kernel_names.split(";") else name)

    def _table_kernel(self, built: cl.Program, launch: Launch) -> Kernel | None:
        if table_kernel_name(launch.kernel) not in built.kernel_names.split(";"):
            return None
        kernel = create_kernel(built, table_kernel_name(launch.kernel))
        signature = KernelSignature(kernel, launch._replace(names=()), self._quirks)
        set_scalar_dtypes(kernel, [None] * (kernel.num_args - 1) + [_OFFSETS])
        return Kernel(kernel, signature, range(kernel.num_args - 1))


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
    if type(argument) is JobNumberArgument:
        return (argument.dtype,)
    if type(argument) is ScalarArgument:
        return argument.dtype, len(argument.data), None
    return type(argument)


def _sampler(context: cl.Context, sampler: Sampler) -> cl.Sampler:
    addressing = getattr(cl.addressing_mode, sampler.addressing.upper())
    return cl.Sampler(context, sampler.normalized, addressing, getattr(cl.filter_mode, sampler.filter.upper()))


def _dtypes(
    argument: Argument, converter: Callable[[Any], Any] | None, reader: Reader | None
) -> list[np.dtype[np.void] | None]:
    if reader:
        return [np.dtype((np.void, reader.nbytes))]
    if isinstance(argument, TensorArgument):
        return [None, _LAYOUT]
    if isinstance(argument, ScalarArgument | NumberArgument):
        return [np.dtype((np.void, len(converter(argument) if converter else argument[-1])))]
    return [None]
