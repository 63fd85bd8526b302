"""The user's own OpenCL C as an operator."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import NamedTuple, TypeAlias

from clspool.kernels.authoring.checks import check_dtype, check_flag, check_integer, size_class
from clspool.kernels.authoring.dtypes import C_TYPES
from clspool.kernels.authoring.headers import find_headers
from clspool.kernels.authoring.operator import Border, Configuration, Cut, Operator, Recorder, Scalar
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, round_up
from clspool.kernels.operators.custom.pointers import Pointers
from clspool.kernels.operators.custom.source import read_only_parameters
from clspool.kernels.operators.custom.values import as_integers, as_scalar, as_tuple, identity

Outputs: TypeAlias = TensorInfo | Sequence[TensorInfo]
Size: TypeAlias = int | Sequence[int]

_DTYPES = tuple(dtype.name for dtype in C_TYPES)
_NVIDIA_REGISTERS = 65536  # for each work-group
_LARGEST_SIZE = 2**63 - 1


class _Call(NamedTuple):
    """What the user's values and functions give for one launch."""

    outputs: tuple[TensorInfo, ...]
    scalars: tuple[Scalar, ...]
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
        self._check_arguments(len(inputs))
        outputs = self._outputs_of_one_job(inputs) if self.batched else self._call(inputs, 1).outputs
        if self.border_size is not None:
            self._check_rows(inputs, outputs)
        return outputs

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        # PoCL prints its warnings to the process's stderr.
        quiet = () if any("-Werror" in option for option in self.options) else ("-w",)
        limit = _register_limit(target, self._call(inputs, 1).local_size)
        if any("maxrregcount" in option for option in self.options):
            limit = ()
        rows, options = self.border_size or 0, find_headers(self.source, self.options).options
        return Configuration(
            config_id=f"{self.label}/{size_class(sum(info.size for info in inputs))}",
            program=Program(self.source, (*quiet, *limit, *options), "CustomKernel"),
            border=Border(top=rows, bottom=rows),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        infos = [tensor.info for tensor in queue.inputs]
        count = len(infos) + len(queue.outputs) + len(self._call(infos, 1).scalars)
        code = f"{find_headers(self.source, self.options).text}\n{self.source}"
        read_only = read_only_parameters(code, self.name, count)
        together = self.batched and all(queue.inputs[i].jobs == 1 and i in read_only for i in self.shared)
        call = self._call(infos, 1)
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
                local_size=call.local_size or _default_local_size(queue.target, call.global_size),
                whole_batch=True,
            )
        pointers.deliver()

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        if self.border_size is None:
            return ()
        axes = tuple(None if position in self.shared else 0 for position in range(len(inputs)))
        return (Cut(axes, (0,) * len(self.validate(*inputs)), self.border_size, self.border_size),)

    def _call(self, inputs: Sequence[TensorInfo], jobs: int) -> _Call:
        if self.batched:
            inputs = [
                info if position in self.shared else TensorInfo((jobs, *info.shape), info.dtype)
                for position, info in enumerate(inputs)
            ]
        outputs = self._outputs(inputs)
        global_size = self._size("global_size", inputs, 0) or (outputs[0].size,)
        local_size = self._size("local_size", inputs, 1)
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
        return _Call(outputs, self._scalars(inputs), global_size, local_size)

    def _evaluate(self, argument: str, inputs: Sequence[TensorInfo]) -> object:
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
        infos = tuple(each for each in as_tuple(value) if isinstance(each, TensorInfo))
        if not infos or len(infos) != len(as_tuple(value)):
            raise self.refusal(f"outputs gave {value!r}; it must give a TensorInfo(shape, dtype) or a tuple of them")
        for position, info in enumerate(infos):
            check_dtype(self, f"output {position}", info.dtype, _DTYPES)
        return infos

    def _scalars(self, inputs: Sequence[TensorInfo]) -> tuple[Scalar, ...]:
        scalars = []
        for position, value in enumerate(as_tuple(self._evaluate("scalars", inputs))):
            try:
                scalars.append(as_scalar(value))
            except ValueError as error:
                raise self.refusal(f"scalar {position} is {value!r}; {error}") from None
        return tuple(scalars)

    def _size(self, argument: str, inputs: Sequence[TensorInfo], least: int) -> tuple[int, ...] | None:
        if getattr(self, argument) is None:
            return None
        value = self._evaluate(argument, inputs)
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

    def _outputs_of_one_job(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        """Tries a batch of two as well, so that a mistake shows on the first job and not only under load."""
        one, two = self._call(inputs, 1), self._call(inputs, 2)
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


def _default_local_size(target: Target, global_size: tuple[int, ...]) -> tuple[int, ...] | None:
    """One of three sizes on a CPU: PoCL would pick a new one for each global size, and compile again."""
    if not target.is_cpu:
        return None
    largest = min(math.prod(global_size) // target.compute_units, target.max_local_size)
    width = next((size for size in (64, 8) if size <= largest and global_size[0] % size == 0), 1)
    return (width, 1, 1)[: len(global_size)]


def _register_limit(target: Target, local_size: tuple[int, ...] | None) -> tuple[str, ...]:
    """NVIDIA's driver does not tell whether a group of over 256 has enough registers, so make it fit."""
    items = math.prod(local_size or ())
    if "ptx" not in target.features or not 256 < items <= target.max_local_size:
        return ()
    # Registers go to four warps at a time, in eights.
    return (f"-cl-nv-maxrregcount={_NVIDIA_REGISTERS // round_up(items, 128) // 8 * 8}",)
