"""Compile every loop ahead of its use, on all cores: for the build, and `widemargin compile`.

Numba fixes its target when it is imported, and compiles one function at a time. So the work is
done by new processes, which run this module with a target in their environment.
"""

from __future__ import annotations

import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import joblib

from widemargin import compiled
from widemargin.compiled.jit import Loop, cache
from widemargin.compiled.jit.levels import CpuTarget
from widemargin.compiled.jit.signatures import Signature

# Each process takes a second to start and compiles shared functions again, so more gain nothing.
MAX_PROCESSES_PER_TARGET = 8


def all_loops() -> list[Loop]:
    """Return every function of `widemargin.compiled` that Python calls."""
    names = [info.name for info in pkgutil.walk_packages(compiled.__path__, "widemargin.compiled.")]
    return [
        member
        for name in names
        for member in vars(import_module(name)).values()
        if isinstance(member, Loop) and member.py_func.__module__ == name
    ]


def all_signatures() -> list[tuple[Loop, Signature]]:
    """Return each loop with each of its signatures.

    The loops that have both precisions come first. Two processes that take turns then get one
    precision each, and do not both compile the functions that those loops share.
    """
    loops = sorted(all_loops(), key=lambda loop: -len(loop.declared_signatures()))
    return [(loop, signature) for loop in loops for signature in loop.declared_signatures()]


def missing(target: CpuTarget) -> list[int]:
    """Return the positions in `all_signatures` that have no entry for `target`."""
    return [
        place
        for place, (loop, signature) in enumerate(all_signatures())
        if loop.cache.find(signature, [target]) is None
    ]


def compile_all(
    targets: Sequence[CpuTarget], on_entry: Callable[[], None] = lambda: None
) -> list[Path]:
    """Compile what is missing for `targets`, and return the paths of all their entries.

    `on_entry` is called, from any thread, each time that an entry has been compiled.
    """
    n_cores = joblib.cpu_count()
    jobs = []
    for target in targets:
        places = missing(target)
        n_processes = min(n_cores, len(places), MAX_PROCESSES_PER_TARGET)
        jobs += [(target, places[first::n_processes]) for first in range(n_processes)]
    if jobs and cache.writable_folder() is None:
        raise _nowhere_to_write()
    with ThreadPoolExecutor(n_cores) as pool:
        # After a failure or Ctrl-C, `map` starts no more of them.
        list(pool.map(lambda job: _compile_in_new_process(job[0], job[1], on_entry), jobs))

    paths = []
    for loop, signature in all_signatures():
        for target in targets:
            entry = loop.cache.find(signature, [target])
            if entry is None:
                raise _nowhere_to_write()
            paths.append(entry.path)
    return paths


def _nowhere_to_write() -> OSError:
    tried = ", ".join(str(folder) for folder in cache.folders())
    return OSError(
        f"The machine code cannot be written to any of {tried}. "
        "Set NUMBA_CACHE_DIR to a writable folder on a disk that has room."
    )


def _compile_in_new_process(
    target: CpuTarget, places: list[int], on_entry: Callable[[], None]
) -> None:
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "NUMBA_CPU_NAME": target.cpu,
        "NUMBA_CPU_FEATURES": target.features,
        "NUMBA_DISABLE_INTEL_SVML": "1",  # The machine that loads the code may lack that library.
    }
    command = [sys.executable, "-P", "-m", __name__, *map(str, places)]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=errors
        ) as process:
            for _ in process.stdout or ():
                on_entry()
        if process.returncode != 0:
            errors.seek(0)
            raise RuntimeError(f"Compiling for {target.cpu} failed.\n{errors.read()}")


def _compile_places(places: list[int]) -> None:
    """Compile these positions of `all_signatures`, and print a line after each. Nothing is run."""
    entries = all_signatures()
    for place in places:
        loop, signature = entries[place]
        loop.compile(signature)
        print(loop.cache.name, flush=True)


if __name__ == "__main__":
    _compile_places([int(place) for place in sys.argv[1:]])
