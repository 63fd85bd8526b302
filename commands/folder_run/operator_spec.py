"""Loads the operator and constants that a command names, and fingerprints all that affects the outputs."""

import contextlib
import difflib
import functools
import hashlib
import inspect
import json
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypeGuard, cast

import clspool
from clspool import files
from clspool import kernels as k
from clspool.commands.folder_run.chain import Source, Step, chained
from clspool.commands.folder_run.errors import UsageError, cause_of
from clspool.commands.folder_run.ndimage_axes import functions, settable
from clspool.commands.folder_run.settings import check_arguments, parse_settings, refusal, split_settings
from clspool.commands.folder_run.user_code import forget_imports, import_source
from clspool.errors import Error
from clspool.kernels.authoring.constant import Constant, constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.operators.imaging.stencil import BorderMode
from clspool.kernels.operators.network.product_variants import Precision
from clspool.kernels.operators.parameters import names_its_inputs, parameters_of

_Settings: TypeAlias = list[tuple[str, str]]


def edges(
    border: BorderMode = "replicate",
    constant: float = 0,
    magnitude: Literal["l1", "l2"] | None = "l2",
    phase: Literal["signed", "unsigned"] | None = "signed",
    channels_last: bool | None = None,
) -> k.Pipeline:
    stencil: dict[str, Any] = {"border": border, "constant": constant, "channels_last": channels_last}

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
    if name in (known := built_in()):
        return known[name]
    if function := functions().get(name.removeprefix("ndimage.")):
        return function
    names = {each.lower(): each for each in (*functions(), *known)}
    close = difflib.get_close_matches(name.lower(), names, 1)
    hint = (
        f"did you mean {names[close[0]]}?" if close else f"the built-in ones are {', '.join([*known, *functions()])}."
    )
    raise UsageError(f"there is no operator {name!r}; {hint} Give your own as file.py:name or model.onnx")


class LoadedOperator(NamedTuple):
    operator: k.Operator
    constants: tuple[Constant, ...]
    read_options: files.ReadOptions
    fingerprint: str


class StepSpec(NamedTuple):
    """An operator's name, with the `--set` and `--with` options that follow it."""

    operator: str
    settings: tuple[str, ...] = ()
    constant_files: tuple[Path, ...] = ()

    def facts(self) -> list[object]:
        return [Path(self.operator).name, sorted(dict(split_settings(self.settings)).items())]


@dataclass(frozen=True)
class OperatorSpec:
    """The command's arguments, as plain data that can be sent to a Dask worker. Paths are relative to `folder`.

    The first three are those of the first step. With `has_table`, some outputs go into a table and not into files.
    """

    operator: str
    settings: tuple[str, ...]
    constant_files: tuple[Path, ...]
    grey: bool
    decode_limit: int
    folder: Path
    axes: str | None = None
    series: int | None = None
    then: tuple[StepSpec, ...] = ()
    indices: bool = False
    has_table: bool = False

    @property
    def label(self) -> str:
        return ", ".join([self.operator, *(step.operator for step in self.then)])

    def load(self) -> LoadedOperator:
        """Loads everything that the arguments name, or raises `UsageError`."""
        forget_imports()
        loader, first = (
            _Loader(self.folder, self.decode_limit),
            StepSpec(self.operator, self.settings, self.constant_files),
        )
        steps = [loader.step(each) for each in (first, *self.then)]
        is_edges = loader.targets[0] is edges
        read_options = files.ReadOptions(
            self.decode_limit, self.grey or is_edges, not self.grey, self.axes, self.series, indices=self.indices
        )
        facts = [
            clspool.__version__,
            *first.facts(),
            read_options.grey,
            [_digest(path) for path in loader.array_files],
            sorted((path.name, _digest(path)) for path in loader.code_files),
        ]
        # Later options count only if they are given, so that earlier commands keep their fingerprints.
        if self.axes or self.series is not None or (self.grey and is_edges):
            facts.append([self.grey, self.axes, self.series])
        if self.then or self.indices or self.has_table:
            later = [[*step.facts(), len(step.constant_files), *loader.source_of(step)] for step in self.then]
            facts.append({"then": later, "indices": self.indices, "table": self.has_table})
        fingerprint = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
        alone = steps[0].action
        if isinstance(alone, k.Operator) and not (self.then or steps[0].named or isinstance(alone, k.RegionProps)):
            return LoadedOperator(alone, tuple(steps[0].constants), read_options, fingerprint)
        return LoadedOperator(chained(steps, self.label), (), read_options, fingerprint)


