"""``widemargin compile``."""

import sys
from itertools import count
from typing import Annotated

import typer


def compile_loops(
    all_cpus: Annotated[
        bool,
        typer.Option(
            "--all-cpus", help="Compile for every kind of CPU of this platform, as a wheel does."
        ),
    ] = False,
) -> None:
    """Compile whatever machine code is missing, so that no fit waits for it."""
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
