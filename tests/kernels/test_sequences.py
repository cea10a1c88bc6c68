"""The gapped k-mer kernel, against a comparison of every word with every other."""

import pickle
from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection, svm
from sklearn.base import clone
from sklearn.multiclass import OneVsRestClassifier

import widemargin as wm
from tests.engines.contract import assert_contract
from widemargin.engines import LocalData
from widemargin.engines.cpu import sequences as sequence_engine
from widemargin.kernels import RBF, GappedKmer
from widemargin.solver import heuristics

SMALL = GappedKmer(6, 4, 2)
MOTIFS = "TGACTCAG", "CCGGAAGT", "AATTAAAC"


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def words(sequence, length):
    found = (sequence[at : at + length] for at in range(len(sequence) - length + 1))
    return np.array([list(word.encode()) for word in found if "N" not in word])


def brute_force(kernel, X, Y):
    weights = kernel.mismatch_weights()

    def strands(x):
        return words(f"{x}N{reverse_complement(x) * kernel.reverse_complement}", kernel.length)

    def unnormalised(first, second):
        return weights[(first[:, None] != second).sum(axis=2)].sum()

    left, right = ([(words(x, kernel.length), strands(x)) for x in side] for side in (X, Y))
    K = np.array([[unnormalised(x, z) for _, z in right] for x, _ in left])
    norms = ([unnormalised(*both) for both in side] for side in (left, right))
    return K / np.sqrt(np.outer(*norms))


def dna(count, n_classes=2, seed=0):
    """Sequences of different lengths, each with its class's motif and perhaps an N."""
    random, labels = np.random.default_rng(seed), np.arange(count) % n_classes

    def flank():
        return "".join(random.choice(list("ACGT"), random.integers(4, 25)))

    X = [flank() + MOTIFS[c] + flank() + "N" * random.integers(2) + flank() for c in labels]
    return X, labels


def test_the_default_weights_are_those_of_the_published_method():
    weights = GappedKmer().mismatch_weights()
    assert_allclose(weights, [0.220005, 0.060412, 0.013319, 0.001775] + [0] * 8, atol=5e-7)


def test_the_weights_are_the_truncated_filter_applied_twice():
    """The filter projects counts of words onto what counts of gapped words can tell."""
    every_word = np.array(list(product(range(4), repeat=3)))
    mismatches = (every_word[:, None] != every_word).sum(axis=2)
    shared_gapped_words = np.vectorize(comb)(3 - mismatches, 1)
    projection = shared_gapped_words @ np.linalg.pinv(shared_gapped_words, 1e-10)
    truncated = projection * (mismatches < mismatches[projection < 1e-12].min())
    weights = GappedKmer(3, 1, 3).mismatch_weights()
    assert_allclose(weights[mismatches], truncated @ truncated, atol=1e-12)


@pytest.mark.parametrize(
    "parameters",
    [(), (12, 8, 4), (10, 6, 3, False), (7, 7, 0), (6, 4, 1), (5, 2, 5), (2, 1, 2, False)],
    ids=str,
)
def test_matches_brute_force(parameters):
    kernel, (X, _) = GappedKmer(*parameters), dna(7)
    X += ["A" * 300, "AT" * 40, reverse_complement(X[0]), X[1][:12]]
    K = brute_force(kernel, X, X)
    assert_allclose(kernel(X), K, atol=1e-13)
    assert_allclose(kernel(X[:3], X), K[:3], atol=1e-13)
    assert_allclose(kernel(X, X[5:]), K[:, 5:], atol=1e-13)
    assert np.isclose(K[0, -2], 1) == kernel.reverse_complement


@pytest.mark.parametrize("kernel", [GappedKmer(), SMALL, GappedKmer(9, 5, 3, False)], ids=repr)
@pytest.mark.parametrize("is_new", [False, True], ids=["training rows", "new rows"])
def test_the_engine_keeps_its_contract(kernel, is_new, monkeypatch):
    monkeypatch.setattr(sequence_engine, "INDEXED_SEQUENCES", 16)
    monkeypatch.setattr(sequence_engine, "FOUND_GROUPS", 3)
    X = kernel.check_sequences([*dna(20)[0], "A" * 200])
    engine = LocalData(X).engine(kernel)
    assert_contract(engine.with_rows(X) if is_new else engine, brute_force(kernel, X, X), 30)


