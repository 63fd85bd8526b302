"""The `clspool` command."""

import gc
import sys
from typing import Annotated

import typer

import clspool
from clspool.commands.cli.devices import devices
from clspool.commands.cli.doctor import doctor
from clspool.commands.cli.run import RunCommand, run
from clspool.commands.cli.serve import serve
from clspool.commands.cli.show import show
from clspool.commands.cli.stress import stress
from clspool.commands.cli.tune import tune
from clspool.errors import Error

_OBJECTS_BETWEEN_COLLECTIONS = 20_000

app = typer.Typer(
    help="Push streams of arrays through OpenCL devices.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"clspool {clspool.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app.command()(devices)
app.command(cls=RunCommand)(run)
app.command()(serve)
app.command()(show)
app.command()(doctor)
app.command()(stress)
app.command()(tune)


def main() -> None:
    # By default the collector would walk all that has been imported, again and again, holding the GIL.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="clspool")
    except Error as error:
        sys.exit(f"clspool: {error}")
