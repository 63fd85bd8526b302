"""Checks a launch against the kernel that the compiler made, since a mismatch gives silent garbage."""

import difflib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import le, mod
from typing import Any

import numpy as np
import pyopencl as cl

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES, DType
from clspool.kernels.authoring.program import LocalMemory, Sampler
from clspool.kernels.operators.custom.image_uses import suffixes_used
from clspool.kernels.operators.custom.rewriting import OFFSETS
from clspool.kernels.planning.plan import (
    Argument,
    JobNumberArgument,
    Launch,
    NumberArgument,
    PointerArgument,
    ScalarArgument,
    TensorArgument,
)
from clspool.workers.backend import WorkGroupError
from clspool.workers.compiling.image_formats import ImageChooser
from clspool.workers.compiling.parameters import CType, Parameter, read_parameters, resolve_typedefs
from clspool.workers.compiling.values import Converter, Reader
from clspool.workers.quirks.drivers import Quirks

_LAYOUT = ScalarArgument("int64", bytes(64))


class KernelSignature:
    """What a kernel takes. Make it before any argument is set, which changes what the driver reports.

    A kernel with bare pointers is a user's, and is checked in full. One with `TENSOR`s may treat an element
    as its bits, and may use more local memory than its driver reports, so only its sizes must agree.

    It is for launches with the same `names`. `order` has, for each parameter, the position of its argument in those.
    """

    def __init__(self, kernel: cl.Kernel, launch: Launch, quirks: Quirks) -> None:
        self._name = f"{launch.program.name}: the kernel {launch.kernel}"
        self._count = kernel.num_args
        self._is_plain = not any(isinstance(argument, TensorArgument) for argument in launch.arguments)
        self._parameters = read_parameters(kernel, quirks)
        self.takes_offsets = bool(self._parameters and self._parameters[-1].name == OFFSETS)
        if self._parameters and self.takes_offsets:
            self._count -= 1
            del self._parameters[-1]
        self._declaration = f". The kernel is {launch.kernel}({', '.join(map(str, self._parameters or ()))})"
        self.order: list[int] | None = None
        if names := [name for name, _ in launch.names]:
            declared, self._parameters = self._parameters or (), self._in_launch_order(names)
            self.order = [names.index(each.name) for each in declared]
        # Each argument's lane among the offsets. A pointer that is `constant`, or that a macro hides, has none.
        self.lanes = [each.lane for each in self._parameters or ()] if self.takes_offsets else None
        self.has_all_offsets = self.takes_offsets and all(
            each.lane is not None for each in self._parameters or () if each.is_pointer or each.is_opaque
        )
        if self._parameters and self._is_plain:
            self._parameters = resolve_typedefs(self._parameters, kernel.context, launch.program, quirks)

        device, info = kernel.context.devices[0], cl.kernel_work_group_info
        self._required_group = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device))
        self._largest_group = kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)
        self._largest_sides = tuple(device.max_work_item_sizes)
        self._own_local_memory = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device)
        self._local_memory = device.local_mem_size
        self._constant_memory = device.max_constant_buffer_size
        if self._largest_group == quirks.placeholder_group_size:
            self._largest_group = device.max_work_group_size
        if quirks.overstates_local_memory:
            self._local_memory = max(self._local_memory, self._own_local_memory)
        # Any array fits a global pointer to its own elements. The others are checked for each launch.
        self._arrays_to_check = [
            (position, parameter)
            for position, parameter in enumerate(self._parameters or ())
            if not (parameter.space == "global" and _is_scalar(parameter.type))
        ]
        self._has_local_pointers = self._parameters is None or any(each.space == "local" for each in self._parameters)
        self._fitting_group: tuple[int, ...] | None = ()  # the latest local size that passed

    def checks_extents(self, launch: Launch) -> bool:
        return any(type(launch.arguments[position]) is PointerArgument for position, _ in self._arrays_to_check)

    def fits(self, group: tuple[int, ...]) -> bool:
        return all(map(le, group, self._largest_sides)) and math.prod(group) <= self._largest_group

    def check_types(self, launch: Launch) -> None:
        """The checks that depend only on the kinds and dtypes of the arguments."""
        arguments = _flattened(launch)
        if len(arguments) != self._count:
            declared = f" ({', '.join(map(str, self._parameters))})" if self._parameters else ""
            raise InvalidJobError(
                f"{self._name} takes {self._count} arguments{declared} but got {len(arguments)}: "
                f"{_census(launch)}, in that order"
            )
        for parameter, argument in zip(self._parameters or (), arguments, strict=False):
            order = "" if launch.names else "; the arguments are the inputs, then the outputs, then the scalars"
            if reason := _wrong_space(parameter, argument, order) or self._wrong_type(parameter, argument):
                raise self._refusal(parameter, reason)

    def check_values(self, launch: Launch) -> None:
        """The checks that depend on sizes and values. The launch has passed `check_types`."""
        group = launch.local_size
        if group != self._fitting_group:
            if self._is_plain:
                self._check_required_group(launch)
            self._check_group_fits(launch)
            self._fitting_group = group
        if not self._is_plain:
            return
        if group and (len(group) != len(launch.global_size) or any(map(mod, launch.global_size, group))):
            raise InvalidJobError(
                f"{self._name} got the local size {group}, which does not divide the global size {launch.global_size}"
            )
        local = self._own_local_memory
        if self._has_local_pointers:
            local += sum(each.nbytes for each in launch.arguments if isinstance(each, LocalMemory))
        if local > self._local_memory:
            raise InvalidJobError(
                f"{self._name} needs {local} bytes of local memory, but this device has {self._local_memory}"
            )
        for position, parameter in self._arrays_to_check:
            if type(argument := launch.arguments[position]) is not PointerArgument:
                continue
            if parameter.is_pointer:
                self._check_extent(parameter, argument, launch)
            elif not parameter.access and (reason := _wrong_value(parameter.type, argument)):
                raise self._refusal(parameter, reason)

    def converters(self, launch: Launch) -> dict[int, Callable[[Any], Any]]:
        """By position in the launch, what turns an argument into its parameter's bytes, where it has others or none."""
        converters: dict[int, Callable[[Any], Any]] = {}
        index = 0
        for position, argument in enumerate(launch.arguments):
            parameter = self._parameters[index] if self._parameters else None
            index += 2 if isinstance(argument, TensorArgument) else 1
            if isinstance(argument, NumberArgument):
                if parameter is None:
                    raise InvalidJobError(
                        f"{self._name} got a Python number, but this driver does not tell its type; "
                        "pass a NumPy scalar, such as np.int32(1)"
                    )
                converters[position] = Converter(parameter.type, partial(self._refusal, parameter))
            elif isinstance(argument, ScalarArgument) and parameter and parameter.type.lanes == 3:
                converters[position] = partial(_padded, parameter.type.nbytes or 0)
        return converters

    def readers(self, launch: Launch) -> dict[int, Reader]:
        """By position, for the parameters that take one of the job's inputs by value."""
        return {
            position: Reader(np.dtype(argument.dtype), parameter.type, partial(self._refusal, parameter))
            for position, parameter, argument in self._inputs(launch)
            if parameter.space == "private"
        }

    def images(self, launch: Launch, context: cl.Context, quirks: Quirks) -> dict[int, ImageChooser]:
        """By position, for the parameters that take an array as an image."""
        choosers = {}
        for position, parameter, argument in self._inputs(launch):
            if parameter.access:
                is_written = parameter.access == "write_only"
                suffixes = suffixes_used(launch.program, launch.kernel, parameter.name, is_written=is_written)
                choosers[position] = ImageChooser(
                    context,
                    quirks,
                    parameter,
                    np.dtype(argument.dtype),
                    suffixes,
                    normalized=launch.names[position][1] if launch.names else None,
                    refusal=partial(self._refusal, parameter),
                )
        return choosers

    def not_on_the_host(self, position: int) -> InvalidJobError:
        """The error for a value that another launch computes."""
        reason = "got a value that is computed on the device; "
        reason += "compute it from Python's numbers, as float(x) gives, not from NumPy's, or else declare a pointer"
        return self._refusal((self._parameters or [])[position], reason)

    def _inputs(self, launch: Launch) -> Iterator[tuple[int, Parameter, PointerArgument | JobNumberArgument]]:
        for position, pair in enumerate(zip(self._parameters or (), launch.arguments, strict=False)):
            if self._is_plain and isinstance(pair[1], PointerArgument | JobNumberArgument):
                yield position, pair[0], pair[1]

    def _in_launch_order(self, names: Sequence[str]) -> list[Parameter]:
        if self._parameters is None:
            raise InvalidJobError(
                f"{self._name}: this driver does not tell its parameters' names; use outputs and scalars"
            )
        by_name = {each.name: each for each in self._parameters}
        missing, reasons = [name for name in by_name if name not in names], []
        for name in (name for name in names if name not in by_name):
            close = difflib.get_close_matches(name, missing, 1)
            reasons.append(f"has no parameter {name!r}" + (f" (did you mean {close[0]!r}?)" if close else ""))
        if missing:
            reasons.append(f"gets nothing for {', '.join(f'`{by_name[name]}`' for name in missing)}")
        if reasons:
            raise InvalidJobError(f"{self._name} {', and '.join(reasons)}{self._declaration}")
        return [by_name[name] for name in names]

    def _wrong_type(self, parameter: Parameter, argument: Argument) -> str | None:
        base = parameter.type.base
        if isinstance(argument, ScalarArgument):
            return _wrong_scalar(parameter.type, argument, exactly=self._is_plain)
        if isinstance(argument, JobNumberArgument) and not _is_scalar(parameter.type):
            return f"got a number; pass {_needed_value(parameter.type)}"
        if not isinstance(argument, TensorArgument | PointerArgument) or base is None or parameter.space == "private":
            return None
        dtype = np.dtype(argument.dtype)
        if isinstance(argument, TensorArgument):
            agrees = parameter.type.nbytes == argument.itemsize
        else:
            agrees = base in _views(dtype)
        if agrees:
            return None
        return f"got an array of {dtype}; make that {base}, or declare the pointer as {C_TYPES[dtype]} *"

    def _check_required_group(self, launch: Launch) -> None:
        group = launch.local_size
        if any(self._required_group) and (*(group or (0,)), 1, 1)[:3] != self._required_group:
            needed = self._required_group[: len(launch.global_size)]
            raise InvalidJobError(f"{self._name} has a reqd_work_group_size; pass local_size={needed}")

    def _check_group_fits(self, launch: Launch) -> None:
        group = launch.local_size or ()
        if not self.fits(group):
            raise WorkGroupError(
                f"{self._name} got the local size {group}; on this device it takes at most "
                f"{self._largest_group} work-items in a group, with sides up to {self._largest_sides}",
                launch.program,
                min(self._largest_group, *self._largest_sides[:2]),
            )

    def _check_extent(self, parameter: Parameter, argument: PointerArgument, launch: Launch) -> None:
        if parameter.space == "constant" and argument.nbytes > self._constant_memory:
            raise self._refusal(
                parameter,
                f"got {argument.nbytes} bytes, where this device takes {self._constant_memory}; "
                "declare it as global const",
            )
        size = parameter.type.nbytes or 1
        elements = argument.nbytes // np.dtype(argument.dtype).itemsize
        if argument.nbytes % size:
            raise self._refusal(
                parameter,
                f"got {elements} elements of {argument.dtype}, which is no whole number of {parameter.type_name} "
                f"({size} bytes each)",
            )
        if parameter.type.lanes > 1 and argument.nbytes // size < elements and _is_default_grid(launch, argument):
            raise self._refusal(
                parameter,
                f"has room for {argument.nbytes // size} {parameter.type_name}, but the global size is "
                f"{elements} and no scalar says where to stop; pass a global_size that counts vectors",
            )

    def _refusal(self, parameter: Parameter, reason: str) -> InvalidJobError:
        return InvalidJobError(f"{self._name}: `{parameter}` {reason}{self._declaration}")


