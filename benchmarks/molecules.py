"""Time Tanimoto and MinMax against scikit-learn: ``python -m benchmarks.molecules --data DIR``.

scikit-learn has neither kernel, so it is given a matrix, and its time includes making that. The
bits that two rows share come from BLAS or from SciPy's sparse product, whichever is faster on a
sample. To screen, it computes only the support vectors' columns, a batch at a time.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import svm

import widemargin as wm
from benchmarks.measure import best_time, timed, watch_memory

# The peer works on this many rows at a time, which is about its fastest.
BATCH = 1000

Product = Callable[[Any, Any], np.ndarray]
# How each library stores the bits, and multiplies them. Float32 is exact on bits.
PRODUCTS: dict[str, tuple[Callable[[np.ndarray], Any], Product]] = {
    "BLAS": (lambda X: X.astype(np.float32), lambda X, Z: X @ Z.T),
    "SciPy": (lambda X: sp.csr_array(X, dtype=np.float32), lambda X, Z: (X @ Z.T).toarray()),
}


def tanimoto_batches(library: str, X: np.ndarray, Z: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the Tanimoto matrix of two sets of bits, a batch of rows at a time."""
    store, product = PRODUCTS[library]
    centres, sizes = store(Z), Z.sum(axis=1, dtype=np.float32)
    for start in range(0, len(X), BATCH):
        rows = X[start : start + BATCH]
        shared = product(store(rows), centres)
        union = rows.sum(axis=1, dtype=np.float32)[:, None] + sizes
        union -= shared
        yield np.divide(shared, union, out=shared)


def peer_fit(library: str, X: np.ndarray, y: np.ndarray) -> Any:
    K = np.empty((len(X), len(X)))
    for index, batch in enumerate(tanimoto_batches(library, X, X)):
        K[index * BATCH : (index + 1) * BATCH] = batch
    return svm.SVC(kernel="precomputed").fit(K, y)


def peer_screen(library: str, peer: Any, X: np.ndarray, new: np.ndarray) -> np.ndarray:
    coefficients = peer.dual_coef_[0].astype(np.float32)
    batches = tanimoto_batches(library, new, X[peer.support_])
    return np.concatenate([K @ coefficients for K in batches]) + peer.intercept_[0]


def compare(X: np.ndarray, y: np.ndarray, n_screened: int, n_sampled: int) -> Iterator[str]:
    """Yield a table. The peer screens `n_sampled` rows, and its time is scaled to them all."""
    library = min(
        PRODUCTS, key=lambda name: timed(lambda: list(tanimoto_batches(name, X[:2000], X)))[0]
    )
    peer_fitting, peer = timed(partial(peer_fit, library, X, y))
    new = X[np.random.default_rng(0).integers(len(X), size=n_screened)]
    peer_screening, expected = timed(partial(peer_screen, library, peer, X, new[:n_sampled]))
    peer_screening *= n_screened / n_sampled
    yield f"| Task | scikit-learn and {library}, s | widemargin, s | Faster | Extra memory, MB |"
    yield "|---|---|---|---|---|"
    for kernel in wm.kernels.Tanimoto(), wm.kernels.MinMax():
        model = wm.SVC(kernel=kernel).fit(X[:3000], y[:3000])  # loads the compiled loops
        for task, call, theirs in (
            (f"fit {len(X):,}", partial(model.fit, X, y), peer_fitting),
            (f"screen {n_screened:,}", partial(model.decision_function, new), peer_screening),
        ):
            peak = watch_memory()
            ours = best_time(call, 1.0)
            figures = f"{theirs:.1f} | {ours:.2f} | {theirs / ours:.1f}× | {peak():.0f}"
            yield f"| {kernel!r}, {task} | {figures} |"
        np.testing.assert_allclose(model.decision_function(new[:n_sampled]), expected, atol=0.01)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with science/hiv.npz")
    data = np.load(parser.parse_args(arguments).data / "science" / "hiv.npz")
    for line in compare(data["X"], data["y"], 1_000_000, 50_000):
        print(line, flush=True)


if __name__ == "__main__":
    main()
