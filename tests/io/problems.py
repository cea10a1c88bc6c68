"""Small problems, and the comparison of two models, for the tests of model files."""

import numpy as np

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
LANDMARKS = ["LandmarkSVC", "LandmarkSVR"]
METHODS = ["predict", "decision_function", "predict_proba", "score_samples", "transform"]


def problem(name="SVC", n_classes=3, n_rows=80):
    """Return X, y and new rows. A third of the entries are zero, and the classes overlap."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows + 200, 5)) * (random.random((n_rows + 200, 5)) > 1 / 3)
    y = X[:n_rows, 0] + X[:n_rows, 1] + 0.5 * random.normal(size=n_rows)
    if "SVC" in name:
        y = y.argsort().argsort() * n_classes // n_rows
    return X[:n_rows], y, X[n_rows:]


def assert_same_answers(model, other, X, atol=0.0, probability_atol=0.0):
    """Every method that `model` has gives the same on `other`; labels do so exactly."""
    methods = [method for method in METHODS if hasattr(model, method)]
    assert methods
    for method in methods:
        expected, found = getattr(model, method)(X), getattr(other, method)(X)
        if method == "predict" and hasattr(model, "classes_"):
            np.testing.assert_array_equal(found, expected, strict=True)
        else:
            slack = probability_atol if method == "predict_proba" else atol
            np.testing.assert_allclose(found, expected, rtol=0, atol=slack)