def _is_scalar(kind: CType) -> bool:
    return kind.base is not None and kind.lanes == 1


def _padded(nbytes: int, argument: ScalarArgument) -> bytes:
    """A vector of three takes the room of four."""
    return argument.data.ljust(nbytes, b"\0")


def _flattened(launch: Launch) -> list[Argument]:
    """One for each parameter."""
    return [
        each
        for argument in launch.arguments
        for each in ((argument, _LAYOUT) if isinstance(argument, TensorArgument) else (argument,))
    ]


def _is_default_grid(launch: Launch, argument: PointerArgument) -> bool:
    """Whether this is the first output, with a work-item for each element and no scalar to bound them."""
    outputs = [each for each in launch.arguments if isinstance(each, PointerArgument) and each.written]
    has_scalars = any(
        isinstance(each, ScalarArgument | NumberArgument | JobNumberArgument) for each in launch.arguments
    )
    elements = argument.nbytes // np.dtype(argument.dtype).itemsize
    return outputs[:1] == [argument] and not has_scalars and launch.global_size == (elements,)


def _census(launch: Launch) -> str:
    tensors = sum(isinstance(argument, TensorArgument) for argument in launch.arguments)
    written = [argument.written for argument in launch.arguments if isinstance(argument, PointerArgument)]
    if tensors:
        return "the WINDOW if the grid is one, two for each TENSOR, and the scalars"
    inputs, outputs = _counted(written.count(False), "input"), _counted(written.count(True), "output")
    return f"{inputs}, {outputs} and {_counted(len(launch.arguments) - len(written), 'scalar')}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _wrong_space(parameter: Parameter, argument: Argument, order: str) -> str | None:
    """`order` is added where the arguments may be in the wrong one."""
    is_array = isinstance(argument, PointerArgument | TensorArgument)
    is_output = isinstance(argument, PointerArgument) and argument.written
    if (parameter.type_name == "sampler_t") != isinstance(argument, Sampler):
        return "got a Sampler" if isinstance(argument, Sampler) else f"needs a Sampler(){order}"
    if parameter.space == "local":
        return None if isinstance(argument, LocalMemory) else f"needs a LocalMemory(nbytes){order}"
    if isinstance(argument, LocalMemory):
        return "got a LocalMemory, which only a local pointer takes"
    if parameter.type_name == "queue_t":
        return "cannot be given: there is no queue on the device"
    if not (parameter.is_pointer or parameter.access):
        return f"got an array{order}" if is_output or isinstance(argument, TensorArgument) else None
    if not is_array:
        return f"got a scalar{order or '; it needs an array, through In, InOut, Out or Scratch'}"
    if is_output and (parameter.access == "read_only" or parameter.is_const or parameter.space == "constant"):
        return f"is read-only but got an output{order or '; make it an In'}"
    if not is_output and parameter.access == "write_only":
        return f"is write-only but got an input{order or '; make it an Out or an InOut'}"
    return None


