"""The gradient and the smooth score, beside slow and obvious references."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize

import widemargin as wm
from widemargin.model_selection import scales
from widemargin.model_selection.log_loss import (
    CalibratedAccuracy,
    LogLoss,
    PairwiseMargins,
    margins_of,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4)) * (RANDOM.random((120, 4)) < 0.7)
VALUES = X[:, 0] ** 2 + X[:, 1] + 0.3 * RANDOM.normal(size=120)
WEIGHTS = RANDOM.uniform(0.5, 2, 120)


def labels(n_classes):
    return np.argsort(np.argsort(VALUES)) * n_classes // len(VALUES)


def margins(decisions, y, n_classes):
    """Each row's decision values for its own class against each class, with inf for itself."""
    table = np.full((len(y), n_classes, n_classes), np.inf)
    first, second = np.triu_indices(n_classes, 1)
    table[:, first, second] = -decisions if n_classes == 2 else decisions
    table[:, second, first] = -table[:, first, second]
    return table[np.arange(len(y)), y]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_the_gradient_is_that_of_finite_differences(monkeypatch, n_classes, container):
    monkeypatch.setattr(scales, "BATCH_VALUES", 5000)
    y = labels(n_classes) if n_classes else None
    model = wm.SVC(gamma=0.3) if n_classes else wm.SVR(gamma=0.3)
    function = model.fit(container(0.9 * X), VALUES if y is None else y).expansion_

    def f(rows):
        values = function(container(rows))
        return values[:, 0] if y is None else margins(values, y, n_classes).min(axis=1)

    slopes = np.array([f(X + step) - f(X - step) for step in 1e-6 * np.eye(4)]) / 2e-6
    expected = np.sqrt(np.average(slopes**2, axis=1, weights=WEIGHTS))
    found = scales.rms_gradient(function, container(X), y, n_classes, WEIGHTS)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("may_shift", [False, True])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_log_loss_is_the_least_over_slopes_and_shifts(n_classes, may_shift):
    y = labels(n_classes)
    decisions = wm.SVC(gamma=0.3).fit(X, y).expansion_(X) + 0.4
    table = margins(decisions, y, n_classes)
    row, rival = np.nonzero(np.isfinite(table))
    target = 1 - 1 / (len(row) / n_classes + 2)

    def loss(point):
        shifts = point[1:] * may_shift
        logits = point[0] * table[row, rival] + shifts[y[row]] - shifts[rival]
        return WEIGHTS[row] @ (np.logaddexp(0, logits) - target * logits) / WEIGHTS.sum()

    expected = minimize(loss, np.zeros(n_classes + 1)).fun
    assert LogLoss(may_shift)(
        PairwiseMargins(margins_of(decisions, y, n_classes), y, WEIGHTS)
    ) == pytest.approx(-expected, 1e-4)


@pytest.mark.parametrize("slope", [0, -1])
def test_constant_or_inverted_decisions_score_as_a_coin(slope):
    y = labels(2)
    margins = PairwiseMargins(margins_of(slope * (y[:, None] - 0.5), y, 2), y, WEIGHTS)
    assert LogLoss()(margins) == pytest.approx(-np.log(2))


def test_calibrated_accuracy_moves_the_boundary_only_if_it_may():
    y = labels(2)
    margins = PairwiseMargins(margins_of(y[:, None] + 0.2, y, 2), y, WEIGHTS)
    assert CalibratedAccuracy(True)(margins) == pytest.approx(1)
    assert CalibratedAccuracy(False)(margins) == pytest.approx(np.average(y, weights=WEIGHTS))
