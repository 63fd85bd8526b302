"""The user's own OpenCL C as an operator."""

import copy
import math
import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import NamedTuple, Self, TypeAlias, cast

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.checks import check_flag, check_integer, size_class
from clspool.kernels.authoring.headers import find_headers
from clspool.kernels.authoring.operator import Border, Configuration, Cut, Operator, Recorder
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, round_up
from clspool.kernels.operators.custom.image_uses import asks_for_rows
from clspool.kernels.operators.custom.pointers import Pointers
from clspool.kernels.operators.custom.source import declaration, read_only_names, read_only_parameters, value_names
from clspool.kernels.operators.custom.source_files import read_source
from clspool.kernels.operators.custom.values import as_integers, as_tuple, identity, snapshot
from clspool.kernels.operators.custom.wiring import Given, Wiring, WiringError
from clspool.kernels.planning.plan import Argument, Launch
from clspool.kernels.planning.recorder import PlanRecorder

Outputs: TypeAlias = TensorInfo | Sequence[TensorInfo]
Size: TypeAlias = int | Sequence[int]

_NVIDIA_REGISTERS = 65536  # for each work-group
_LARGEST_SIZE = 2**63 - 1


class Call(NamedTuple):
    """What the user's values and functions give for one launch."""

    outputs: tuple[TensorInfo, ...]
    scalars: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    scratch: tuple[TensorInfo, ...] = ()