def _wrong_value(wanted: CType, argument: PointerArgument) -> str | None:
    """An array that a parameter takes by value is one number, a vector's lanes or a struct's bytes."""
    if wanted.base is None:
        fits = argument.dtype == "uint8" and argument.nbytes == wanted.nbytes
    else:
        fits = argument.shape == (wanted.lanes,)[: wanted.lanes - 1] and np.dtype(argument.dtype).kind != "c"
    return None if fits else f"got an array, {argument.dtype} {argument.shape}; pass {_needed_value(wanted)}"


def _needed_value(wanted: CType) -> str:
    if wanted.base is None:
        return f"a structured NumPy scalar of {wanted.nbytes} bytes"
    return f"an array of {wanted.lanes} numbers" if wanted.lanes > 1 else "a number"


def _wrong_scalar(wanted: CType, argument: ScalarArgument, *, exactly: bool) -> str | None:
    if wanted.nbytes is None:
        return None
    size = len(argument.data)
    if wanted.base is None or argument.dtype.startswith("void"):
        return None if size == wanted.nbytes else f"takes {wanted.nbytes} bytes but got {size}"
    dtype = np.dtype(argument.dtype)
    like = wanted.base in _views(dtype) or (not exactly and _stored_as_integer(dtype, wanted.base))
    if like and size in (wanted.nbytes, wanted.lanes * wanted.base.itemsize):
        return None
    given = f"np.{dtype}" if size == dtype.itemsize else f"{size // dtype.itemsize} of {dtype}"
    if wanted.lanes > 1:
        return f"got {given}; pass {wanted.lanes} of {wanted.base}"
    return f"got {given}; pass np.{wanted.base}{' or a Python number' if exactly else ''}"


def _views(dtype: DType) -> tuple[DType, ...]:
    """The base types that read an array of `dtype` correctly."""
    if dtype.kind == "b":
        return dtype, np.dtype(np.uint8), np.dtype(np.int8)
    return (np.finfo(dtype).dtype,) if dtype.kind == "c" else (dtype,)


def _stored_as_integer(dtype: DType, base: DType) -> bool:
    return base.kind in "iu" and (dtype.kind in "iu" or dtype == np.float16)
