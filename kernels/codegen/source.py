"""Writes a kernel's statements as the OpenCL C that a skeleton calls, and collects the fields of its row."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.job_table import LONG, Field
from clspool.kernels.authoring.loading import define_lines, load_program
from clspool.kernels.authoring.program import WRITTEN_AS_EXPRESSION, Program
from clspool.kernels.authoring.sizes import Atom, Size, SizeLike, substitute, terms_of, variable, variables_of
from clspool.kernels.authoring.target import Target
from clspool.kernels.codegen.formulas import options, stored_type, value_type
from clspool.kernels.codegen.loops import SHORT, Axis, step_along
from clspool.kernels.codegen.statements import Index, Load, Number, Part, Statements, Within, coordinates_of
from clspool.kernels.graph.nodes import Node

_FOLDER = Path(__file__).parent
_WIDEST_ACCESS = 16  # bytes
_UNROLLED_STATEMENTS = 512
_OTHER_CASES = 3  # as in map_lines.cl, which repeats its loop for each test and for these
_MACROS = {operator.floordiv: "QUOTIENT", operator.mod: "REMAINDER", min: "MIN", max: "MAX"}
_LARGEST_NARROW_INDEX = 2**30  # the sum of two such still fits an int


class Source:
    """Sizes and numbers become fields of the row, so that the text is the same for all their values.

    `outputs` are the dtypes of the tensors that the kernel writes.
    """

    def __init__(self, target: Target, statements: Statements, axes: Sequence[Axis], outputs: Sequence[DType]) -> None:
        self._target = target
        self._statements = statements
        self._axes = axes
        self._outputs = outputs
        self._coordinates = {axis.name for axis in axes}
        self._sizes: dict[str, SizeLike] = {}
        self._names: dict[str, str] = {}  # of the fields that hold a `Size`, by its text
        self._numbers: dict[str, np.generic] = {}
        self._scalars: dict[Node, str] = {}
        self._functions: list[str] = []
        self._streams: list[Load] = []
        self._tests: dict[int, str] = {}  # by the identity of a `Within`, if it is made only once for a run

    def settled(self, index: SizeLike) -> SizeLike:
        """The index without the coordinates of axes that were merged into others."""
        gone = [name for name in index.variables - self._coordinates if name[0] == "i"] if type(index) is Size else []
        return substitute(index, dict.fromkeys(gone, 0))

    def add_fields(self, **sizes: SizeLike) -> None:
        """Fields that the skeleton reads by name."""
        self._sizes |= sizes

    def add_number(self, name: str, value: np.generic) -> None:
        self._numbers[name] = np.float32(value) if value.dtype == np.float16 else value

    def add_text(self, text: str) -> None:
        """Any OpenCL C, which precedes the skeleton's files."""
        self._functions.append(text)

    def add_function(self, heading: str, lines: Iterable[str]) -> None:
        self.add_text("\n".join([f"INLINE {heading} {{", *(f"    {line}" for line in lines), "}"]))

    def add_locator(self, name: str, axes: Sequence[Axis]) -> None:
        """A function that sets a place's coordinates along these axes, from an offset among them."""
        sizes = [axis.size if axis.is_short else self._as_field(axis.size) for axis in axes]
        coordinates = zip(axes, coordinates_of(variable("offset"), tuple(sizes)), strict=True)
        lines = [f"place.{axis.name} = {self.index(coordinate)};" for axis, coordinate in coordinates]
        self.add_function(f"Place {name}(const Row row, Place place, const Index offset)", [*lines, "return place;"])

    def add_offset(self, name: str, offset: SizeLike) -> None:
        self.add_function(f"Index {name}(const Row row, const Place place)", [f"return {self.index(offset)};"])

    def stream_along(self, axis: Axis, most_lanes: int) -> int:
        """Make streams of the loads that can be. Gives the lanes that fill a GPU's widest access, or 0 with none.

        An input that is read under a condition may not reach as far as the axis.
        """
        statements = self._statements
        loads = [part for line in statements.lines if not line[0] for part in line if isinstance(part, Load)]
        self._streams = [
            load
            for load in loads
            if step_along(self.settled(load.offset), axis) == 1
            and _is_known_without_loads(load.offset)
            and statements.tensors[load.tensor].dtype.kind != "c"
            and not axis.is_short
            and most_lanes > 1
        ]
        lines = [
            f"streams.stream{number}.all = load_stream{number}(&{self._part(Load(*load))}, count);"
            for number, load in enumerate(self._streams)
        ]
        heading = "Streams load_streams(const Row row, const Tensors tensors, const Place place, const Index count)"
        self.add_function(heading, ["Streams streams;", *lines, "return streams;"])
        widest = max((statements.tensors[load.tensor].dtype.itemsize for load in self._streams), default=0)
        return widest and max(self.unrolling(1, min(_WIDEST_ACCESS // widest, most_lanes)), 2)

    def run_along(self, axis: Axis, inner: Sequence[Axis]) -> int:
        """Cut the axis into *runs*, in which its tests keep their results. Gives the number of those tests.

        Each is then made once for a run, and is a bit of `place.passed`. No test on the `inner` axes is among them.
        """
        lengths, bits = [], list[str]()
        for test in (part for line in self._statements.lines for part in line if isinstance(part, Within)):
            distance = self.settled(test.distance)
            step, is_inner = step_along(distance, axis), any(step_along(distance, each) != 0 for each in inner)
            if step in (-1, 0, 1) and not is_inner and _is_known_without_loads(distance):
                if len(bits) + _OTHER_CASES >= self.unrolling(1, 16):
                    break
                # Seen from its other end, a distance that shrinks along the axis grows.
                operands = (
                    f"{self.index(test.reach - 1 - distance if step < 0 else distance)}, {self.index(test.reach)}"
                )
                lengths += [f"length = until_change({operands}, length);"] * abs(step)
                self._tests[id(test)] = f"(place.passed & {1 << len(bits)})"
                bits.append(f"WITHIN({operands}) << {len(bits)}")
        self.add_function(
            "Index run_length(const Row row, const Place place, Index length)", [*lengths, "return length;"]
        )
        self.add_function("Index passed_tests(const Row row, const Place place)", [f"return {' | '.join(bits) or 0};"])
        return len(bits)

    def unrolling(self, copies: int, most: int) -> int:
        """How often, up to `most`, a skeleton may repeat that many copies of the statements and still compile fast."""
        fitting = max(_UNROLLED_STATEMENTS // (copies * len(self._statements.lines)), 1)
        return min(1 << fitting.bit_length() - 1, most)

    def add_compute(self, result_type: str, result: str) -> None:
        """The statements, as a function of a place and of the lane at which the streams hold its elements."""
        parameters = "const Row row, const Tensors tensors, const Place place, const Streams streams, const int lane"
        self.add_function(f"{result_type} compute({parameters})", [*self.lines(), f"return {result};"])

    def lines(self, first: int = 0) -> list[str]:
        """The statements from that one on."""
        return ["".join(map(self._part, line)) for line in self._statements.lines[first:]]

    def index(self, index: SizeLike) -> str:
        """The terms with the same coordinates are added up on the host, into one field."""
        factors: dict[tuple[Atom, ...], SizeLike] = {}
        for atoms, factor in terms_of(self.settled(index)).items():
            varying = tuple(atom for atom in atoms if not _is_size(atom))
            sizes = [Size({(atom,): 1}) for atom in atoms if _is_size(atom)]
            factors[varying] = factors.get(varying, 0) + math.prod(sizes, start=factor)
        terms = []
        for atoms, factor in sorted(factors.items(), key=lambda term: not term[0]):
            omitted = atoms and type(factor) is int and factor == 1
            terms.append(" * ".join([*map(self._atom, atoms), *([] if omitted else [self._size(factor, bool(atoms))])]))
        return " + ".join(terms)

    def program(
        self, skeletons: Sequence[str], name: str, defines: Mapping[str, str | int | None], extents: Iterable[SizeLike]
    ) -> tuple[Program, tuple[Field, ...]]:
        """The whole program, and the fields of its row. `extents` are the counts of elements that it indexes."""
        statements, target = self._statements, self._target
        # With 64-bit indices, a GPU spends longer finding an element than moving it.
        sizes = [*extents, *statements.spans, *self._sizes.values()]
        is_narrow = not target.is_cpu and all(-_LARGEST_NARROW_INDEX < each < _LARGEST_NARROW_INDEX for each in sizes)
        index_dtype = np.dtype(np.int32) if is_narrow else LONG
        fields: dict[str, Field] = {field: (index_dtype, size) for field, size in self._sizes.items()}
        fields |= {field: (value.dtype, value) for field, value in self._numbers.items()}

        inputs = [(stored_type(node.dtype), f"input{number}") for number, node in enumerate(statements.tensors)]
        outputs = [(stored_type(dtype), f"output{number}") for number, dtype in enumerate(self._outputs)]
        is_scalar = statements.joins > 1 or any(map(_divides_by_a_field, statements.conditional_indices))
        declarations = [
            *define_lines(defines),
            *["#define SCALAR_LOOPS"] * is_scalar,
            f"typedef {'int' if is_narrow else 'long'} Index;",
            f"typedef {'uint' if is_narrow else 'ulong'} Unsigned;",
            _list_macro("EACH_INPUT", inputs),
            _list_macro(
                "EACH_STREAM", [(inputs[load.tensor][0], f"stream{n}") for n, load in enumerate(self._streams)]
            ),
            _list_macro("EACH_OUTPUT", outputs),
            "typedef struct {",
            f"    long {', '.join(['begin', 'end', *(tensor for _, tensor in inputs + outputs)])};",
            *(f"    {value_type(dtype)} {field};" for field, (dtype, _) in fields.items()),
            "} Row;",
            f"typedef struct {{ Index {', '.join(axis.name for axis in self._axes)}, passed; }} Place;",
        ]
        # Users' expressions come first, since they follow C's rules on contraction and must meet none of our names.
        expressions = [function.source(target, own) for function, own in statements.functions.items()]
        parts = [*expressions, "#pragma OPENCL FP_CONTRACT OFF", statements.definitions.source, "\n".join(declarations)]
        if expressions:
            labels = dict.fromkeys(each.label for each in statements.functions)
            parts, name = [WRITTEN_AS_EXPRESSION, *parts], " and ".join(labels)
        functions = "\n\n".join(self._functions) + "\n"
        common, *files = (_FOLDER / f"{stem}.cl" for stem in ("common", *skeletons))
        program = load_program(target, "\n".join(parts), common, functions, *files, name=name)
        return program._replace(options=program.options + options(target)), tuple(fields.values())

    def _part(self, part: Part) -> str:
        match part:
            case Index(value):
                return self.index(value)
            case Load(tensor, offset):
                streamed = [f"streams.stream{n}.each[lane]" for n, load in enumerate(self._streams) if load is part]
                return streamed[0] if streamed else f"tensors.input{tensor}[{self.index(offset)}]"
            case Within(reach, distance):
                return self._tests.get(id(part)) or f"WITHIN({self.index(distance)}, {self.index(reach)})"
            case Number(node):
                name = self._scalars.setdefault(node, f"number{len(self._scalars)}")
                self.add_number(name, node.detail)
                return f"row.{name}"
        return part

    def _atom(self, atom: Atom) -> str:
        if atom.function is None:
            return f"place.{atom}" if atom in self._coordinates else atom
        first, second = atom.operands
        is_divisor = atom.function in (operator.floordiv, operator.mod) and type(second) is int
        operands = self.index(first), self._size(second, is_factor=True) if is_divisor else self.index(second)
        return f"{_MACROS[atom.function]}({', '.join(operands)})"

    def _size(self, size: SizeLike, is_factor: bool) -> str:
        if type(size) is Size:
            return self._as_field(size).text
        # A compiler that knows a small stride can vectorise, and one that knows a channel's number can drop its branch.
        if size == 0 or (abs(size) <= SHORT and (is_factor or self._axes[-1].is_short)):
            return str(size)
        return self._as_field(size).text

    def _as_field(self, size: SizeLike) -> Size:
        """Integers that happen to be equal get a field each, or the text would depend on their values."""
        name = self._names.get(size.text) if type(size) is Size else None
        if name is None:
            self._sizes[name := f"size{len(self._sizes)}"] = size
            if type(size) is Size:
                self._names[size.text] = name
        return variable(f"row.{name}")


def _is_size(atom: Atom) -> bool:
    """Whether the host knows its value: it depends on the inputs' sizes alone, whose variables begin with an s."""
    return all(name[0] == "s" for name in atom.variables)


def _is_known_without_loads(index: SizeLike) -> bool:
    return all(name[0] in "is" for name in variables_of([index]))


def _divides_by_a_field(index: SizeLike) -> bool:
    """Whether a kernel must divide by something other than a literal to compute it."""
    atoms = [atom for atoms in terms_of(index) for atom in atoms if atom.function and not _is_size(atom)]
    divisors = [atom.operands[1] for atom in atoms if atom.function in (operator.floordiv, operator.mod)]
    inner = (operand for atom in atoms for operand in atom.operands)
    return any(type(each) is Size or each > SHORT for each in divisors) or any(map(_divides_by_a_field, inner))


def _list_macro(name: str, tensors: Sequence[tuple[str, str]]) -> str:
    return " ".join([f"#define {name}(DO)", *(f"DO({type_name}, {tensor})" for type_name, tensor in tensors)])
