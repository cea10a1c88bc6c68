"""Fit and predict, beside the fastest of scikit-learn and scikit-learn-intelex.

The fastest peer has the best time among the variants whose test score is right. widemargin gets
float64 input and its default settings, once its code is compiled. Each contender has a process of
its own, and the best time of a short call is kept.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import sys
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from joblib import cpu_count

import widemargin
from benchmarks.contenders import OURS, Contender, Result, run
from benchmarks.summary import print_table
from benchmarks.workloads import GENERATED, INTELEX, PUBLIC, SKLEARN, WORKLOADS

# The likeliest to be fastest come first. scikit-learn turns float32 input into float64.
VARIANTS = {
    SKLEARN: [Contender(SKLEARN, "float64", size) for size in (2000, 200)],
    INTELEX: [
        Contender(INTELEX, dtype, size) for size in (200, 2000) for dtype in ("float32", "float64")
    ],
}
SCORE_SLACK = 0.005  # a peer further than this from the checked model's score is wrong
LONG_FIT = 20.0  # seconds; once the best peer takes longer, its other variants are skipped
SHORT_FIT = 1.0  # past this, intelex is given float64 only if float32 was wrong: it is the slower
GRACE = 0.1  # seconds beyond the best time before a cut-off, so that noise drops no short fit


def race(name: str, folder: Path | None, score: float, everyone: bool) -> dict[str, Result]:
    """Run the peers on one workload, and return each variant's result or why it has none."""
    likely = WORKLOADS[name].peers
    libraries = [*likely, *(library for library in VARIANTS if library not in likely)]
    if find_spec("sklearnex") is None or WORKLOADS[name].estimator == "OneClassSVM":
        libraries.remove(INTELEX)
    results: dict[str, Result] = {}
    best = None
    for library in libraries:
        for peer in VARIANTS[library]:
            # A library that loses the fit may still predict fastest, so one variant finishes.
            if best is None or (library in likely and peer == VARIANTS[library][0]):
                result = run(peer, name, folder)
            elif everyone or (library in likely and _may_win(peer, best, results)):
                result = run(peer, name, folder, best + GRACE)
            else:
                result = {"outcome": "skipped"}
            if result["outcome"] == "ok" and abs(result["score"] - score) > SCORE_SLACK:
                result["outcome"] = "wrong score"
            if result["outcome"] == "ok":
                best = min(result["fit"], best or result["fit"])
            results[str(peer)] = result
            _tell(name, peer, result)
    return results


def _may_win(peer: Contender, best: float, results: dict[str, Result]) -> bool:
    single = results.get(str(replace(peer, dtype="float32")))
    outrun = single is not None and single["outcome"].startswith(("ok", "cut off"))
    return best < (SHORT_FIT if outrun else LONG_FIT)


def _tell(name: str, contender: Contender, result: Result) -> None:
    if result["outcome"] != "skipped":
        time = f", {result['fit']:.3g} s" if "fit" in result else ""
        print(f"{name}: {contender}: {result['outcome']}{time}", file=sys.stderr)


def _machine() -> dict[str, Any]:
    from llvmlite.binding import get_host_cpu_name

    packages = ["numpy", "numba", "scikit-learn"]
    packages += ["scikit-learn-intelex"] if find_spec("sklearnex") else []
    return {
        "cpu": os.environ.get("NUMBA_CPU_NAME", get_host_cpu_name()),
        "cores": cpu_count(),
        "python": platform.python_version(),
        "widemargin": widemargin.__version__,
    } | {package: version(package) for package in packages}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="WORKLOAD",
        help=f"with --data: {', '.join(PUBLIC)}; without: {', '.join(GENERATED)}",
    )
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds the public .npz files")
    parser.add_argument("--json", type=Path, metavar="OUT", help="write every measurement here")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--no-peers", action="store_true", help="time widemargin alone")
    peers.add_argument("--all-peers", action="store_true", help="skip no variant of a peer")
    options = parser.parse_args()
    options.names = options.names or list(PUBLIC if options.data else GENERATED)
    for name in options.names:
        if name not in WORKLOADS:
            parser.error(f"no workload is called {name!r}; choose from {', '.join(WORKLOADS)}")
        file = f"{WORKLOADS[name].source}.npz"
        if name in PUBLIC and not (options.data and (options.data / file).is_file()):
            parser.error(f"{name} needs --data with a folder that holds {file}")
    return options


def main() -> int:
    """Print the table. The exit status is 1 if one of our fits failed or missed its tolerance."""
    options = _arguments()
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # would hold BLAS below its best
        os.environ.pop(setting, None)
    report: dict[str, Any] = {"machine": _machine(), "workloads": {}}
    failed = False
    for name in options.names:
        ours = run(OURS, name, options.data)
        if ours["outcome"] == "compiled":
            ours = run(OURS, name, options.data)
        _tell(name, OURS, ours)
        if ours["outcome"] != "ok":
            failed = True
            continue
        failed |= ours["violation"] > ours["tol"]
        peers = {}
        if not options.no_peers:
            peers = race(name, options.data, ours["score"], options.all_peers)
        report["workloads"][name] = {"ours": ours, "peers": peers}
        if options.json:  # after each workload, so that an interrupted run loses little
            options.json.write_text(json.dumps(report, indent=1))
    print_table(report)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
