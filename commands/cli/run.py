"""`clspool run`: its options, and the setting up of a folder run."""

import atexit
import contextlib
import gc
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from clspool import files
from clspool.commands.cli.options import (
    AsJson,
    DecodeLimit,
    Devices,
    Isolate,
    MemoryLimit,
    Trace,
    reporting_errors,
    seconds,
)
from clspool.commands.cli.text import stdout_to_stderr
from clspool.commands.folder_run.errors import UsageError
from clspool.commands.folder_run.formats import Format
from clspool.errors import FormatError

T = TypeVar("T")

_ORDER = "clspool.order"


def _path(text: str) -> Path:
    if not text:  # as from an unset shell variable, which would mean the working folder
        raise typer.BadParameter("it is empty; write . for the working folder")
    return Path(text)


def _axes(text: str) -> str:
    if not re.fullmatch("[A-Z]*YX[A-Z]?", axes := text.upper()) or len(set(axes)) < len(axes):
        raise typer.BadParameter(f"{text!r} must be a letter for each axis, ending in YX or in YX and one more, as YXC")
    return axes


def _check_zarr() -> None:
    try:
        files.check_zarr()
    except FormatError as error:
        raise UsageError(str(error)) from None


class RunCommand(TyperCommand):
    """Notes the order of the options, since each --set and --with belongs to the operator before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[_ORDER] = [parameter.name for parameter in given]
        return super().parse_args(ctx, args)


def _by_step(context: typer.Context, name: str, values: list[T] | None) -> list[tuple[T, ...]]:
    """The values of a repeated option, for each step."""
    steps: list[list[T]] = [[]]
    remaining = iter(values or ())
    for option in context.meta[_ORDER]:
        if option == "later":
            steps.append([])
        elif option == name:
            steps[-1].append(next(remaining))
    return list(map(tuple, steps))


def run(
    context: typer.Context,
    operator: Annotated[
        str,
        typer.Argument(
            metavar="OP",
            help="edges, a built-in operator, an ndimage function, model.onnx, file.py:name or module:name.",
        ),
    ],
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT", parser=_path, help="Files, folders and file.h5:/dataset.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", parser=_path, metavar="DIR", help="The output folder.")],
    file_format: Annotated[
        Format, typer.Option("--format", help="png is for viewing; the others are exact.")
    ] = Format.MSGPACK,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An argument of the operator before it.")
    ] = None,
    later: Annotated[
        list[str] | None, typer.Option("--then", metavar="OP", help="A further step, on the one before it.")
    ] = None,
    table_file: Annotated[
        Path | None,
        typer.Option("--table", parser=_path, metavar="FILE", help="Collect outputs of no or one dimension as CSV."),
    ] = None,
    constant_files: Annotated[
        list[Path] | None, typer.Option("--with", metavar="FILE", help="A further input of every job, such as weights.")
    ] = None,
    grey: Annotated[bool, typer.Option("--grey", help="Make colour grey, as edges does as the first step.")] = False,
    indices: Annotated[bool, typer.Option("--indices", help="Read a palette picture's numbers, as of a mask.")] = False,
    axes: Annotated[
        str | None,
        typer.Option(
            "--axes", parser=_axes, metavar="AXES", help="For files that do not name theirs: ZYX, YXC, or YXS for RGB."
        ),
    ] = None,
    series: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Read only this one of a file's images or arrays, from 0.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Redo files that are up to date.")] = False,
    devices: Devices = None,
    memory_limit: MemoryLimit = None,
    isolate: Isolate = False,
    timeout: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="SECONDS", help="For each file's computation. Implies --isolate."),
    ] = None,
    trace: Trace = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, with shared storage.")
    ] = None,
    decode_limit: DecodeLimit = files.DECODE_LIMIT,
    as_json: AsJson = False,
) -> None:
    """Run an operator on files and folders.

    The same command again does only what is missing or has changed. The exit status is 1 if any file
    failed, 2 for a wrong call and 130 after Ctrl-C.
    """
    # Imported here, so that other commands and --help need not load the image libraries.
    from clspool.commands.cli.reporter import Reporter
    from clspool.commands.folder_run.finding import check_inputs
    from clspool.commands.folder_run.on_cluster import open_on_cluster
    from clspool.commands.folder_run.on_threads import open_on_threads
    from clspool.commands.folder_run.operator_spec import OperatorSpec, StepSpec, is_model
    from clspool.commands.folder_run.output_folder import open_folder
    from clspool.commands.folder_run.run import FolderRun
    from clspool.commands.folder_run.table import check_table, open_table
    from clspool.commands.folder_run.tasks import EngineOptions, RunSettings

    atexit.register(gc.freeze)  # skips Python's slow garbage collection at exit
    with reporting_errors(), Reporter(output, as_json) as reporter, contextlib.ExitStack() as stack:
        stack.enter_context(stdout_to_stderr())  # the user's code may print
        check_inputs(inputs, output)
        if table_file:
            check_table(table_file, [*inputs, *(constant_files or ())], output)
        if file_format is Format.ZARR:
            _check_zarr()
        of_steps = _by_step(context, "settings", settings), _by_step(context, "constant_files", constant_files)
        first, *then = map(StepSpec, [operator, *(later or ())], *of_steps)
        spec = OperatorSpec(
            *first, grey, decode_limit, Path.cwd(), axes, series, tuple(then), indices, bool(table_file)
        )
        loaded = spec.load()
        options = EngineOptions.from_flags(devices, memory_limit, isolate, timeout, trace)
        process = stack.enter_context(
            open_on_cluster(scheduler, options, reporter.waiting) if scheduler else open_on_threads(loaded, options)
        )
        folder = stack.enter_context(open_folder(output, reporter.waiting))
        table = stack.enter_context(open_table(table_file, folder, file_format)) if table_file else None
        work = FolderRun(
            inputs, folder, file_format, loaded.fingerprint, force, reporter.summary, reporter.failure, table
        )
        run_settings = RunSettings(spec, loaded.fingerprint, str(folder.drafts), file_format, timeout)
        with (
            reporter.progress(
                spec.label, work.count, compiles_long=any(is_model(each.operator) for each in (first, *then))
            ),
            contextlib.closing(process(run_settings, work.tasks())) as results,
        ):
            work.record_results(results)
        work.write_table()
        reporter.table = table_file
