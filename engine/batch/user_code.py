"""Imports a user's operator, and notes the files that it is made from."""

import contextlib
import functools
import importlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from clspool.engine.batch.errors import UsageError

_LIBRARY_FOLDERS = tuple(
    folder + os.sep for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)

_opened: dict[int, set[Path]] = {}  # by the thread that is loading
_imported: set[str] = set()


@contextlib.contextmanager
def import_source(source: str, folder: Path, files: set[Path]) -> Iterator[ModuleType]:
    """`source` is a .py file or a module's name, as seen from `folder`. Build the operator in the block.

    At its end `files` gains the module's, those of the user's other modules that it imported, those that
    any of them opened, and the .cl files beside them, which an operator may read later.
    """
    # A cluster's worker outlives a run, and the code may have been edited since.
    while _imported:
        sys.modules.pop(_imported.pop(), None)
    importlib.invalidate_caches()
    _watch_opens()
    is_file = source.lower().endswith(".py")
    search_path = str((folder / source).parent if is_file else folder)
    if search_path not in sys.path[:1]:
        sys.path.insert(0, search_path)

    before, opened = set(sys.modules), _opened.setdefault(threading.get_ident(), set())
    # Cached bytecode would hide an edit that keeps the file's size and falls in the same second.
    was_off, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        module = _run_file(folder / source) if is_file else importlib.import_module(source)
        yield module
    finally:
        sys.dont_write_bytecode = was_off
        del _opened[threading.get_ident()]
        _imported.update(name for name in set(sys.modules) - before if _is_users(name))

    package = [name for name in list(sys.modules) if name.split(".")[0] == module.__name__.split(".")[0]]
    sources = {Path(file) for name in (*_imported, *package) if (file := _file_of(name))}
    kernels = {kernel for file in sources for kernel in file.parent.glob("*.cl")}
    files.update(file for file in (*sources, *kernels, *opened) if file.is_file())


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    # Under the file's own name it could displace a module that is in use.
    module = sys.modules["clspool_operator"] = ModuleType("clspool_operator")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _file_of(module_name: str) -> str | None:
    """Nothing for clspool's own modules: its version stands for them."""
    is_ours = module_name.split(".")[0] == "clspool"
    return None if is_ours else getattr(sys.modules.get(module_name), "__file__", None)


def _is_users(module_name: str) -> bool:
    file = _file_of(module_name)
    return file is not None and not file.startswith(_LIBRARY_FOLDERS)


@functools.cache
def _watch_opens() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _opened.get(threading.get_ident())) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY and _user_is_asking():
                opened.add(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(hook)


def _user_is_asking() -> bool:
    """As opposed to clspool, the import system, or a library that is itself being imported."""
    frame: FrameType | None = sys._getframe(2)  # past the hook
    while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
        module_name = frame.f_globals.get("__name__", "")
        if module_name.startswith("clspool.engine."):
            return False
        if _is_users(module_name):
            return True
        frame = frame.f_back
    return False
