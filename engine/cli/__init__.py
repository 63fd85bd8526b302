"""The `clspool` command."""

import sys

import typer

from clspool.engine.cli.devices import devices
from clspool.engine.cli.doctor import doctor
from clspool.engine.cli.run import run
from clspool.engine.cli.show import show
from clspool.engine.cli.stress import stress
from clspool.engine.cli.tune import tune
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
app.command()(show)
app.command()(doctor)
app.command()(stress)
app.command()(tune)


def main() -> None:
    try:
        app(prog_name="clspool")
    except Error as error:
        sys.exit(f"clspool: {error}")
