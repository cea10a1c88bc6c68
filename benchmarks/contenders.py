"""One library on one workload, in a process of its own, which can be cut off."""

from __future__ import annotations

import multiprocessing
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score

from benchmarks import optimality
from benchmarks.measure import best_time, timed, watch_memory
from benchmarks.workloads import INTELEX, SKLEARN, WORKLOADS, Split, Workload

Result = dict[str, Any]

MODULES = {"widemargin": "widemargin", SKLEARN: "sklearn.svm", INTELEX: "sklearnex.svm"}
FIT_SECONDS, PREDICT_SECONDS, ROW_SECONDS = 1.0, 0.3, 0.05  # a shorter call is repeated
WARM_UP_ROWS = 500  # enough to load code and start threads, too few to claim memory
FLOOR_VALUES = 2e8  # kernel values over which the engine's rate is taken


@dataclass(frozen=True)
class Contender:
    """A library, the precision of its input and its `cache_size`."""

    library: str
    dtype: str = "float64"
    cache_size: int = 200

    def __str__(self) -> str:
        return f"{self.library} f{self.dtype[-2:]} {self.cache_size}"


OURS = Contender("widemargin")


def run(contender: Contender, name: str, folder: Path | None, limit: float | None = None) -> Result:
    """Measure in a new process. Without a result, "outcome" says why; `limit` is for one fit."""
    methods = multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if "forkserver" in methods else "spawn")
    context.set_forkserver_preload([__name__])  # scikit-learn is imported once, not for each run
    inbox, outbox = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(contender, name, folder, outbox))
    process.start()
    outbox.close()
    try:
        while isinstance(message := inbox.recv(), str):
            if message == "fitting" and not inbox.poll(limit):
                return {"outcome": f"cut off after {limit:.3g} s"}
        return message
    except EOFError:
        return {"outcome": "crashed"}
    finally:
        process.kill()
        process.join()
        inbox.close()


def _serve(contender: Contender, name: str, folder: Path | None, outbox: Any) -> None:
    try:
        data = WORKLOADS[name].load(folder)
        if contender == OURS:
            outbox.send(_measure_ours(WORKLOADS[name], data))
        else:
            outbox.send(_measure(contender, WORKLOADS[name], data, outbox.send)[1])
    except Exception as error:
        outbox.send({"outcome": f"{type(error).__name__}: {error}"})


def _measure(
    contender: Contender, workload: Workload, data: Split, tell: Callable[[str], None]
) -> tuple[Any, Result]:
    X, X_test = (part.astype(contender.dtype, copy=False) for part in (data.X, data.X_test))
    library = import_module(MODULES[contender.library])
    build = partial(workload.build, library, cache_size=contender.cache_size)
    some = slice(None, None, len(data.y) // WARM_UP_ROWS + 1)
    with warnings.catch_warnings(action="ignore"):
        build().fit(X[some], data.y[some]).predict(X[some])

    peak = watch_memory()
    tell("fitting")
    fit, model = timed(lambda: build().fit(X, data.y))
    tell("fitted")
    memory = peak()
    predict, predictions = timed(partial(model.predict, X_test))
    return model, {
        "outcome": "ok",
        "fit": best_time(lambda: build().fit(X, data.y), FIT_SECONDS, fit),
        "predict": best_time(partial(model.predict, X_test), PREDICT_SECONDS, predict),
        "one_row": best_time(partial(model.predict, X_test[:1]), ROW_SECONDS),
        "memory": memory,
        "score": _score(model, data.y_test, predictions),
    }


def _score(model: Any, y: np.ndarray, predictions: np.ndarray) -> float:
    """Accuracy, R², or for one class the share of inliers."""
    if is_regressor(model):
        return float(r2_score(y, predictions))
    return float(np.mean(predictions == (y if is_classifier(model) else 1)))


def _measure_ours(workload: Workload, data: Split) -> Result:
    from numba.core.event import install_recorder

    from widemargin.io import to_sklearn

    with install_recorder("numba:compile") as compilations:
        model, result = _measure(OURS, workload, data, lambda _: None)
    if compilations.buffer:  # which spoils time and memory, but only until the code is cached
        return {"outcome": "compiled"}
    twin = to_sklearn(model)  # the same support vectors, without waiting for scikit-learn's fit
    return result | {
        "rows": data.X.shape[0],
        "features": data.X.shape[1],
        "support_vectors": len(model.support_),
        "one_row_sklearn": best_time(partial(twin.predict, data.X_test[:1]), ROW_SECONDS),
        "floor": _floor(model, data.X),
        "violation": optimality.violation(model, data.X, data.y),
        "tol": model.tol,
    }


def _floor(model: Any, X: Any) -> float:
    """Return the seconds for rows × support vectors kernel values, at the engine's best rate."""
    from widemargin.engines import LocalData
    from widemargin.runtime import thread_budget

    centres = np.sort(model.support_).astype(np.intp)
    rows = np.arange(min(X.shape[0], int(FLOOR_VALUES / len(centres))))
    with thread_budget(None):
        product = LocalData(X).engine(model.kernel_).restrict(rows)
        call = partial(product, centres, np.ones(len(centres)), False)
        call()  # makes the float32 copy
        return best_time(call, PREDICT_SECONDS) * X.shape[0] / len(rows)
