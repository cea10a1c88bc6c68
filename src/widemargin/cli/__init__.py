"""The ``widemargin`` command: arguments in, public calls, text out.

Only Typer is imported until a command runs, so that ``--help`` answers at once.
"""

import atexit
import gc
import sys
from itertools import count
from typing import Annotated

import typer

import widemargin
from widemargin.cli import export, run, train, use
from widemargin.cli.errors import plain_errors

# Importing makes half a million objects and almost no garbage. With Python's own threshold of 700,
# looking for that garbage takes a sixth of the start-up.
GC_THRESHOLD = 200_000

app = typer.Typer(
    help="Train, use and explain kernel support vector machines. To start, try: widemargin demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help pages take longer to import than everything else here.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (train.demo, train.train, use.predict, use.evaluate, use.explain, export.export):
    app.command()(command)


@app.command("compile")
def compile_loops(
    all_cpus: Annotated[
        bool,
        typer.Option(
            "--all-cpus", help="Compile for every kind of CPU of this platform, as a wheel does."
        ),
    ] = False,
) -> None:
    """Compile the numerical code now, so that the first fit does not wait."""
    from widemargin.compiled.jit import ahead, levels
    from widemargin.runtime import ProgressBar

    targets = [level.target for level in levels.LEVELS] if all_cpus else levels.USABLE[:1]
    cpus = ", ".join(target.cpu for target in targets)
    n_missing = sum(len(ahead.missing(target)) for target in targets)
    if n_missing:
        print(f"Compiling {n_missing} loops for {cpus}, on all cores.", flush=True)

    finished = count(1)
    with ProgressBar("Compiling" if n_missing and sys.stderr.isatty() else None) as progress:
        paths = ahead.compile_all(targets, lambda: progress.update(next(finished) / n_missing))
    folders = " and ".join(sorted({str(path.parent) for path in paths}))
    print(f"The machine code for {cpus} is ready in {folders}")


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
    owns_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    if len(arguments) > 1 and arguments[0] == "run" and not arguments[1].startswith("-"):
        # Typer would replace the script's exception hook, and turn its EOFError into "Aborted".
        run.run(arguments[1], arguments[2:])
        return
    if owns_process:
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)  # Collecting at exit would free only what the system frees.
    with plain_errors():
        app(arguments, prog_name="widemargin")