@dataclass(frozen=True, eq=False)
class CustomKernel(Operator):
    """A kernel in OpenCL C, which runs unchanged.

    Wherever a value may be a function, that function gets a `TensorInfo` for each of the job's inputs.

    Parameters
    ----------
    source : str or Path
        OpenCL C, or its file. A file and its headers are read now: make the operator again after an edit.
    name : str
        The kernel's.
    arguments : dict
        For each of the kernel's parameters, by name: an `In`, `InOut`, `Out`, `Scratch`, `Sampler` or `LocalMemory`, a
        number, vector or struct, or a function that gives one of the last five. The job's inputs are the `In` and
        `InOut` entries and its outputs the `Out` and `InOut` entries, each in the dict's order.
    outputs, scalars
        In place of `arguments`, for a kernel that takes its inputs, then its outputs, then its scalars: one or more
        `TensorInfo`s and a sequence of values, or functions that give those.
    global_size, local_size : int, tuple or callable
        One to three sizes, x first. The default global size is the first output's element count.
    options : sequence of str
        For the compiler.
    batched : bool
        Jobs of one shape share a launch: the kernel and the functions see them stacked along a new first axis.
    shared : sequence of int
        The positions of the inputs, such as weights, that are neither stacked nor cut.
    border_size : int, optional
        Row i of the outputs depends only on input rows that near to i, so a job too large for the device can be cut.

    Examples
    --------
    >>> source = '''kernel void saxpy(int n, float a, global const float *x, global float *y) {
    ...     const int i = get_global_id(0);
    ...     if (i < n) y[i] += a * x[i];
    ... }'''
    >>> arguments = {"x": k.In(), "y": k.InOut(), "a": k.In(), "n": lambda x, y, a: x.size}
    >>> engine.run(k.CustomKernel(source, "saxpy", arguments=arguments), np.float32([1, 2]), np.float32([3, 4]), 2.5)
    array([5.5, 9. ], dtype=float32)
    """

    source: str | os.PathLike[str] = field(repr=False)
    name: str
    _: KW_ONLY
    arguments: Mapping[str, object] | None = None
    outputs: Outputs | Callable[..., Outputs] = ()
    scalars: Sequence[object] | Callable[..., object] = ()
    global_size: Size | Callable[..., Size] | None = None
    local_size: Size | Callable[..., Size] | None = None
    options: Sequence[str] = ()
    batched: bool = False
    shared: Sequence[int] = ()
    border_size: int | None = None
    wiring: Wiring = field(init=False, repr=False)
    _text: str = field(init=False, repr=False, default="")
    _options: tuple[str, ...] = field(init=False, repr=False, default=())
    _fault: str = field(init=False, repr=False, default="")  # the constructor leaves refusing to `validate`
    _key: Hashable = field(init=False, repr=False)
    _checked_for: set[int] = field(init=False, repr=False, default_factory=set)  # numbers of inputs

    def __post_init__(self) -> None:
        state = vars(self)
        for name in ("outputs", "scalars", "options", "global_size", "local_size", "shared"):
            if state[name] is not None and not callable(state[name]):
                state[name] = (as_tuple if name in ("outputs", "scalars", "options") else as_integers)(state[name])
        if isinstance(self.arguments, Mapping):
            state["arguments"] = {name: snapshot(entry) for name, entry in self.arguments.items()}
        state["wiring"] = Wiring.in_turn(self.outputs, self.scalars)
        try:
            state["_text"], state["_options"] = self._read_source()
            state["wiring"] = self._wiring({})
        except WiringError as error:
            state["_fault"] = str(error)
        given = tuple(state[each.name] for each in fields(self) if each.init)
        state["_key"] = identity(given), self._text, find_headers(self._text, self._options).options

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomKernel) and type(other) is type(self) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def label(self) -> str:
        return f"CustomKernel({self.name!r})"

    @property
    def takes_numbers(self) -> bool:
        return self.arguments is not None

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.wiring.inputs

    def with_numbers(self, numbers: Mapping[int, object], inputs: int) -> Self:
        """For a step of a pipeline, whose inputs at these positions are values: fixed ones, or `None` if per-job."""
        self._check_arguments(inputs)
        step, names = copy.copy(self), self.wiring.inputs
        try:
            wiring = self._wiring({names[position]: value for position, value in numbers.items()})
        except WiringError as error:
            raise self._refusal(str(error)) from None
        shared = tuple(wiring.inputs.index(names[each]) for each in self.shared if numbers.get(each) is None)
        vars(step).update(wiring=wiring, shared=shared, _key=(self._key, identity(dict(numbers))), _checked_for=set())
        return step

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
        return Program(self._text, (*quiet, *limit, *find_headers(self._text, self._options).options), "CustomKernel")

    def read_only(self, inputs: int, call: Call) -> frozenset[int]:
        """The positions of the inputs that the kernel surely does not write to, in a `call` with that many."""
        code = f"{find_headers(self._text, self._options).text}\n{self._text}"
        if not self.wiring.names:
            return read_only_parameters(code, self.name, inputs + len(call.outputs) + len(call.scalars))
        names = read_only_names(code, self.name)
        return frozenset(position for position, name in enumerate(self.wiring.inputs) if name in names)

    def run(self, window: Window, queue: Recorder) -> None:
        queue = cast(PlanRecorder, queue)
        infos = [tensor.info for tensor in queue.inputs]
        call, shared = self._call(infos, 1), self._shared(infos)
        read_only = self.read_only(len(infos), call)
        together = self.batched and all(queue.inputs[i].jobs == 1 and i in read_only for i in shared)
        if together and queue.jobs > 1:
            # A kernel whose launch is the same for a batch cannot know of the other jobs.
            stacked = self._call(infos, queue.jobs)
            together = stacked.global_size != call.global_size or identity(stacked.scalars) != identity(call.scalars)
            call = stacked if together else call

        pointers = Pointers(
            queue, self.wiring, together=together, is_stacked=self.batched, shared=shared, read_only=read_only
        )
        local_size = call.local_size or default_local_size(queue.target, call.global_size)
        program = cast(Program, queue.configuration.program)
        for launch in range(1 if together else queue.jobs):
            arguments, reads, writes = pointers.of_launch(launch, call.scratch)
            given = (*arguments, *call.scalars)
            queue.add(Launch(program, self.name, call.global_size, local_size, given, self.wiring.names), reads, writes)
        pointers.deliver()

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        if self.border_size is None:
            return ()
        axes = tuple(0 if position in self._with_rows(inputs) else None for position in range(len(inputs)))
        return (Cut(axes, (0,) * len(self.validate(*inputs)), self.border_size, self.border_size),)

    def _shared(self, inputs: Sequence[TensorInfo]) -> list[int]:
        """What the kernel takes by value is never stacked or cut either."""
        values = value_names(self._text, self.name) if self.wiring.names else frozenset()
        named = [at for at, name in enumerate(self.wiring.inputs) if name in values]
        return [at for at, info in enumerate(inputs) if at in (*self.shared, *named) or self.wiring.is_number(at, info)]

    def _with_rows(self, inputs: Sequence[TensorInfo]) -> list[int]:
        shared = self._shared(inputs)
        return [position for position, info in enumerate(inputs) if position not in shared and info.ndim]

    def _call(self, inputs: Sequence[TensorInfo], jobs: int) -> Call:
        wiring = self.wiring
        if self.batched:
            shared = self._shared(inputs)
            inputs = [
                info if position in shared else TensorInfo((jobs, *info.shape), info.dtype)
                for position, info in enumerate(inputs)
            ]
        try:
            if wiring.names:
                inputs = wiring.for_functions(inputs)
            outputs = wiring.arrays(wiring.outputs, inputs)
            global_size = (outputs[0].size,) if self.global_size is None else self._size("global_size", inputs, 0)
            local_size = None if self.local_size is None else self._size("local_size", inputs, 1)
            if local_size:
                _check_groups(global_size, local_size)
            scratch = wiring.arrays(wiring.scratch, inputs) if wiring.scratch else ()
            return Call(outputs, wiring.values(inputs) if wiring.scalars else (), global_size, local_size, scratch)
        except WiringError as error:
            raise self._refusal(str(error)) from error.__cause__

    def _size(self, argument: str, inputs: Sequence[TensorInfo], least: int) -> tuple[int, ...]:
        value = Given(argument, getattr(self, argument)).evaluate(inputs)
        if type(value) is int and least <= value <= _LARGEST_SIZE:
            return (value,)
        given = as_integers(value)
        sizes = tuple(size for size in given if type(size) is int and least <= size <= _LARGEST_SIZE)
        if not 1 <= len(sizes) == len(given) <= 3:
            raise WiringError(f"{argument} gave {value!r}; it must give 1 to 3 integers of at least {least}")
        return sizes

    def _read_source(self) -> tuple[str, tuple[str, ...]]:
        """The text to compile, and its options."""
        if not isinstance(self.options, tuple) or not all(isinstance(each, str) for each in self.options):
            raise WiringError(f'options is {self.options!r}; it must hold strings, such as "-DTAPS=5"')
        if isinstance(self.source, os.PathLike):
            try:
                return read_source(self.source, self.options)
            except (OSError, ValueError) as error:
                raise WiringError(f"cannot read its source: {error}") from None
        if not isinstance(self.source, str):
            raise WiringError(f"source is a {type(self.source).__name__}; it must be OpenCL C in a str, or a Path")
        if re.fullmatch(r"[^#{;\n]*\.cl", self.source, re.I):
            raise WiringError(f"source is the text {self.source!r}; for a file, pass Path({self.source!r})")
        return self.source, self.options

    def _wiring(self, numbers: Mapping[str, object]) -> Wiring:
        if self.arguments is None:
            if self.outputs == ():
                raise WiringError("it needs arguments, a dict with an entry for each of the kernel's parameters")
            return self.wiring
        if self.outputs or self.scalars:
            raise WiringError("arguments takes the place of outputs and scalars; pass one or the others")
        if not isinstance(self.arguments, dict):
            raise WiringError(f"arguments is a {type(self.arguments).__name__}; it must be a dict by parameter name")
        return Wiring.by_name(self.arguments, numbers)

    def _refusal(self, reason: str) -> InvalidJobError:
        declared = declaration(self._text, self.name) if self.arguments is not None else None
        return self.refusal(f"{reason}. The kernel is {declared}" if declared else reason)

    def _check_arguments(self, inputs: int) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise self.refusal("name must be the name of a kernel in the source, which comes first")
        if self._fault:
            raise self._refusal(self._fault)
        if self.wiring.names and inputs != len(names := self.wiring.inputs):
            listed = f": {', '.join(names)}" if names else ""
            raise self._refusal(f"got {inputs} inputs; it takes {len(names)}, one for each In and InOut{listed}")
        if (
            self.wiring.names
            and self.global_size is None
            and asks_for_rows(Program(self._text, self._options), self.name)
        ):
            raise self._refusal("the kernel calls get_global_id(1), but the default grid is flat; pass a global_size")
        check_flag(self, "batched", self.batched)
        positions = set(map(identity, range(inputs)))
        if not isinstance(self.shared, tuple) or not positions.issuperset(map(identity, self.shared)):
            raise self.refusal(f"shared is {self.shared!r}; it must hold positions among the {inputs} inputs")
        if any(position in self.wiring.in_place for position in self.shared):
            raise self.refusal(f"shared is {self.shared!r}, but an InOut is a job's own")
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
        if any(a.nbytes == b.nbytes > 0 for a, b in zip(one.scratch, two.scratch, strict=True)):
            raise self.refusal(
                "with batched=True the jobs would share a Scratch of a fixed size; give it room for each"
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
        cut = [inputs[position] for position in self._with_rows(inputs)]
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


def _check_groups(global_size: tuple[int, ...], local_size: tuple[int, ...]) -> None:
    if len(local_size) != len(global_size):
        raise WiringError(
            f"local_size is {local_size} and the global size is {global_size}; "
            "they must have the same number of dimensions"
        )
    if any(size % group for size, group in zip(global_size, local_size, strict=True)):
        raise WiringError(
            f"local_size {local_size} does not divide the global size {global_size}; leave it out, "
            "or round global_size up and have the kernel check its bounds"
        )


def _register_limit(target: Target, local_size: tuple[int, ...] | None) -> tuple[str, ...]:
    """NVIDIA's driver does not tell whether a group of over 256 has enough registers, so make it fit."""
    items = math.prod(local_size or ())
    if "ptx" not in target.features or not 256 < items <= target.max_local_size:
        return ()
    # Registers go to four warps at a time, in eights.
    return (f"-cl-nv-maxrregcount={_NVIDIA_REGISTERS // round_up(items, 128) // 8 * 8}",)
