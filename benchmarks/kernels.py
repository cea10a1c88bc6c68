"""Time the kernel library against scikit-learn: ``python -m benchmarks.kernels``.

By default, k(X, Y) is compared with scikit-learn's pairwise kernels on generated rows. With
``--data DIR``, SVC on the magic data is compared with scikit-learn's on the kernel precomputed.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.metrics import pairwise

import widemargin as wm
from benchmarks.measure import best_time, timed
from benchmarks.workloads import Split, Workload
from widemargin import kernels as k

PAIRWISE = {
    "linear": (k.Linear(), pairwise.linear_kernel),
    "polynomial": (k.Polynomial(3, 0.1, 1), partial(pairwise.polynomial_kernel, gamma=0.1)),
    "sigmoid": (k.Sigmoid(0.1, 1), partial(pairwise.sigmoid_kernel, gamma=0.1)),
    "rbf": (k.RBF(0.1), partial(pairwise.rbf_kernel, gamma=0.1)),
    "laplacian": (k.Laplacian(0.1), partial(pairwise.laplacian_kernel, gamma=0.1)),
    "chi2": (k.Chi2(0.1), partial(pairwise.chi2_kernel, gamma=0.1)),
}
SHAPES = [(50, 10, 1.0), (2000, 10, 1.0), (2000, 100, 1.0), (1000, 784, 1.0), (2000, 20_000, 0.003)]
METRICS = {
    "dot": pairwise.linear_kernel,
    "sqeuclidean": partial(pairwise.euclidean_distances, squared=True),
    "manhattan": pairwise.manhattan_distances,
    "chi2": lambda X: np.abs(K := pairwise.additive_chi2_kernel(X), out=K),
}
FITTED = {
    "linear": k.Linear(),
    "polynomial": k.Polynomial(3, 0.1, 1),
    "sigmoid": k.Sigmoid(0.01),
    "exponentiated": k.Exponentiated(0.05),
    "rbf": k.RBF(0.1),
    "laplacian": k.Laplacian(0.1),
    "chi2": k.Chi2(0.5),
    "periodic": k.Periodic(0.5, period=10),
    "exponential": k.Exponential(0.3),
    "gamma-exponential": k.GammaExponential(0.2, g=0.7),
    "rational-quadratic": k.RationalQuadratic(0.1, beta=2),
    "matern-5/2": k.Matern(0.3, nu=2.5),
    "power": k.Power(),
    "log": k.Log(),
    "rbf+linear": k.RBF(0.1) + k.Linear(),
    "matern+laplacian": k.Matern(0.3) + k.Laplacian(0.1),
}


def precompute(kernel: k.Kernel, X: np.ndarray) -> np.ndarray:
    """The kernel matrix as a careful user would build it: one array, mapped in place by blocks."""
    leaves = kernel.leaves()
    matrices = [METRICS[leaf.metric](leaf.embed(X)) for leaf in leaves]
    if not isinstance(kernel, k.Linear):
        for start in range(0, len(X), 8):
            span = slice(start, start + 8)
            values = [leaf.map(K[span], np) for leaf, K in zip(leaves, matrices, strict=True)]
            matrices[0][span] = kernel.combine(values)
    return matrices[0]


def time_matrices(names: list[str], seconds: float = 0.1) -> Iterator[str]:
    """Yield a table of how many times faster k(X, Y) is."""
    yield f"| Rows × features | {' | '.join(names)} |\n|---|{'---|' * len(names)}"
    for n_rows, width, density in SHAPES:
        random, cells = np.random.default_rng(0), []
        X, Y = (
            sp.csr_matrix(sp.random_array((n_rows, width), density=density, rng=random))
            if density < 1
            else random.random((n_rows, width))
            for _ in range(2)
        )
        for name in names:
            if name == "chi2" and density < 1:  # scikit-learn has none
                cells.append("")
                continue
            ours, theirs = (partial(function, X, Y) for function in PAIRWISE[name])
            ours()  # compiles
            mine = best_time(ours, seconds)
            cells.append(f"{best_time(theirs, seconds) / mine:.1f}×")
        yield f"| {n_rows:,} × {width:,}{', sparse' * (density < 1)} | {' | '.join(cells)} |"


def time_fits(names: list[str], data: Split) -> Iterator[str]:
    """Yield a table of fits. Where the optimum is unique, the two models must predict alike."""
    yield "| Kernel | scikit-learn, s | widemargin, s | Faster |\n|---|---|---|---|"
    for name in names:
        kernel, X = FITTED[name], data.X - (data.X.min(axis=0) if name == "chi2" else 0)
        fit = partial(wm.SVC(kernel=kernel).fit, X, data.y)
        model = fit()  # compiles
        ours = best_time(fit, 0.7)
        theirs, peer = timed(partial(_fit_precomputed, kernel, X, data.y))
        agreement = np.mean(model.predict(X[:500]) == peer.predict(kernel(X[:500], X)))
        convex = kernel.is_positive_definite or kernel.needs_intercept
        ratio = f"{theirs / ours:.1f}×" if agreement >= 0.99 or not convex else "models differ"
        yield f"| {name} | {theirs:.2f} | {ours:.2f} | {ratio} |"


def _fit_precomputed(kernel: k.Kernel, X: np.ndarray, y: np.ndarray) -> Any:
    return svm.SVC(kernel="precomputed").fit(precompute(kernel, X), y)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="kernels to time (default: all)")
    parser.add_argument("--data", type=Path, help="folder with magic.npz: time fits, not matrices")
    options = parser.parse_args(arguments)
    known = FITTED if options.data else PAIRWISE
    if unknown := set(options.names) - known.keys():
        parser.error(f"unknown kernels {sorted(unknown)}; choose from {list(known)}")
    names = options.names or list(known)
    if options.data:
        lines = time_fits(names, Workload("magic", {}, "standard").load(options.data))
    else:
        lines = time_matrices(names)
    for line in lines:
        print(line, flush=True)


if __name__ == "__main__":
    main()
