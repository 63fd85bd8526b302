"""The user's own OpenCL C as an operator."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, NamedTuple, TypeAlias, cast

from clspool.kernels.authoring.checks import check_dtype, check_flag, check_integer, size_class
from clspool.kernels.authoring.dtypes import C_TYPES
from clspool.kernels.authoring.headers import find_headers
from clspool.kernels.authoring.operator import Border, Configuration, Cut, Operator, Recorder
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, round_up
from clspool.kernels.operators.custom.pointers import Pointers
from clspool.kernels.operators.custom.source import read_only_parameters
from clspool.kernels.operators.custom.values import as_argument, as_integers, as_tuple, identity
from clspool.kernels.planning.plan import Argument
from clspool.kernels.planning.recorder import PlanRecorder

Outputs: TypeAlias = TensorInfo | Sequence[TensorInfo]
Size: TypeAlias = int | Sequence[int]

_DTYPES = tuple(dtype.name for dtype in C_TYPES)
_NVIDIA_REGISTERS = 65536  # for each work-group
_LARGEST_SIZE = 2**63 - 1


class Call(NamedTuple):
    """What the user's values and functions give for one launch."""

    outputs: tuple[TensorInfo, ...]
    scalars: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class CustomKernel(Operator):
    """The kernel `name` in `source`, whose arguments are the inputs, the outputs, and then `scalars`.

    `outputs`, `scalars`, `global_size` and `local_size` are values, or functions of the inputs'
    `TensorInfo`s. The default global size is the first output's element count. Outputs start as zeros,
    and an input whose pointer is not `const` is a copy that the kernel may overwrite.

    With `batched=True` jobs share a launch: the kernel and those functions see them stacked along a new
    first axis. With `border_size`, row i of the outputs depends only on input rows that near to i, so a
    job too large for the device can be cut. The inputs at the positions in `shared`, such as weights,
    are neither stacked nor cut. `options` go to the compiler.

    An operator that is made after a header was edited is a new one, and is compiled again.
    """

    source: str = field(repr=False)
    name: str
    _: KW_ONLY
    outputs: Outputs | Callable[..., Outputs]
    scalars: Sequence[object] | Callable[..., object] = ()
    global_size: Size | Callable[..., Size] | None = None
    local_size: Size | Callable[..., Size] | None = None
    options: Sequence[str] = ()
    batched: bool = False
    shared: Sequence[int] = ()
    border_size: int | None = None
    _key: Hashable = field(init=False, repr=False)
    _checked_for: set[int] = field(init=False, repr=False, default_factory=set)  # numbers of inputs

    def __post_init__(self) -> None:
        for name in ("outputs", "scalars", "options", "global_size", "local_size", "shared"):
            value = getattr(self, name)
            if value is not None and not callable(value):
                normalise = as_tuple if name in ("outputs", "scalars", "options") else as_integers
                object.__setattr__(self, name, normalise(value))
        arguments = tuple(getattr(self, each.name) for each in fields(self) if each.init)
        # What is not text is left for `validate` to refuse.
        is_text = isinstance(self.options, tuple) and all(isinstance(x, str) for x in (self.source, *self.options))
        with_headers = find_headers(self.source, self.options).options if is_text else ()
        object.__setattr__(self, "_key", (identity(arguments), with_headers))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomKernel) and type(other) is type(self) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def label(self) -> str:
        return f"CustomKernel({self.name!r})"

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return self.checked_call(inputs).outputs

    def checked_call(self, inputs: Sequence[TensorInfo]) -> Call:
        """`validate` these `inputs`, and give all that the functions gave for one job."""
        if len(inputs) not in self._checked_for:
            self._check_arguments(len(inputs))
            self._checked_for.add(len(inputs))
        call = self._call(inputs, 1)
        if self.batched:
            call = call._replace(outputs=self._outputs_of_one_job(call, self._call(inputs, 2)))
        if self.border_size is not None:
            self._check_rows(inputs, call.outputs)
        return call

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        rows = self.border_size or 0
        return Configuration(
            config_id=f"{self.label}/{size_class(sum(info.size for info in inputs))}",
            program=self.program(target, self._call(inputs, 1).local_size),
            border=Border(top=rows, bottom=rows),
        )

    def program(self, target: Target, local_size: tuple[int, ...] | None) -> Program:
        """What to build on `target`, for launches in work-groups of `local_size`."""
        # PoCL prints its warnings to the process's stderr.
        quiet = () if any("-Werror" in option for option in self.options) else ("-w",)
        limit = () if any("maxrregcount" in option for option in self.options) else _register_limit(target, local_size)
        return Program(self.source, (*quiet, *limit, *find_headers(self.source, self.options).options), "CustomKernel")

    def read_only(self, inputs: int, call: Call) -> frozenset[int]:
        """The parameters that the kernel surely does not write through, in a `call` with that many `inputs`."""
        code = f"{find_headers(self.source, self.options).text}\n{self.source}"
        return read_only_parameters(code, self.name, inputs + len(call.outputs) + len(call.scalars))

    def run(self, window: Window, queue: Recorder) -> None:
        queue = cast(PlanRecorder, queue)
        infos = [tensor.info for tensor in queue.inputs]
        call = self._call(infos, 1)
        read_only = self.read_only(len(infos), call)
        together = self.batched and all(queue.inputs[i].jobs == 1 and i in read_only for i in self.shared)
        if together and queue.jobs > 1:
            # A kernel whose launch is the same for a batch cannot know of the other jobs.
            stacked = self._call(infos, queue.jobs)
            together = stacked.global_size != call.global_size or identity(stacked.scalars) != identity(call.scalars)
            call = stacked if together else call

        pointers = Pointers(queue, together=together, shared=self.shared, read_only=read_only)
        for launch in range(1 if together else queue.jobs):
            queue.launch_plain(
                self.name,
                call.global_size,
                reads=pointers.inputs(launch),
                writes=pointers.outputs(launch),
                scalars=call.scalars,
                local_size=call.local_size or default_local_size(queue.target, call.global_size),
                whole_batch=True,
            )
        pointers.deliver()

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        if self.border_size is None:
            return ()
        axes = tuple(None if position in self.shared else 0 for position in range(len(inputs)))
        return (Cut(axes, (0,) * len(self.validate(*inputs)), self.border_size, self.border_size),)

    def _call(self, inputs: Sequence[TensorInfo], jobs: int) -> Call:
        if self.batched:
            inputs = [
                info if position in self.shared else TensorInfo((jobs, *info.shape), info.dtype)
                for position, info in enumerate(inputs)
            ]
        outputs = self._outputs(inputs)
        global_size = (outputs[0].size,) if self.global_size is None else self._size("global_size", inputs, 0)
        local_size = None if self.local_size is None else self._size("local_size", inputs, 1)
        if local_size and len(local_size) != len(global_size):
            raise self.refusal(
                f"local_size is {local_size} and the global size is {global_size}; "
                "they must have the same number of dimensions"
            )
        if local_size and any(size % group for size, group in zip(global_size, local_size, strict=True)):
            raise self.refusal(
                f"local_size {local_size} does not divide the global size {global_size}; leave it out, "
                "or round global_size up and have the kernel check its bounds"
            )
        return Call(outputs, self._scalars(inputs) if self.scalars else (), global_size, local_size)

    def _evaluate(self, argument: str, inputs: Sequence[TensorInfo]) -> Any:
        value = getattr(self, argument)
        if not callable(value):
            return value
        try:
            return value(*inputs)
        except Exception as error:
            given = "; ".join(map(str, inputs)) or "no inputs"
            raise self.refusal(
                f"the {argument} function, which takes one TensorInfo for each input, "
                f"failed on {given}: {type(error).__name__}: {error}"
            ) from error

    def _outputs(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        value = self._evaluate("outputs", inputs)
        if type(value) is TensorInfo and value.dtype in C_TYPES:  # this runs for every new shape
            return (value,)
        infos = tuple(each for each in as_tuple(value) if isinstance(each, TensorInfo))
        if not infos or len(infos) != len(as_tuple(value)):
            raise self.refusal(f"outputs gave {value!r}; it must give a TensorInfo(shape, dtype) or a tuple of them")
        for position, info in enumerate(infos):
            check_dtype(self, f"output {position}", info.dtype, _DTYPES)
        return infos

    def _scalars(self, inputs: Sequence[TensorInfo]) -> tuple[Argument, ...]:
        scalars, values = [], self._evaluate("scalars", inputs)
        for position, value in enumerate(values if type(values) in (tuple, list) else as_tuple(values)):
            try:
                scalars.append(as_argument(value))
            except ValueError as error:
                raise self.refusal(f"scalar {position} is {value!r}; {error}") from None
        return tuple(scalars)

    def _size(self, argument: str, inputs: Sequence[TensorInfo], least: int) -> tuple[int, ...]:
        value = self._evaluate(argument, inputs)
        if type(value) is int and least <= value <= _LARGEST_SIZE:
            return (value,)
        given = as_integers(value)
        sizes = tuple(size for size in given if type(size) is int and least <= size <= _LARGEST_SIZE)
        if not 1 <= len(sizes) == len(given) <= 3:
            raise self.refusal(f"{argument} gave {value!r}; it must give 1 to 3 integers of at least {least}")
        return sizes

    def _check_arguments(self, inputs: int) -> None:
        if not isinstance(self.source, str):
            raise self.refusal(f"source is a {type(self.source).__name__}; it must be OpenCL C in a str")
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise self.refusal("name must be the name of a kernel in the source, which comes first")
        if not isinstance(self.options, tuple) or not all(isinstance(each, str) for each in self.options):
            raise self.refusal(f'options is {self.options!r}; it must hold strings, such as "-DTAPS=5"')
        check_flag(self, "batched", self.batched)
        positions = set(map(identity, range(inputs)))
        if not isinstance(self.shared, tuple) or not positions.issuperset(map(identity, self.shared)):
            raise self.refusal(f"shared is {self.shared!r}; it must hold positions among the {inputs} inputs")
        if self.border_size is not None:
            check_integer(self, "border_size", self.border_size, 0, _LARGEST_SIZE)

    def _outputs_of_one_job(self, one: Call, two: Call) -> tuple[TensorInfo, ...]:
        """Tries a batch of two as well, so that a mistake shows on the first job and not only under load."""
        outputs = tuple(TensorInfo(info.shape[1:], info.dtype) for info in one.outputs)
        for jobs, call in enumerate((one, two), 1):
            if call.outputs != tuple(TensorInfo((jobs, *info.shape), info.dtype) for info in outputs):
                raise self.refusal(
                    f"outputs gave {'; '.join(map(str, call.outputs))} for a batch of {jobs}; with "
                    "batched=True the first axis of each input counts the jobs, and so must each output's"
                )
        if self._has_fixed_grid() and identity(one.scalars) == identity(two.scalars):
            raise self.refusal(
                "with batched=True the kernel must learn how many jobs it has; "
                "make global_size or scalars a function of the inputs"
            )
        return outputs

    def _has_fixed_grid(self) -> bool:
        return self.global_size is not None and not callable(self.global_size)

    def _check_rows(self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
        cut = [info for position, info in enumerate(inputs) if position not in self.shared]
        rows = {info.shape[:1] for info in (*cut, *outputs)}
        if not cut or len(rows) > 1 or rows == {()}:
            raise self.refusal(
                f"border_size needs inputs and outputs with the same number of rows, but they are "
                f"{'; '.join(map(str, (*cut, *outputs)))}; name an input that is needed whole in `shared`"
            )
        if self._has_fixed_grid():
            raise self.refusal("border_size lets a job be cut, so global_size must be a function of the inputs")


def default_local_size(target: Target, global_size: tuple[int, ...]) -> tuple[int, ...] | None:
    """One of three sizes on a CPU: PoCL would pick a new one for each global size, and compile again."""
    if not target.is_cpu:
        return None
    largest = min(math.prod(global_size) // target.compute_units, target.max_local_size)
    width = 64 if largest >= 64 and global_size[0] % 64 == 0 else 8 if largest >= 8 and global_size[0] % 8 == 0 else 1
    return (width, 1, 1)[: len(global_size)]


def _register_limit(target: Target, local_size: tuple[int, ...] | None) -> tuple[str, ...]:
    """NVIDIA's driver does not tell whether a group of over 256 has enough registers, so make it fit."""
    items = math.prod(local_size or ())
    if "ptx" not in target.features or not 256 < items <= target.max_local_size:
        return ()
    # Registers go to four warps at a time, in eights.
    return (f"-cl-nv-maxrregcount={_NVIDIA_REGISTERS // round_up(items, 128) // 8 * 8}",)
