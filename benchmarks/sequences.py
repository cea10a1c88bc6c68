"""Time the gapped k-mer kernel: ``python -m benchmarks.sequences [--data DIR] [--generated N]``.

With ``--data``, the NFE2 example of LS-GKM is fitted and compared with LS-GKM's decision values,
which the file holds. LS-GKM itself is not run. With ``--generated``, N random sequences are fitted.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd

import widemargin as wm
from benchmarks.measure import best_time, peak_memory, timed

MOTIF = "TGCTGAGTCA"


def generate(count: int, length: int = 200, seed: int = 0) -> tuple[list[str], np.ndarray]:
    """Return random sequences. Every other one has the motif, with a tenth of its bases redrawn."""
    random = np.random.default_rng(seed)
    letters = np.frombuffer(b"ACGT", np.uint8)[random.integers(4, size=(count, length), dtype="u1")]
    motif, bound = np.frombuffer(MOTIF.encode(), np.uint8), np.arange(count) % 2
    for row in np.flatnonzero(bound):
        site = letters[row, random.integers(length - len(motif)) :][: len(motif)]
        np.copyto(site, motif, where=random.random(len(motif)) > 0.1)
    return [row.tobytes().decode() for row in letters], bound


def nfe2(table: pd.DataFrame) -> Iterator[str]:
    """Yield the times on one thread, and the agreement with LS-GKM."""
    train, test = table[table.part == "train"], table[table.part != "train"]
    model = wm.SVC(kernel=wm.kernels.GappedKmer(), n_jobs=1)
    model.fit(train.sequence[::20], train.bound[::20]).predict(test.sequence)  # loads the loops
    seconds = best_time(partial(model.fit, train.sequence, train.bound), 2)
    yield f"Fit {len(train):,} sequences: {seconds:.2f} s, {len(model.support_):,} support vectors"
    predict = partial(model.decision_function, test.sequence)
    first, decisions = timed(predict)
    yield f"First prediction of {len(test)} sequences: {1e3 * first:.0f} ms"
    yield f"Later predictions: {len(test) / best_time(predict, 0.5):,.0f} sequences a second"
    yield f"Largest difference from LS-GKM: {abs(decisions - test.ls_gkm_decision).max():.1g}"


def generated(count: int) -> Iterator[str]:
    """Yield the time and memory of a fit on all threads, and its accuracy on new sequences."""
    model, (X, y), start = wm.SVC(kernel=wm.kernels.GappedKmer()), generate(count), process_time()
    seconds = timed(partial(model.fit, X, y))[0]
    yield f"Fit {count:,} sequences: {seconds:.1f} s, {process_time() - start:.1f} CPU s"
    yield f"Peak memory of the process: {peak_memory():.0f} MB"
    accuracy = model.score(*generate(2000, seed=1))
    yield f"Support vectors: {len(model.support_):,}. Test accuracy: {accuracy:.3f}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with science/nfe2.csv")
    parser.add_argument("--generated", type=int, metavar="N", help="sequences of 200 bases to fit")
    options = parser.parse_args(arguments)
    if not (options.data or options.generated):
        parser.error("give --data or --generated")
    if options.data:
        print(*nfe2(pd.read_csv(options.data / "science" / "nfe2.csv")), sep="\n", flush=True)
    if options.generated:
        print(*generated(options.generated), sep="\n")


if __name__ == "__main__":
    main()
