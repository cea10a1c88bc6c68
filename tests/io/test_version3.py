"""Files of format version 3 must load for ever, and give the answers that they first gave.

``python -m tests.io.test_version3`` fits, saves and records each kind that has no file yet, and
leaves the others alone. All of the data is generated.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor

import widemargin as wm
from tests.io import test_version2
from tests.io.test_version1 import LABELS, NEW, TARGETS, X
from tests.io.test_version2 import answers, check_answers, on_table, table
from widemargin.kernels import GappedKmer, MinMax, Tanimoto

FOLDER = Path(__file__).parent / "version3"


def molecules(a, b, number):
    bits = np.random.default_rng(number).integers(2, size=32)
    return {
        "smiles": "C" * (1 + number % 7)
        + ("c1ccccc1" if a > 0 else "C(=O)O")
        + "N" * (number // 7),
        "bits": "".join(map(str, bits)),
        "vector": [a, b, a * b],
        "activity": float(a + bits[0]),
    }


def two_targets(a, b, number):
    return {"a": a, "b": b, "kind": "high" if a > 0 else "low", "size": a + b}


def spectra(heights, slopes):
    wavelengths = np.linspace(-1, 1, 40)
    return np.outer(heights, np.exp(-20 * wavelengths**2)) + np.outer(slopes, wavelengths + 2)


def dna(n_rows, seed):
    letters = np.random.default_rng(seed).choice(list("ACGT"), (n_rows, 30))
    return ["".join(row) for row in letters]


def train_spectra():
    return wm.train(spectra(TARGETS, X[:, 4]), TARGETS, scale="snv-derivative1")


# For each kind, the function that fits it and the rows that it answers for.
KINDS = {kind: pair for kind, pair in test_version2.KINDS.items() if pair[0]} | {
    "tanimoto": (lambda: wm.train(X > 0, LABELS, kernel=Tanimoto()), NEW > 0),
    "minmax": (lambda: wm.SVR(kernel=MinMax()).fit(abs(X), TARGETS), abs(NEW)),
    "gapped-kmer": (lambda: wm.SVR(kernel=GappedKmer()).fit(dna(20, 0), range(20)), dna(3, 1)),
    "molecules": on_table(molecules),
    "spectra": (train_spectra, spectra(NEW[:, 0], NEW[:, 1])),
    "two-targets": (
        lambda: wm.train(table(two_targets)[0], ["size", "b"], n_permutations=9),
        table(two_targets)[1],
    ),
    "one-vs-rest": (lambda: OneVsRestClassifier(wm.SVC()).fit(X, LABELS), NEW),
    "multi-output": (lambda: MultiOutputRegressor(wm.SVR()).fit(X, X[:, :2]), NEW),
    "rfecv": (lambda: wm.RFECV(wm.SVR(kernel="linear"), cv=2).fit(X, TARGETS), NEW),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_answers_are_unchanged(kind):
    check_answers(FOLDER, kind, KINDS[kind][1])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    record = FOLDER / "answers.json"
    known = json.loads(record.read_text()) if record.exists() else {}
    for kind, (fit, rows) in KINDS.items():
        if not (FOLDER / f"{kind}.wm").exists():
            wm.save(model := fit(), FOLDER / f"{kind}.wm")
            known[kind] = answers(model, rows)
            record.write_text(json.dumps(known) + "\n")
