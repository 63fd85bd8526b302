"""The `clspool` command."""

import sys

import typer

from clspool.engine.cli.devices import devices
from clspool.engine.cli.run import run
from clspool.kernels.errors import Error

app = typer.Typer(
    help="Push streams of arrays through OpenCL devices.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
app.command()(devices)
app.command()(run)


def main() -> None:
    try:
        app(prog_name="clspool")
    except Error as error:
        sys.exit(f"clspool: {error}")
