"""Loads the operator and constants that a command names, and fingerprints all that affects the outputs."""

import contextlib
import difflib
import hashlib
import inspect
import json
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import clspool
from clspool import files
from clspool import kernels as k
from clspool.commands.folder_run.errors import UsageError, cause_of
from clspool.commands.folder_run.settings import parse_settings
from clspool.commands.folder_run.user_code import import_source
from clspool.errors import Error
from clspool.kernels.authoring.constant import Constant, constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.operators.imaging.stencil import BorderMode


def edges(
    border: BorderMode = "replicate",
    constant: float = 0,
    magnitude: Literal["l1", "l2"] | None = "l2",
    phase: Literal["signed", "unsigned"] | None = "signed",
) -> k.Pipeline:
    stencil: dict[str, Any] = {"border": border, "constant": constant}

    @k.pipeline
    def edges(image: k.Symbol) -> Any:
        gx, gy = k.Sobel3x3(**stencil)(k.Gaussian3x3(**stencil)(image))
        return k.MagnitudePhase(magnitude, phase)(gx, gy)

    return edges


def built_in() -> dict[str, Callable[..., object]]:
    exported = {name: getattr(k, name) for name in k.__all__}
    classes = {name: kind for name, kind in exported.items() if _is_operator_class(kind)}
    return {"edges": edges, **{name: kind for name, kind in classes.items() if kind is not k.Pipeline}}


def _built_in_named(name: str) -> object:
    known = built_in()
    if name not in known:
        close = difflib.get_close_matches(name.capitalize(), known, 1)
        hint = f"did you mean {close[0]}?" if close else f"the built-in ones are {', '.join(known)}."
        raise UsageError(f"there is no operator {name!r}; {hint} Give your own as file.py:name")
    return known[name]


class LoadedOperator(NamedTuple):
    operator: k.Operator
    constants: tuple[Constant, ...]
    read_options: files.ReadOptions
    fingerprint: str


@dataclass(frozen=True)
class OperatorSpec:
    """The command's arguments, as plain data that can be sent to a Dask worker. Paths are relative to `folder`."""

    operator: str
    settings: tuple[str, ...]
    constant_files: tuple[Path, ...]
    grey: bool
    decode_limit: int
    folder: Path
    axes: str | None = None
    series: int | None = None

    def load(self) -> LoadedOperator:
        """Loads everything that the arguments name, or raises `UsageError`."""
        array_files: list[Path] = []

        def read(path: Path) -> list[Array]:
            array_files.append(self.folder / path)
            try:
                return [
                    each.array for each in files.read(str(self.folder / path), files.ReadOptions(self.decode_limit))
                ]
            except (Error, OSError) as error:
                raise UsageError(f"{path}: {cause_of(error)}") from None

        def read_one(path: str) -> Array:
            if len(arrays := read(Path(path))) != 1:
                raise UsageError(f"{path} holds {len(arrays)} arrays; --set takes one")
            return arrays[0]

        code_files: set[Path] = set()
        try:
            with self._find(code_files) as target:
                operator = self._build(target, read_one)
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"cannot load {self.operator}: {cause_of(error)}{_place_of(error)}") from error
        constants = tuple(constant(array) for path in self.constant_files for array in read(path))
        read_options = files.ReadOptions(
            self.decode_limit, self.grey or target is edges, not self.grey, self.axes, self.series
        )
        facts = [
            clspool.__version__,
            Path(self.operator).name,
            sorted(dict(setting.split("=", 1) for setting in self.settings).items()),
            read_options.grey,
            [_digest(path) for path in array_files],
            sorted((path.name, _digest(path)) for path in code_files),
        ]
        if self.axes or self.series is not None or (self.grey and target is edges):
            facts.append([self.grey, self.axes, self.series])
        fingerprint = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
        return LoadedOperator(operator, constants, read_options, fingerprint)

    @contextlib.contextmanager
    def _find(self, code_files: set[Path]) -> Iterator[object]:
        source, colon, name = self.operator.rpartition(":")
        if not colon:
            yield _built_in_named(name)
            return
        with import_source(source, self.folder, code_files) as module:
            if not hasattr(module, name):
                found = [key for key, value in vars(module).items() if isinstance(value, k.Operator)]
                raise UsageError(f"{source} has no {name!r}; its operators are: {', '.join(found) or 'none'}")
            yield getattr(module, name)

    def _build(self, target: object, read_array: Callable[[str], Array]) -> k.Operator:
        if isinstance(target, k.Operator):
            if self.settings:
                raise UsageError(f"{self.operator} is an operator already, so --set has nothing to set")
            return target
        if callable(target):
            try:
                arguments = parse_settings(target, self.operator, self.settings, read_array)
            except UsageError as error:
                if self.settings or not inspect.isfunction(target):
                    raise
                raise UsageError(f"{error}. If it is a pipeline, decorate it with @clspool.kernels.pipeline") from None
            target = target(**arguments)
        if not isinstance(target, k.Operator):
            raise UsageError(
                f"{self.operator} gives a {type(target).__name__}; it must be an operator, a @pipeline, "
                "or a class or function that makes one"
            )
        return target


def _is_operator_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, k.Operator) and not inspect.isabstract(value)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _place_of(error: BaseException) -> str:
    """The innermost line of a module's own code that led to the error."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
