"""Builds programs, and keeps their kernels."""

import re
import threading
import warnings
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np
import pyopencl as cl

from clspool.kernels.errors import BuildError
from clspool.kernels.model.plan import Argument, Launch, Program, ScalarArgument, TensorArgument
from clspool.workers.signatures import check_signature

_PROGRAMS_KEPT = 512
_LAYOUT = np.dtype("V64")

# Drivers chat on success, and pyopencl turns that into a warning that says nothing.
warnings.filterwarnings("ignore", category=cl.CompilerWarning, module=r"pyopencl|clspool")


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    built: cl.Program | None = None
    failure: str | None = None
    kernels: dict[object, cl.Kernel] = field(default_factory=dict)


class ProgramCache:
    """Safe from many threads: a program is built once, and building one does not hold up another."""

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._entries: OrderedDict[Program, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self.builds = 0

    def kernel(self, launch: Launch) -> cl.Kernel:
        """The launch's kernel, checked against its arguments. Callers take turns to set those."""
        entry = self._entry(launch.program)
        key = (launch.kernel, launch.local_size, *map(_signature, launch.arguments))
        with entry.lock:
            if key not in entry.kernels:
                entry.kernels[key] = self._create(self._built(entry, launch.program), launch)
            return entry.kernels[key]

    def _entry(self, program: Program) -> _Entry:
        with self._lock:
            if program not in self._entries:
                self._entries[program] = _Entry()
                if len(self._entries) > _PROGRAMS_KEPT:
                    self._entries.popitem(last=False)
            self._entries.move_to_end(program)
            return self._entries[program]

    def _built(self, entry: _Entry, program: Program) -> cl.Program:
        if entry.built is None and entry.failure is None:
            self.builds += 1
            try:
                entry.built = self._build(program)
            except cl.Error as error:
                if error.code not in _BUILD_FAILURES:
                    raise
                entry.failure = f"{program.name} did not compile:\n{_compiler_log(str(error))}"
        if entry.built is None:
            raise BuildError(entry.failure)
        return entry.built

    def _build(self, program: Program) -> cl.Program:
        options = [*program.options, "-cl-kernel-arg-info"]
        built = cl.Program(self._context, program.source).build(options)
        if not program.patches:
            return built
        binary = bytes(built.get_info(cl.program_info.BINARIES)[0])  # type: ignore[index]
        for old, new in program.patches:
            binary = binary.replace(old.encode(), new.encode())
        return cl.Program(self._context, self._context.devices, [binary]).build(list(program.options))

    def _create(self, built: cl.Program, launch: Launch) -> cl.Kernel:
        names = str(built.get_info(cl.program_info.KERNEL_NAMES)).split(";")
        if launch.kernel not in names:
            found = ", ".join(filter(None, names)) or "none"
            raise BuildError(f"{launch.program.name} has no kernel named {launch.kernel!r}; it has {found}")
        kernel = cl.Kernel(built, launch.kernel)
        check_signature(kernel, launch)
        # Untyped, each scalar costs pyopencl 12 µs to recognise.
        kernel.set_scalar_arg_dtypes([dtype for argument in launch.arguments for dtype in _dtypes(argument)])
        return kernel


_BUILD_FAILURES = (
    cl.status_code.BUILD_PROGRAM_FAILURE,
    cl.status_code.INVALID_BUILD_OPTIONS,
    cl.status_code.INVALID_BINARY,
)


def _signature(argument: Argument) -> object:
    size = len(argument.data) if isinstance(argument, ScalarArgument) else None
    return type(argument), getattr(argument, "dtype", None), size


def _dtypes(argument: Argument) -> list[np.dtype[np.void] | None]:
    if isinstance(argument, TensorArgument):
        return [None, _LAYOUT]
    return [np.dtype((np.void, len(argument.data))) if isinstance(argument, ScalarArgument) else None]


def _compiler_log(message: str) -> str:
    """The compiler's words, without pyopencl's wrapping and the names of temporary files."""
    log = re.search(r"Build on <.*?>:\n(.*?)(\(options: |\Z)", message, re.DOTALL)
    text = log[1].strip() if log and log[1].strip() else message
    text = re.sub(r" <Spelling=[^>]*>", "", text)
    return re.sub(r"(\S*tempfile\S*\.cl|<kernel>|input\.cl):(\d+):(\d+)", r"line \2:\3", text)
