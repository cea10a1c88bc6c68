"""The ``widemargin`` command: arguments in, public calls, text out.

Only Typer is imported until a command runs, so that ``--help`` answers at once.
"""

import sys
from contextlib import nullcontext
from typing import Annotated

import typer

import widemargin
from widemargin.cli import compiling, export, process, run, train, use
from widemargin.cli.errors import plain_errors

app = typer.Typer(
    help="Train, use and explain kernel support vector machines.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help pages take longer to import than everything else here.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (train.demo, train.train, use.predict, use.evaluate, use.explain, export.export):
    app.command()(command)
app.command("compile")(compiling.compile_loops)
app.command(context_settings={"allow_interspersed_args": False})(run.run)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"widemargin {widemargin.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends with one message on standard error and status 1."""
    if arguments is None:
        arguments = sys.argv[1:]
        if arguments and arguments[0] != "run":
            process.economise(arguments[0])
    # The errors and warnings of a user's script are its own, and are shown as Python shows them.
    with nullcontext() if arguments[:1] == ["run"] else plain_errors():
        app(arguments, prog_name="widemargin")
