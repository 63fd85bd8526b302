"""Imports a user's operator, and records the files that it reads, so that an edit to one redoes the outputs."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import clspool
from clspool.commands.folder_run.errors import UsageError
from clspool.kernels.authoring import headers

_LIBRARY_FOLDERS = tuple(
    folder + os.sep for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)
_OUR_FOLDER = f"{Path(clspool.__file__).parent}{os.sep}"

_opened: dict[int, set[Path]] = {}  # for each thread that is loading an operator, the files that it opened
_imported: set[str] = set()  # the user's modules
_watchers: list[dict[str, str]] = []  # one for each open `watch_reads`
_watchers_lock = threading.Lock()
_operators: list[ModuleType] = []  # the modules that the latest command names


def forget_imports() -> None:
    """Call it before a command's first import. A cluster's worker outlives a run, and the code may have been edited."""
    _operators.clear()
    while _imported:
        sys.modules.pop(_imported.pop(), None)


@contextlib.contextmanager
def import_source(source: str, folder: Path, files: set[Path]) -> Iterator[ModuleType]:
    """`source` is a .py file or a module's name, as seen from `folder`. Build the operator in the block.

    At its end `files` gains the module's, those of the user's other modules that it imported, those that
    any of them opened, and the .cl files beside them, which an operator may read later.
    """
    importlib.invalidate_caches()
    _watch_opens()
    is_file = source.lower().endswith(".py")
    search_path = str((folder / source).parent if is_file else folder)
    if search_path not in sys.path[:1]:
        sys.path.insert(0, search_path)

    opened = _opened.setdefault(threading.get_ident(), set())
    try:
        with _uncached_imports():
            module = _run_file(folder / source) if is_file else importlib.import_module(source)
            _operators.append(module)
            yield module
    finally:
        del _opened[threading.get_ident()]

    package = [name for name in list(sys.modules) if name.split(".")[0] == module.__name__.split(".")[0]]
    sources = {Path(file) for name in (*_imported, *package) if (file := _file_of(name))}
    kernels = {kernel for file in sources for kernel in file.parent.glob("*.cl")}
    files.update(file for file in (*sources, *kernels, *opened) if file.is_file())


@contextlib.contextmanager
def watch_reads(reads: dict[str, str]) -> Iterator[dict[str, str]]:
    """Fills `reads` with the `digest` of each file that the user's code reads or imports in the block.

    A pipeline's function and an operator's `configure` run only once a job has come, too late for the fingerprint.
    """
    _watchers.append(reads)
    try:
        with _uncached_imports():
            yield reads
    finally:
        with _watchers_lock:
            del _watchers[[*map(id, _watchers)].index(id(reads))]


def add_reads(reads: dict[str, str]) -> None:
    """Adds what `watch_reads` saw on a Dask worker to the watchers here."""
    for each in _watchers:
        each.update(reads | each)


def digest(path: str) -> str:
    """Hashes the file's content, if any, with the operator's path, since a copy elsewhere may read other files."""
    content = b""
    with contextlib.suppress(OSError, ValueError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
    sources = "".join(getattr(module, "__file__", None) or "" for module in _operators)
    return hashlib.sha256(content + os.fsencode(sources)).hexdigest()[:32]


@contextlib.contextmanager
def _uncached_imports() -> Iterator[None]:
    before = set(sys.modules)
    # Cached bytecode would hide an edit that keeps the file's size and falls in the same second.
    was_off, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = was_off
        _imported.update(name for name in set(sys.modules) - before if _is_users(name))


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    # Under the file's own name it could displace a module that is in use.
    name = "clspool_operator"
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)), origin=str(path))
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # The loader would take cached bytecode, which can hide an edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _file_of(module_name: str) -> str | None:
    """Nothing for clspool's own modules: its version stands for them."""
    is_ours = module_name.split(".")[0] == "clspool"
    return None if is_ours else getattr(sys.modules.get(module_name), "__file__", None)


def _is_users(module_name: str) -> bool:
    file = _file_of(module_name)
    return file is not None and not file.startswith(_LIBRARY_FOLDERS)


def _is_operators(module_name: str) -> bool:
    """Whether the operator imported it. `_is_users` is also true of a library that lies outside site-packages."""
    package = module_name.split(".")[0]
    return module_name in _imported or any(package == each.__name__.split(".")[0] != "clspool" for each in _operators)


@functools.cache
def _watch_opens() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (_opened or _watchers):
            path, _, flags = arguments
            if not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY and _called_by_user_code():
                _note(os.fsdecode(path))
        elif event == "exec" and _watchers and not _opened:  # an import inside a function
            path = getattr(arguments[0], "co_filename", "<")
            if not path.startswith(("<", *_LIBRARY_FOLDERS)) and _called_by_user_code(to_import=True):
                _note(path)

    sys.addaudithook(hook)


def _note(path: str) -> None:
    if path.startswith(_OUR_FOLDER):
        return
    if (opened := _opened.get(threading.get_ident())) is not None:
        opened.add(Path(path).absolute())
        return
    for reads in list(_watchers):
        if path not in reads:
            reads[path] = digest(path)


def _called_by_user_code(*, to_import: bool = False) -> bool:
    """Whether the stack reaches the user's code before clspool's. It stops at an import, unless `to_import`."""
    is_loading = threading.get_ident() in _opened
    frame: FrameType | None = sys._getframe(2)  # past the hook
    while frame is not None and (to_import or not frame.f_code.co_filename.startswith("<frozen importlib")):
        module_name = frame.f_globals.get("__name__", "")
        if module_name.startswith(("clspool.commands.", "clspool.files", "clspool.engine.")):
            return False
        if module_name == headers.__name__ or (_is_users if is_loading else _is_operators)(module_name):
            return True
        frame = frame.f_back
    return False
