"""Writes the table from which one launch of a user's kernel learns each job's size, pointers and numbers."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Space
from clspool.kernels.operators.custom.small_jobs import launches_of
from clspool.kernels.planning.plan import JobTable, Launch, NumberArgument, PointerArgument, ScalarArgument
from clspool.workers.compiling.programs import Kernel, ProgramCache, kind_of
from clspool.workers.compiling.values import Reader

_COLUMN_BYTES = 8


class TableContent(NamedTuple):
    """The table's bytes, in rows of `width`, but for the jobs' own values.

    For each parameter that takes those, `values` has its place in a row, its reader and where each job's lies.
    """

    fixed: bytes
    width: int
    values: Sequence[tuple[int, Reader, Sequence[int]]]

    def write(self, memory: Any, inputs: int, start: int) -> None:
        """At `start` in the `memory` whose inputs are at `inputs`."""
        memory[start : start + len(self.fixed)] = self.fixed
        for column, reader, offsets in self.values:
            cells = np.ndarray(len(offsets), f"V{reader.nbytes}", memory, start + column, (self.width,))
            cells[:] = np.frombuffer(reader.read_all(memory, inputs, offsets), cells.dtype)


def resolve_table(
    table: JobTable, shared: Launch, programs: ProgramCache, target: Target
) -> tuple[list[Launch], list[Kernel], TableContent | None]:
    """The launches to enqueue, their kernels, and the table. If they cannot be `shared`, each job has one."""
    first = launches_of(table._replace(rows=table.rows[:1]), target)
    (kernel,) = programs.kernels(first)
    twin = kernel.table_kernel
    if twin and shared.local_size and twin.signature.fits(shared.local_size) and (content := _pack(table, kernel)):
        if kernel.signature.checks_extents(first[0]):
            programs.kernels(launches_of(table, target))
        given = table.launch.arguments
        pointers = [given[at] for at in kernel.order if at < len(given) and at not in kernel.readers]
        rows = PointerArgument(int(Space.INPUT), "uint8", table.offset, table.nbytes, False)
        return [shared._replace(arguments=(*pointers, rows))], [twin], content
    launches = launches_of(table, target)
    return launches, programs.kernels(launches), None


def _pack(table: JobTable, kernel: Kernel) -> TableContent | None:
    """`None` if the jobs' scalars differ in kind, or one is wider than a column."""
    given: Sequence[Any] = table.launch.arguments
    sizes, offsets, _, scalars = zip(*table.rows, strict=True)
    if len(set(map(len, scalars))) > 1:
        return None
    columns: list[Sequence[Any]] = list(zip(*offsets, strict=True))
    for position, column in enumerate(zip(*scalars, strict=True), len(given)):
        if len(set(map(kind_of, column))) > 1 or not isinstance(column[0], ScalarArgument | NumberArgument):
            return None
        convert = kernel.converters.get(position)
        columns.append(list(map(convert, column)) if convert else [each.data for each in column])
        if len(columns[-1][0]) > _COLUMN_BYTES:
            return None
    if any(reader.nbytes > _COLUMN_BYTES or given[at].slot != Space.INPUT for at, reader in kernel.readers.items()):
        return None
    row = struct.Struct("Q" + "".join(["Q" if at < len(given) else f"{_COLUMN_BYTES}s" for at in kernel.order]))
    fixed = b"".join(map(row.pack, [size[0] for size in sizes], *[columns[at] for at in kernel.order]))
    values = [(_COLUMN_BYTES * (1 + kernel.order.index(at)), each, columns[at]) for at, each in kernel.readers.items()]
    return TableContent(fixed, row.size, values)
