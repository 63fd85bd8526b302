"""The parameters of a compiled kernel, as its driver reports them."""

import re
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.program import Program
from clspool.kernels.operators.custom.rewriting import OFFSET_POINTER
from clspool.workers.compiling.building import build
from clspool.workers.compiling.invokers import create_kernel
from clspool.workers.quirks.drivers import Quirks

_DESCRIBE = Path(__file__).with_suffix(".cl")
_BASES = {
    name: np.dtype(dtype)
    for name, dtype in {
        "char": "int8",
        "uchar": "uint8",
        "short": "int16",
        "ushort": "uint16",
        "int": "int32",
        "uint": "uint32",
        "long": "int64",
        "ulong": "uint64",
        "half": "float16",
        "float": "float32",
        "double": "float64",
    }.items()
}
_BUILT_IN = re.compile(rf"({'|'.join(_BASES)})(2|3|4|8|16)?")
_OPAQUE = re.compile(r"image\w+_t|sampler_t|queue_t")
_ACCESS: dict[object, str] = {
    cl.kernel_arg_access_qualifier.READ_ONLY: "read_only",
    cl.kernel_arg_access_qualifier.WRITE_ONLY: "write_only",
    cl.kernel_arg_access_qualifier.READ_WRITE: "read_write",
}
_SPACES: dict[object, str] = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
    cl.kernel_arg_address_qualifier.PRIVATE: "private",
}


class CType(NamedTuple):
    """A scalar or vector type, or a struct, which has only a size. An unknown type has not even that."""

    base: DType | None = None
    lanes: int = 1
    nbytes: int | None = None

    @classmethod
    def vector(cls, base: DType, lanes: int) -> "CType":
        return cls(base, lanes, base.itemsize * (4 if lanes == 3 else lanes))


class Parameter(NamedTuple):
    """`type_name` and `type` are those of the pointer's elements, unless `space` is "private".

    A pointer that takes an offset has a `lane` among the offsets. Only an image has an `access`.
    """

    name: str
    space: str
    is_const: bool
    type_name: str
    type: CType
    lane: int | None = None
    access: str = ""

    @property
    def is_opaque(self) -> bool:
        """Whether it is an image, a sampler or their like."""
        return bool(self.access or _OPAQUE.fullmatch(self.type_name))

    @property
    def is_pointer(self) -> bool:
        return self.space in ("global", "constant") and not self.is_opaque

    def __str__(self) -> str:
        if self.space == "private" or self.is_opaque:
            return f"{self.access} {self.type_name} {self.name}".lstrip()
        const = "const " if self.is_const and self.space != "constant" else ""
        return f"{self.space} {const}{self.type_name} *{self.name}"


def read_parameters(kernel: cl.Kernel, quirks: Quirks) -> list[Parameter] | None:
    """`None` if the driver does not tell, as for a program that was loaded from a binary."""
    try:
        return [_read_parameter(kernel, index, quirks) for index in range(kernel.num_args)]
    except cl.Error as error:
        if error.code != cl.status_code.KERNEL_ARG_INFO_NOT_AVAILABLE:
            raise
        return None


def resolve_typedefs(
    parameters: list[Parameter], context: cl.Context, program: Program, quirks: Quirks
) -> list[Parameter]:
    """Fill in the unknown types. That costs a second build, since only the compiler knows them."""
    unknown = {each.type_name for each in parameters if each.type == CType() and not each.is_opaque}
    names = sorted(unknown - {"void"})
    types = dict(zip(names, _describe(names, context, program, quirks), strict=True)) if names else {}
    return [each._replace(type=types.get(each.type_name, each.type)) for each in parameters]


def _read_parameter(kernel: cl.Kernel, index: int, quirks: Quirks) -> Parameter:
    info = cl.kernel_arg_info
    declared = str(kernel.get_arg_info(index, info.TYPE_NAME))
    type_name = re.sub(r"^unsigned ", "u", declared.rstrip("* \0")).removeprefix("signed ")
    type_name = re.sub(r"^_*(read_only|write_only|read_write) ", "", type_name)
    space = _SPACES[kernel.get_arg_info(index, info.ADDRESS_QUALIFIER)]
    is_image = type_name.startswith("image") and _OPAQUE.fullmatch(type_name)
    is_hidden_image = space == "global" and "*" not in declared  # by a typedef, unless that is of a pointer
    access = _ACCESS.get(kernel.get_arg_info(index, info.ACCESS_QUALIFIER), "read_only" if is_image else "")
    qualifiers = cast(int, kernel.get_arg_info(index, info.TYPE_QUALIFIER))
    name = str(kernel.get_arg_info(index, info.NAME)).removeprefix(quirks.built_in_prefix)
    renamed = OFFSET_POINTER.fullmatch(name)
    return Parameter(
        name=renamed[2] if renamed else name,
        space=space,
        is_const=bool(qualifiers & cl.kernel_arg_type_qualifier.CONST),
        type_name=type_name,
        type=_built_in(type_name),
        lane=int(renamed[1]) if renamed else None,
        access=access if is_image or is_hidden_image else "",
    )


def _built_in(name: str) -> CType:
    if name == "bool":
        return CType.vector(np.dtype(bool), 1)
    if name.startswith("enum "):
        return CType.vector(_BASES["int"], 1)
    match = _BUILT_IN.fullmatch(name)
    return CType.vector(_BASES[match[1]], int(match[2] or 1)) if match else CType()


def _describe(names: list[str], context: cl.Context, program: Program, quirks: Quirks) -> list[CType]:
    wanted = "#define CLSPOOL_TYPES " + " ".join(f"CLSPOOL_DESCRIBE({name})" for name in names)
    source = "\n\n".join([program.source, wanted, _DESCRIBE.read_text(encoding="utf-8")])
    try:
        built = build(context, source, [*program.options, "-w"], quirks)
    except cl.Error as error:
        if error.code != cl.status_code.BUILD_PROGRAM_FAILURE:
            raise
        return [CType()] * len(names)  # such as a struct that is never defined
    facts = np.empty((len(names), 16), np.int32)
    queue = cl.CommandQueue(context)
    buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, facts.nbytes)
    create_kernel(built, "clspool_describe")(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, facts, buffer)
    return [_from_facts(*row) for row in facts.tolist()]


def _from_facts(nbytes: int, *lanes_as_each_base: int) -> CType:
    for base, lanes in zip(_BASES.values(), lanes_as_each_base, strict=False):
        if lanes:
            return CType.vector(base, lanes)
    return CType(nbytes=nbytes)