def test_case_and_uracil_make_no_difference():
    X, _ = dna(5)
    assert_array_equal(SMALL([x.lower().replace("t", "u") for x in X]), SMALL(X))
    assert_array_equal(SMALL([x.replace("T", "U") for x in X]), SMALL(X))


@pytest.mark.parametrize("form", [tuple, np.array, pd.Series, pd.DataFrame])
def test_takes_any_column_of_strings(form):
    X, y = dna(20)
    expected = wm.SVC(kernel=SMALL).fit(X, y).decision_function(X)
    assert_array_equal(wm.SVC(kernel=SMALL).fit(form(X), y).decision_function(form(X)), expected)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("ACGTA", "row 7 is too short: it needs 6"),
        ("", "row 7 is too short"),
        ("ACGTANCGTAC", "row 7 is too short"),
        ("ACGTACGRT", "row 7 has the character 'R'"),
        ("ACGTACGT\n", r"row 7 has the character '\\n'"),
        ("ACGTÄCGT", "row 7 has the character 'Ä'"),
        (None, "row 7 is not a string"),
    ],
)
def test_a_bad_sequence_is_named(bad, message):
    X, y = dna(20)
    model = wm.SVC(kernel=SMALL).fit(X, y)
    X[7] = bad
    for call in (
        SMALL,
        model.predict,
        lambda X: model.fit(X, y),
        lambda X: wm.SVCCV(kernel=SMALL).fit(X, y),
    ):
        with pytest.raises(ValueError, match=message):
            call(X)


@pytest.mark.parametrize("X", ["ACGTACGTACGT", [], np.ones((3, 2)), sp.eye_array(3)])
def test_other_input_is_refused(X):
    with pytest.raises(ValueError, match="list of DNA sequences"):
        SMALL(X)


def test_bad_parameters_and_combinations_are_refused():
    with pytest.raises(ValueError, match=r"'length'.*from 2 to 12"):
        GappedKmer(13)
    with pytest.raises(ValueError, match=r"'informative'.*from 1 to 6"):
        GappedKmer(6)(["ACGTACGT"])
    for combine in lambda: SMALL + RBF(), lambda: SMALL * SMALL, lambda: SMALL.on([0]):
        with pytest.raises(ValueError, match="on numeric features"):
            combine()


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_estimator_matches_scikit_learn_on_the_matrix(name):
    (X, y), (new, _) = dna(45, 3), dna(10, 3, seed=1)
    X, y = X + X[:3], np.r_[y, y[:3]]  # Duplicates are merged.
    weights = np.arange(48) % 5 + 1.0
    model = getattr(wm, name)(kernel=SMALL, tol=1e-8).fit(X, y, sample_weight=weights)
    peer = getattr(svm, name)(kernel="precomputed", tol=1e-8).fit(SMALL(X), y, weights)
    method = "predict" if name.endswith("R") else "decision_function"
    assert_allclose(getattr(model, method)(new), getattr(peer, method)(SMALL(new, X)), atol=1e-5)
    assert model.support_vectors_.tolist() == [X[row] for row in model.support_]


def test_cross_validation_computes_the_matrix_once(monkeypatch):
    compute, sizes = sequence_engine.SequenceEngine._compute, []

    def counted(engine, rows, centres, out):
        sizes.append(len(rows) * len(centres))
        compute(engine, rows, centres, out)

    monkeypatch.setattr(sequence_engine.SequenceEngine, "_compute", counted)
    wm.cross_val_score(wm.SVR(kernel=SMALL), *dna(700), n_jobs=1)
    assert sum(sizes) == 700**2


def test_working_sets_reach_the_optimum_on_any_threads(monkeypatch):
    monkeypatch.setattr(sequence_engine, "MAX_STORED_ROWS", 0)
    X, y = dna(500)
    y[::7] ^= 1
    with heuristics.override(batch_up_to=0, whole_set_up_to=200, subsample_start_from=400):
        one, two = (wm.SVC(kernel=SMALL, n_jobs=n).fit(X, y) for n in (1, 2))
    assert "working sets" in one._routes
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    signs, alphas = 2 * y - 1, np.zeros(len(y))
    alphas[one.support_] = abs(one.dual_coef_[0])
    margins = signs * (SMALL(X) @ (signs * alphas) + one.intercept_)
    assert margins[alphas < 1].min() > 1 - one.tol
    assert margins[alphas > 0].max() < 1 + one.tol


