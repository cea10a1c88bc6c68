"""Test the array engine on a GPU, and time it beside the CPU engine at several thread counts.

    python -m benchmarks.gpu                                # needs CuPy or PyTorch, and CUDA
    python -m benchmarks.gpu --device none                  # the CPU engine alone
    python -m benchmarks.gpu --device strict --scale 0.05   # counts transfers without a GPU

The workloads are generated. A device's time starts with the rows on it.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from joblib import cpu_count

import widemargin as wm
from benchmarks.measure import timed
from widemargin.engines.array_api.device import Device, open_device

TESTS = Path(__file__).parents[1] / "tests" / "engines" / "array_api"
N_CAUSES = 8  # hidden variables behind the features
WARM_UP_ROWS = 3000


class Case(NamedTuple):
    n_rows: int
    n_features: int
    n_classes: int  # or 0 for a regression
    kernel: str = "rbf"


CASES = {
    "wide": Case(200_000, 256, 2),
    "narrow": Case(200_000, 8, 2),
    "regression": Case(100_000, 64, 0),
    "100-classes": Case(50_000, 64, 100),
    "linear": Case(500_000, 32, 2, "linear"),
}


def generate(case: Case, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Dense features that mix a few hidden variables, and a noisy target that curves in those."""
    random, n_rows = np.random.default_rng(0), int(case.n_rows * scale)
    causes = random.standard_normal((n_rows, N_CAUSES))
    X = causes @ random.standard_normal((N_CAUSES, case.n_features)) / N_CAUSES**0.5
    X += 0.1 * random.standard_normal(X.shape)
    if case.n_classes > 2:
        return X, (causes @ random.standard_normal((N_CAUSES, case.n_classes))).argmax(axis=1)
    y = causes[:, 0] * causes[:, 1] + causes[:, 2] + 0.2 * random.standard_normal(n_rows)
    return X, y > 0 if case.n_classes else y


@contextmanager
def transfers() -> Iterator[dict[str, list[int]]]:
    """Record the bytes of each upload and download."""
    seen: dict[str, list[int]] = {"up": [], "down": []}
    put, get = Device.put, Device.get

    def counted_put(device: Device, values: Any) -> Any:
        seen["up"].append(int(np.prod(values.shape)) * values.dtype.itemsize)
        return put(device, values)

    def counted_get(device: Device, array: Any) -> np.ndarray:
        values = get(device, array)
        seen["down"].append(values.nbytes)
        return values

    with mock.patch.multiple(Device, put=counted_put, get=counted_get):
        yield seen


def measure(name: str, place: str, X: Any, y: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Fit and predict, print a row of the table, and return the model's intercepts."""
    case = CASES[name]
    model = (wm.SVC if case.n_classes else wm.SVR)(kernel=case.kernel, n_jobs=n_jobs)
    few = min(WARM_UP_ROWS, len(y))
    model.fit(X[:few, :], y[:few])
    with transfers() as in_fit:
        fit = timed(lambda: model.fit(X, y))[0]
    with transfers() as in_predict:
        predict = timed(lambda: model.predict(X[: len(y) // 10, :]))[0]
    cells = [name, place, f"{fit:.3g}", f"{predict:.3g}", f"{model.kkt_violation_:.1e}"]
    cells += [f"{len(in_fit['down'])}", f"{sum(in_fit['down']) / 1e6:.1f}"]
    cells += [f"{sum(in_fit['up']) / 1e6:.1f}", f"{sum(in_predict['up']) / 1e6:.1f}"]
    print("|", " | ".join(cells), "|", flush=True)
    return model.intercept_


def _device(name: str) -> Device | None:
    if name == "strict":
        import array_api_strict

        return Device(array_api_strict, array_api_strict.Device("device1"))
    return None if name == "none" else open_device(name, (1, 1))


def main(arguments: list[str] | None = None) -> int:
    """Print the table. The exit status is 1 if a test failed or two models disagree."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(CASES))
    parser.add_argument("--device", default="cuda", help="a GPU's name, strict or none")
    parser.add_argument("--scale", type=float, default=1.0, help="times the rows")
    threads = [count for count in (16, 8, 4, 2, 1) if count <= cpu_count()]
    parser.add_argument("--threads", type=int, nargs="*", default=threads)
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no workload is called {unknown.pop()!r}")
    try:
        device = _device(options.device)
    except (ImportError, ValueError) as error:
        parser.error(str(error))
    is_gpu = options.device not in ("strict", "none")
    failed = is_gpu and subprocess.call([sys.executable, "-m", "pytest", "-q", str(TESTS)]) != 0

    print(
        "| Workload | Where | Fit, s | Predict, s | Violation | Downloads in fit | Down, MB |",
        end="",
    )
    print(" Up, MB | Up in predict, MB |\n| --- | --- |" + " ---: |" * 7)
    for name in options.names or CASES:
        X, y = generate(CASES[name], options.scale)
        found = [measure(name, options.device, device.put(X), y, None)] if device else []
        found += [measure(name, f"{count} threads", X, y, count) for count in options.threads]
        if np.ptp(found, axis=0).max() > 0.05:
            print(f"The models of {name} disagree.", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