class _Loader:
    """Makes steps from words, and notes the files that they depend on."""

    def __init__(self, folder: Path, decode_limit: int) -> None:
        self.array_files: list[Path] = []
        self.code_files: set[Path] = set()
        self.targets: list[object] = []
        self._folder = folder
        self._decode_limit = decode_limit

    def step(self, spec: StepSpec) -> Step:
        settings = split_settings(spec.settings)
        try:
            with self._find(spec.operator) as target:
                self.targets.append(target)
                if _is_ndimage_function(target):
                    return self._function_step(target, spec)
                operator, others = self._build(target, spec.operator, settings)
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"cannot load {spec.operator}: {cause_of(error)}{_place_of(error)}") from error
        named = self._inputs(operator, others)
        return Step(operator, named, [constant(array) for path in spec.constant_files for array in self._read(path)])

    def source_of(self, spec: StepSpec) -> list[str]:
        """Tells apart two steps' files of one name, which `code_files` does not."""
        path = self._folder / (spec.operator if is_model(spec.operator) else spec.operator.rpartition(":")[0])
        return [_digest(path)] if path.is_file() else []

    @contextlib.contextmanager
    def _find(self, operator: str) -> Iterator[object]:
        source, colon, name = operator.rpartition(":")
        if is_model(operator):
            yield functools.partial(self._load_model, operator)
            return
        if not colon:
            yield _built_in_named(name)
            return
        with import_source(source, self._folder, self.code_files) as module:
            if not hasattr(module, name):
                found = [key for key, value in vars(module).items() if isinstance(value, k.Operator)]
                raise UsageError(f"{source} has no {name!r}; its operators are: {', '.join(found) or 'none'}")
            yield getattr(module, name)

    def _load_model(self, path: str, /, precision: Precision = "float32") -> k.Operator:
        network: Any = k.load_onnx(self._folder / path, precision=precision)
        self.code_files.update(network.model.files)
        return cast(k.Operator, network)

    def _function_step(self, function: Callable[..., Any], spec: StepSpec) -> Step:
        if spec.constant_files:
            raise UsageError(f"{spec.operator} takes no --with; give it an array by name, as in --set weights=@FILE")
        settings = split_settings(spec.settings)
        arguments = parse_settings(function, settings, self._read_one)
        check_arguments(spec.operator, settable(function), arguments)
        if dict(settings).get("mask") == Source.INPUT.value:
            arguments["mask"] = Source.INPUT
        return Step(function, arguments)

    def _build(self, target: object, label: str, settings: _Settings) -> tuple[k.Operator, _Settings]:
        """The operator, and the settings that are for its inputs."""
        own_keys: list[str] = []
        if callable(target) and not isinstance(target, k.Operator):
            signature = inspect.signature(target)
            own_keys = list(signature.parameters)
            takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
            own = [each for each in settings if takes_any or each[0] in own_keys]
            arguments = parse_settings(target, own, self._read_one)
            try:
                check_arguments(label, signature, arguments)
            except UsageError as error:
                if own != settings:  # a misspelt key is the likelier mistake
                    check_arguments(label, signature, dict(settings))
                if settings or not inspect.isfunction(target):
                    raise
                raise UsageError(f"{error}. If it is a pipeline, decorate it with @clspool.kernels.pipeline") from None
            target, settings = target(**arguments), [each for each in settings if each not in own]
        if not isinstance(target, k.Operator):
            raise UsageError(
                f"{label} gives a {type(target).__name__}; it must be an operator, a @pipeline, "
                "or a class or function that makes one"
            )
        input_keys = _further_inputs(target) if settings else []
        if unknown := [key for key, _ in settings if key not in input_keys]:
            if not own_keys and not input_keys:
                raise UsageError(f"{label} is an operator already, so --set has nothing to set")
            raise refusal(label, f"got an unexpected keyword argument {unknown[0]!r}", own_keys + input_keys)
        return target, settings

    def _inputs(self, operator: k.Operator, settings: _Settings) -> dict[str, Any]:
        parsed = parse_settings(operator if isinstance(operator, k.Pipeline) else object, settings, self._read_one)
        return parsed | {key: Source.INPUT for key, text in dict(settings).items() if text == Source.INPUT.value}

    def _read(self, path: Path) -> list[Array]:
        self.array_files.append(self._folder / path)
        try:
            return [each.array for each in files.read(str(self._folder / path), files.ReadOptions(self._decode_limit))]
        except (Error, OSError) as error:
            raise UsageError(f"{path}: {cause_of(error)}") from None

    def _read_one(self, path: str) -> Array:
        if len(arrays := self._read(Path(path))) != 1:
            raise UsageError(f"{path} holds {len(arrays)} arrays; --set takes one")
        return arrays[0]


def is_model(operator: str) -> bool:
    return operator.lower().endswith(".onnx")


def _is_ndimage_function(target: object) -> TypeGuard[Callable[..., Any]]:
    is_ours = inspect.isfunction(target) and target.__module__.startswith("clspool.kernels.")
    return is_ours and target in functions().values()


def _further_inputs(operator: k.Operator) -> list[str]:
    """The names of a function's parameters after the first, or of all the inputs of a kernel or a model."""
    parameters = list(parameters_of(operator).items()) if names_its_inputs(operator) else []
    further = parameters if hasattr(operator, "input_names") else parameters[1:]
    return [name for name, each in further if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _is_operator_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, k.Operator) and not inspect.isabstract(value)


def _digest(path: Path) -> str:
    """Of a file, of a Zarr array's files, or of a dataset's name and its file."""
    if path.is_dir():
        parts = [[str(each.relative_to(path)), _digest(each)] for each in sorted(path.rglob("*")) if each.is_file()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    name, dataset = files.split_dataset(str(path))
    with Path(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() + (dataset or "")


def _place_of(error: BaseException) -> str:
    """The innermost line of a module's own code that led to the error."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
