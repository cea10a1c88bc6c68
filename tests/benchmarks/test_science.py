"""The benchmarks for molecules and sequences measure what they say."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from benchmarks import molecules, sequences


@pytest.mark.parametrize("library", molecules.PRODUCTS)
def test_the_peer_fits_and_screens_with_the_same_kernel(library, monkeypatch):
    monkeypatch.setattr(molecules, "BATCH", 16)
    X = (np.random.default_rng(0).random((90, 64)) < 0.3).astype(np.uint8)
    (X, new), y = np.split(X, [50]), X[:50, 0]
    scores = molecules.peer_screen(library, molecules.peer_fit(library, X, y), X, new)
    model = wm.SVC(kernel=wm.kernels.Tanimoto()).fit(X, y)
    assert_allclose(scores, model.decision_function(new), atol=0.01)


def test_only_bound_sequences_get_the_motif():
    X, bound = sequences.generate(200, length=40)
    has_motif = np.array([sequences.MOTIF in sequence for sequence in X])
    assert has_motif[bound == 1].mean() > 0.3
    assert not has_motif[bound == 0].any()
