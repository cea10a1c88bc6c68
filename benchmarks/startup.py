"""What a new install waits for, and what its ready-made machine code costs in speed.

    python -m benchmarks.startup ENV --install dist/widemargin-*.whl    # or a git URL
    python -m benchmarks.startup ENV iris tour predict native

The first command makes the virtual environment ENV, and the second times whole processes in it.
Each first run has an empty cache, and each figure is a median.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import venv
from pathlib import Path
from statistics import median
from subprocess import PIPE, Popen

from llvmlite.binding import get_host_cpu_name

from benchmarks.commands import write_patients
from benchmarks.measure import timed
from benchmarks.workloads import GENERATED

ROOT = Path(__file__).parents[1]
IMPORT_SKLEARN = "import sklearn.svm"
LOAD_IRIS = f"""{IMPORT_SKLEARN}
from sklearn.datasets import load_iris
X, y = load_iris(return_X_y=True)
"""
FIT_IRIS = f"""{LOAD_IRIS}
import widemargin as wm
wm.SVC().fit(X, y).predict(X)
"""
# This fits a workload, and times one more fit for each line that it reads.
TIME_FITS = """
import sys
import widemargin as wm
from benchmarks.measure import timed
from benchmarks.workloads import WORKLOADS

workload = WORKLOADS[sys.argv[1]]
X, y, _, _ = workload.load(sys.argv[2])
model = workload.build(wm).fit(X, y)
for _ in sys.stdin:
    print(timed(lambda: model.fit(X, y))[0], flush=True)
"""


class Environment:
    """A virtual environment whose processes see neither this checkout's package nor its caches."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.python = self.folder / ("Scripts" if os.name == "nt" else "bin") / "python"

    def install(self, source: str) -> None:
        venv.create(self.folder, with_pip=True)
        with tempfile.TemporaryDirectory() as cache:
            print(f"Installed in {self.seconds(cache, '-m', 'pip', 'install', source):.0f} s")

    def start(self, cache: str | Path, *arguments: object, **variables: str) -> Popen[str]:
        inherited = {key: value for key, value in os.environ.items() if "NUMBA" not in key}
        variables |= {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT)}
        command = [str(part) for part in (self.python, "-P", *arguments)]
        return Popen(command, env=inherited | variables, stdin=PIPE, stdout=PIPE, text=True)

    def run(self, cache: str | Path, *arguments: object, **variables: str) -> None:
        process = self.start(cache, *arguments, **variables)
        process.communicate()
        if process.returncode != 0:
            sys.exit(f"{arguments} failed")

    def seconds(self, cache: str | Path, *arguments: object) -> float:
        return timed(lambda: self.run(cache, *arguments))[0]

    def first_run(self, *arguments: object) -> float:
        with tempfile.TemporaryDirectory() as cache:
            return self.seconds(cache, *arguments)

    def beyond(self, baseline: str, arguments: list[object], repeats: int) -> str:
        """Describe how much longer a process takes than the script `baseline`."""
        pairs = [
            (self.first_run("-c", baseline), self.first_run(*arguments)) for _ in range(repeats)
        ]
        total = median(ours for _, ours in pairs)
        extra = median(ours - theirs for theirs, ours in pairs)
        return f"{total:.2f} s, which is {extra:.2f} s beyond importing scikit-learn"


def iris(environment: Environment, options: argparse.Namespace) -> None:
    print("First fit of iris:", environment.beyond(LOAD_IRIS, ["-c", FIT_IRIS], options.repeats))


def tour(environment: Environment, options: argparse.Namespace) -> None:
    script = ["-c", "from benchmarks.tour import tour; tour()"]
    pairs = []
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append([environment.seconds(cache, *script) for _ in ("first", "second")])
    first, second = map(median, zip(*pairs, strict=True))
    print(f"Tour: {first:.2f} s at first, then {second:.2f} s: {first / second:.2f} times")


def predict(environment: Environment, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        known = write_patients(folder / "known.csv", 1000)
        new = write_patients(folder / "new.csv", 10)
        model = folder / "model.wm"
        train = ["train", known, "-C", 8, "--gamma", 0.05, "--model", model]
        environment.run(folder, "-m", "widemargin", *train)
        command = ["-m", "widemargin", "predict", model, new]
        print("Predict ten rows:", environment.beyond(IMPORT_SKLEARN, command, options.repeats))


def native(environment: Environment, options: argparse.Namespace) -> None:
    cache = environment.folder / "native"  # It is kept, since it takes a while to fill.
    this_cpu = {"NUMBA_CPU_NAME": get_host_cpu_name()}
    environment.run(cache, "-m", "widemargin", "compile", **this_cpu)

    def fit_time(process: Popen[str]) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    for name in options.workloads:
        script = "-c", TIME_FITS, name, options.data
        with (
            environment.start(cache, *script) as built,
            environment.start(cache, *script, **this_cpu) as compiled_here,
        ):
            # The two take turns, since a shared machine's speed drifts by more than they differ.
            ratios = [fit_time(built) / fit_time(compiled_here) for _ in range(4 * options.repeats)]
        print(f"{name}: built code takes {median(ratios):.2f} times as long as native code")


def main() -> None:
    parts = {part.__name__: part for part in (iris, tour, predict, native)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("environment", type=Path, metavar="ENV")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--install", metavar="SOURCE", help="a wheel, a folder or a git URL")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", default=list(GENERATED), help="for native")
    parser.add_argument("--data", default=".", metavar="DIR", help="holds the public .npz files")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts):
        sys.exit(f"The parts are {', '.join(parts)}.")

    environment = Environment(options.environment)
    if options.install:
        environment.install(options.install)
    for name in options.parts:
        parts[name](environment, options)


if __name__ == "__main__":
    main()