def test_landmarks_probabilities_and_searches():
    (X, y), (new, truth) = dna(90, 3), dna(60, 3, seed=1)
    for model in (
        wm.LandmarkSVC(60, kernel=SMALL, C=10, random_state=0),
        wm.LandmarkSVR(60, kernel=SMALL, C=10, random_state=0),
        wm.SVC(kernel=SMALL, probability=True, random_state=0),
        wm.SVCCV(kernel=SMALL, cv=3),
        wm.SVRCV(kernel=SMALL, cv=3),
        model_selection.GridSearchCV(wm.SVC(kernel=SMALL), {"kernel__length": [5, 7]}, cv=3),
    ):
        assert model.fit(X, y).score(new, truth) > 0.7, model
    model = wm.SVC(kernel=SMALL)
    expected = model_selection.cross_val_score(svm.SVC(kernel="precomputed"), SMALL(X), y)
    assert_allclose(wm.cross_val_score(model, X, y), expected)
    assert wm.permutation_test_score(model, X, y, n_permutations=9)[2] == 0.1


@pytest.mark.parametrize("model", [wm.SVC(kernel=SMALL), wm.SVRCV(kernel=SMALL, cv=3)], ids=repr)
def test_saves_and_pickles(model, tmp_path):
    X, y = dna(30, 3)
    model = clone(model).fit(X, y)
    wm.save(model, tmp_path / "model")
    for copy in wm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.kernel == SMALL
        assert_array_equal(copy.predict(X), model.predict(X))


def test_converts_to_scikit_learn_and_back_but_not_to_onnx():
    X, y = dna(30)
    model = wm.SVC(kernel=SMALL).fit(X, y)
    for other in (peer := wm.io.to_sklearn(model)), wm.io.from_sklearn(peer):
        assert_allclose(other.decision_function(X), model.decision_function(X), atol=1e-12)
    pytest.importorskip("onnx")
    with pytest.raises(ValueError, match="ONNX cannot express the GappedKmer"):
        wm.io.to_onnx(model)


@pytest.mark.filterwarnings("ignore:All targets lie within epsilon")
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (wm.SVC(kernel=GappedKmer()), 2),
        (wm.SVC(kernel=SMALL), 3),
        (wm.SVR(kernel=SMALL), 3),
        (wm.SVR(kernel=SMALL, epsilon=9), 3),  # It has no support vectors.
        (OneVsRestClassifier(wm.SVC(kernel=SMALL)), 3),
    ],
    ids=repr,
)
def test_contributions_of_bases_add_up(model, n_classes):
    (X, y), (new, _) = dna(60, n_classes), dna(9, n_classes, seed=1)
    model = clone(model).fit(X, y)
    found = wm.explain.base_contributions(model, new)
    assert list(map(len, found.values)) == list(map(len, new))
    assert_allclose([v.sum() for v in found.values] + found.intercept, found.decision, atol=1e-12)
    assert_allclose(found.decision, wm.explain.influence(model, new).decision, atol=1e-12)
    assert not np.concatenate(found.values)[np.array(list("".join(new))) == "N"].any()


def test_contributions_peak_on_the_motif():
    (X, y), (new, truth) = dna(90, 3), dna(9, 3, seed=1)
    found = wm.explain.base_contributions(wm.SVC(kernel=SMALL).fit(X, y), new)
    assert_array_equal(found.classes[:, 0], truth)
    for sequence, label, values in zip(new, truth, found.values, strict=True):
        assert 0 <= values.argmax() - sequence.index(MOTIFS[label]) < len(MOTIFS[label])
    with pytest.raises(wm.explain.UnsupportedKernelError, match="need the GappedKmer"):
        wm.explain.base_contributions(wm.SVC().fit([[0], [1]], [0, 1]), [[0]])
