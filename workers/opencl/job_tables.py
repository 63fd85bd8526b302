"""Writes the table from which one launch of a user's kernel learns each job's size, pointers and numbers."""

import struct

from clspool.kernels.authoring.target import Target
from clspool.kernels.operators.custom.small_jobs import launches_of
from clspool.kernels.planning.plan import JobTable, Launch, NumberArgument, ScalarArgument
from clspool.workers.compiling.programs import Kernel, ProgramCache, kind_of

_COLUMN_BYTES = 8


def resolve_table(
    table: JobTable, shared: Launch, programs: ProgramCache, target: Target
) -> tuple[list[Launch], list[Kernel], bytes]:
    """The launches to enqueue, their kernels, and the table's bytes. If they cannot be `shared`, each job has one."""
    (kernel,) = programs.kernels(launches_of(table._replace(rows=table.rows[:1]), target))
    twin = kernel.table_kernel
    if twin and shared.local_size and twin.signature.fits(shared.local_size) and (content := _pack(table, kernel)):
        if kernel.signature.checks_extents:
            programs.kernels(launches_of(table, target))
        return [shared], [twin], content
    launches = launches_of(table, target)
    return launches, programs.kernels(launches), b""


def _pack(table: JobTable, kernel: Kernel) -> bytes | None:
    """`None` if the jobs' scalars differ in kind, or one is wider than a column."""
    pointers, rows = len(table.launch.arguments), table.rows
    if len({len(scalars) for _, _, _, scalars in rows}) > 1:
        return None
    columns = []
    for position, column in enumerate(zip(*[scalars for _, _, _, scalars in rows], strict=True), pointers):
        if len(set(map(kind_of, column))) > 1 or not isinstance(column[0], ScalarArgument | NumberArgument):
            return None
        convert = kernel.converters.get(position)
        columns.append(list(map(convert, column)) if convert else [each.data for each in column])
        if len(columns[-1][0]) > _COLUMN_BYTES:
            return None
    pack = struct.Struct(f"{1 + pointers}Q" + f"{_COLUMN_BYTES}s" * len(columns)).pack
    return b"".join([pack(row[0][0], *row[1], *values) for row, *values in zip(rows, *columns, strict=True)])
