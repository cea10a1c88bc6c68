"""Table models with a kernel object, and with the kernels for fingerprints."""

import numpy as np
import pytest
from scipy import sparse

import widemargin as wm
from widemargin.kernels import RBF, Linear, Matern, MinMax, Tanimoto
from widemargin.recipe import search
from widemargin.recipe.dataset import read_dataset
from widemargin.recipe.options import Options

N = 120


def fingerprints(most=1, seed=0):
    """Return rows of very different sizes, and their MinMax similarity to one reference."""
    rng = np.random.default_rng(seed)
    reference = np.arange(80) < 25
    X = rng.integers(1, most + 1, (N, 80)) * (rng.random((N, 80)) < rng.uniform(0.05, 0.4, (N, 1)))
    return X, 10 * MinMax()(X, most * reference[None])[:, 0]


def train(X, y, **options):
    """A test set spares the nested cross-validation."""
    return wm.train(X, y, test=(X, y), **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "same", "most"), [("tanimoto", Tanimoto(), 1), (MinMax(), MinMax(), 4)]
)
def test_fingerprints_reach_their_kernel_as_they_are(form, kernel, same, most):
    X, y = fingerprints(most)
    labels, new = y > np.median(y), fingerprints(most, 1)[0]
    model = train(form(X), labels, kernel=kernel, C=2)
    expected = wm.SVC(kernel=same, C=2).fit(X, labels).decision_function(new)
    assert np.allclose(model.decision_function(form(new)), expected, atol=1e-2)
    assert model.summary.parameters == {"C": 2}


def test_a_kernel_object_has_intervals_reasons_a_report_and_a_file(tmp_path):
    (X, y), (new, truth) = fingerprints(), fingerprints(seed=1)
    model = wm.train(X, y, kernel=Tanimoto())
    assert (model.summary.kernel, model.summary.tuned) == ("tanimoto", ["C", "epsilon"])
    wm.write_report(model, tmp_path / "report.html")
    assert "tanimoto" in (tmp_path / "report.html").read_text()
    wm.save(model, tmp_path / "model.wm")
    loaded = wm.load(tmp_path / "model.wm")
    usual = ~loaded.is_unfamiliar(new)
    low, high = loaded.predict_interval(new[usual], 0.9).T
    assert np.mean((low <= truth[usual]) & (truth[usual] <= high)) > 0.75
    assert loaded.kernel == Tanimoto()
    assert (loaded.predict(new) == model.predict(new)).all()
    assert all(int(name.removeprefix("column")) <= 25 for name in list(model.summary.relevance)[:5])
    with pytest.raises(ValueError, match="Tanimoto kernel, which LIBSVM lacks"):
        wm.io.write_libsvm_model(model, tmp_path / "m", range_path=tmp_path / "r")


def test_contributions_equal_those_of_swapping_every_column():
    X, y = fingerprints()
    explainer = train(X, y, kernel="tanimoto", C=1).explainer()
    row, others = X[:1].astype(float), explainer.background.toarray()
    predict = explainer.model.predict
    swapped = [predict(np.where(np.arange(80) == at, others, row)).mean() for at in range(80)]
    assert np.allclose(explainer.contributions(row).values[0], predict(row) - swapped, atol=1e-5)


def test_other_columns_and_negative_cells_do_not_stop_minmax():
    X, y = fingerprints(4)
    X = np.column_stack([X, np.random.default_rng(0).normal(0, 50, N)])
    model = train(X, y, kernel="minmax", C=4, check_input=False)
    features = model.transform(X)
    assert (features[:, :-1] == X[:, :-1]).all()
    assert np.allclose([features[:, -1].min(), features[:, -1].max()], [0, 1])
    broken, zeroed = X[:2].copy(), X[:2].copy()
    broken[0, 3], zeroed[0, 3] = -1, 0
    assert (model.predict(broken) == model.predict(zeroed)).all()


@pytest.mark.parametrize(
    ("kernel", "name"),
    [(Matern(), "matern"), ((RBF() + Linear()) * Matern().on([0]), "(rbf + linear) × matern")],
)
def test_the_gamma_of_a_kernel_object_is_tuned_or_given(kernel, name):
    X = np.random.default_rng(0).uniform(-3, 3, (80, 2))
    y, untouched = np.sin(2 * X[:, 0]), repr(kernel)
    tuned, given = (train(X, y, kernel=kernel, gamma=gamma) for gamma in (None, 0.3))
    for model in (tuned, given):
        gamma = model.estimator.kernel.leaves()[0].gamma
        assert gamma == model.summary.parameters["gamma"]
    assert (gamma, "gamma" in given.summary.tuned) == (0.3, False)
    assert (tuned.summary.kernel, repr(kernel)) == (name, untouched)
    assert tuned.summary.validation_score > 0.9


@pytest.mark.parametrize(("most", "names"), [(1, ["tanimoto"]), (6, ["tanimoto", "minmax"])])
def test_the_defaults_choose_them_for_molecules_of_very_different_sizes(most, names):
    rng = np.random.default_rng(0)
    densities, family = np.geomspace(0.01, 0.3, 24)[:, None], np.arange(N) % 24
    scaffolds = (rng.random((24, 300)) < densities)[family]
    bits = scaffolds & (rng.random((N, 300)) < 0.8) | (rng.random((N, 300)) < densities[family] / 2)
    X = bits * rng.integers(1, most + 1, bits.shape)
    model = train(X, rng.normal(size=24)[family] > 0, split="random")
    assert model.summary.kernel in names
    assert (model.transform(X) == X).all()


def test_learned_scales_win_where_few_bits_matter():
    X = fingerprints()[0]
    model = train(X, (X[:, 0] ^ X[:, 1]) + X[:, 2] > 0)
    assert model.summary.learned_scales


@pytest.mark.parametrize(
    "X",
    [
        np.random.default_rng(0).normal(size=(N, 80)),
        np.random.default_rng(0).integers(1, 6, (N, 80)),  # a questionnaire
        fingerprints()[0][:, :20],
        fingerprints()[0] * np.random.default_rng(0).random(80),
    ],
)
def test_other_data_is_spared_those_kernels(X):
    dataset = read_dataset(X, np.arange(N) % 2, None, None, None, Options())
    assert search._kernels_to_try(dataset) == []


def test_a_kernel_of_sequences_is_refused_with_what_to_use_instead():
    with pytest.raises(ValueError, match=r"GappedKmer compares sequences.*SVCCV"):
        wm.train({"dna": ["ACGT" * 5, "TTGA" * 5]}, [0, 1], kernel=wm.kernels.GappedKmer())


@pytest.mark.parametrize("kernel", ["jaccard", np.dot, Tanimoto])
def test_anything_else_is_no_kernel(kernel):
    with pytest.raises(ValueError, match="must be a kernel object or"):
        wm.train(*fingerprints(), kernel=kernel)
