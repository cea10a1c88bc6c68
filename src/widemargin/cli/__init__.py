"""The ``widemargin`` command: arguments in, public calls, text out.

Only Typer is imported until a command runs, so that ``--help`` answers at once.
"""

import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer

import widemargin
from widemargin.cli import compiling, train, use
from widemargin.messages import command_line
from widemargin.report.text import printable

app = typer.Typer(
    help="Train, use and explain kernel support vector machines.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help pages take longer to import than everything else here.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (train.demo, train.train, use.predict, use.evaluate, use.explain):
    app.command()(command)
app.command("compile")(compiling.compile_loops)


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
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every name.
        sys.stdout.reconfigure(errors="replace")
    with command_line(), warnings.catch_warnings():  # The command has the process to itself.
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="widemargin")
        except OSError as error:
            where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            _fail(where + (error.strerror or str(error)))
        except MemoryError as error:
            _fail(f"There is not enough memory. {error}")
        except (ValueError, ImportError) as error:
            _fail(str(error))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(message)}", file=sys.stderr)


def _fail(message: str) -> None:
    print("Error:", *map(printable, message.split("\n")), file=sys.stderr)
    sys.exit(1)
