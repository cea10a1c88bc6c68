"""Explanations beside what they replace, and beside the prediction that they explain.

    python -m benchmarks.explain shapley influence --data DIR

`shapley` times `shap.KernelExplainer` on scikit-learn's SVC, for the same model and background.
With magic's ten features it visits every subset, so the two must also agree.
"""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np
import sklearn.svm

import widemargin as wm
from benchmarks.measure import best_time, timed
from benchmarks.workloads import WORKLOADS

BACKGROUND_ROWS = 50
INFLUENCE_WORKLOADS = ("ijcnn1", "codrna", "letter", "usps", "w8a-sparse", "cadata-svr")


def time_shapley(folder: str) -> None:
    import shap

    X, y, X_test, _ = WORKLOADS["magic-hard"].load(folder)
    background = X[np.random.default_rng(0).choice(len(X), BACKGROUND_ROWS, replace=False)]
    model, peer = (library.SVC(gamma=0.1).fit(X, y) for library in (wm, sklearn.svm))
    explainer = shap.KernelExplainer(peer.decision_function, background)
    theirs, expected = timed(lambda: explainer.shap_values(X_test[:1], silent=True))
    difference = np.abs(wm.explain.shapley(model, X_test[:1], background).values - expected).max()
    print(f"magic, {len(model.support_)} support vectors; values differ by {difference:.1e}")
    print(f"KernelExplainer,   1 row   {theirs * 1e3:9.1f} ms a row")
    for n_rows in (1, 100):
        ours = best_time(partial(wm.explain.shapley, model, X_test[:n_rows], background), 1)
        each = ours / n_rows
        print(
            f"shapley,         {n_rows:3} rows  {each * 1e3:9.1f} ms a row  {theirs / each:6.0f}x"
        )


def time_influence(folder: str) -> None:
    print(f"{'workload':14}{'rows':>7}{'decision, ms':>14}{'influence, ms':>15}{'ratio':>7}")
    for name in INFLUENCE_WORKLOADS:
        X, y, X_test, _ = WORKLOADS[name].load(folder)
        model = WORKLOADS[name].build(wm).fit(X, y)
        decide = getattr(model, "decision_function", model.predict)
        for rows in (X_test[:1], X_test[:10_000]):
            calls = partial(decide, rows), partial(wm.explain.influence, model, rows)
            for call in calls:
                call()
            plain, explained = (best_time(call, 0.3) * 1e3 for call in calls)
            print(
                f"{name:14}{rows.shape[0]:7}{plain:14.2f}{explained:15.2f}{explained / plain:7.1f}"
            )


def main() -> None:
    parts = {"shapley": time_shapley, "influence": time_influence}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", required=True, help="the folder of the public data sets")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
