"""``wm-svm-train``.

The noise models that ``-b 1`` adds to a regression or a one-class model are those of sections 8.2
and 8.3 of Chang and Lin, "LIBSVM: A Library for Support Vector Machines".
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from widemargin.cli.errors import plain_errors
from widemargin.cli.files import blame, check_outputs
from widemargin.cli.libsvm import Flags, parse_arguments, read_file, regression_scores
from widemargin.engines import PRECOMPUTED
from widemargin.estimators import SVC, SVR, NuSVC, NuSVR, pairs
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.estimators.parameters import check_parameters
from widemargin.io.dual import Dual
from widemargin.io.libsvm.reader import KERNEL_TYPES, TYPES, dense_if_full
from widemargin.io.libsvm.writer import write_libsvm_model
from widemargin.messages import warn
from widemargin.tables.libsvm import IndexedRows
from widemargin.unwrap import unwrap

USAGE = """\
Usage: wm-svm-train [options] training_set_file [model_file]
options:
-s svm_type : 0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t kernel_type : 0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed
-d degree : of the polynomial kernel (default 3)
-g gamma : of the kernel (default 1/num_features)
-r coef0 : of the polynomial and sigmoid kernels (default 0)
-c cost : C, for types 0, 3 and 4 (default 1)
-n nu : for types 1, 2 and 4 (default 0.5)
-p epsilon : half the width of the tube, for type 3 (default 0.1)
-m cachesize : in MB (default 100)
-e epsilon : the tolerance of the stopping rule (default 0.001)
-h shrinking : accepted, without effect
-b probability_estimates : 1 to fit probabilities as well (default 0)
-wi weight : multiply C by this for class i, for type 0 (default 1)
-v n : print the score of n-fold cross-validation, and write no model
-q : print nothing but that score
"""
FLAGS: Flags = {
    **dict.fromkeys("stdhbv", (int,)),
    **dict.fromkeys("grcnpmew", (float,)),
    "q": (),
}
# LIBSVM fits the noise of a regression to the residuals of this many folds.
NOISE_FOLDS = 5
# Residuals beyond this many standard deviations are outliers, and do not count.
OUTLIER_DEVIATIONS = 5
# A one-class model has this many marks on each side of its boundary.
MARKS_PER_SIDE = 5
# A coefficient within this fraction of its bound counts as bounded.
ROUNDING = 1e-9


@dataclass
class TrainingFile:
    """The rows and labels of a training file, in the form that an estimator takes.

    Attributes
    ----------
    X, y : arrays
    zero_based : bool
        Whether the first column is index 0, because the file uses that index.
    serials : ndarray or None
        With a precomputed kernel, each row's number in the file's own terms, less 1.
    """

    X: Any
    y: np.ndarray
    zero_based: bool = False
    serials: np.ndarray | None = None

    def features(self, rows: np.ndarray, training_rows: np.ndarray) -> Any:
        """Return these rows as a model fitted to `training_rows` takes them."""
        return self.X[rows] if self.serials is None else self.X[np.ix_(rows, training_rows)]


@plain_errors()
def main(arguments: list[str] | None = None) -> None:
    """Fit a model to a data file and write it, or cross-validate."""
    flags, (path, *named) = parse_arguments(arguments, FLAGS, range(1, 3), USAGE)
    output = named[0] if named else Path(f"{path.name}.model")
    check_outputs([None if "v" in flags else output], [path])
    rows, labels = read_file(path)
    model = _estimator(flags, rows, labels)
    with blame(path):
        data = _training_set(model, rows, labels)
    if "v" in flags:
        _print_validation(model, data, flags["v"])
        return
    model.fit(data.X, data.y)
    order = _label_order(data.y) if is_classifier(model) else np.empty(0, np.intp)
    if "q" not in flags:
        print(*_training_log(model, data.X, data.y, order), sep="\n")
    noise_model = _noise_model(model, data) if flags.get("b") else np.empty(0)
    fitted = model.expansion_
    centres = fitted.centres if data.serials is None else data.serials[fitted.centres]
    parts = fitted.kernel, centres, fitted.coefficients, fitted.intercept
    model.expansion_ = LibsvmExpansion(*parts, True, data.zero_based, order, noise_model)
    write_libsvm_model(model, output)


def _estimator(flags: dict[str, Any], rows: IndexedRows, labels: np.ndarray) -> Any:
    kind = _numbered(list(TYPES.values()), flags.get("s", 0), "s")
    kernel, _ = _numbered(list(KERNEL_TYPES.values()), flags.get("t", 2), "t")
    highest_index = max(rows.shape[1] - 1, 1)
    parameters = {
        "kernel": kernel,
        "degree": flags.get("d", 3),
        "gamma": flags.get("g") or 1 / highest_index,
        "coef0": flags.get("r", 0.0),
        "C": flags.get("c", 1.0),
        "nu": flags.get("n", 0.5),
        "epsilon": flags.get("p", 0.1),
        "cache_size": flags.get("m", 100.0),
        "tol": flags.get("e", 0.001),
        "probability": _numbered([False, True], flags.get("b", 0), "b"),
        "class_weight": _class_weights(flags, labels) if kind is TYPES["c_svc"] else None,
        "random_state": 0,
    }
    return kind(**{name: parameters[name] for name in kind().get_params().keys() & parameters})


def _numbered(options: list[Any], number: int, flag: str) -> Any:
    if number not in range(len(options)):
        raise ValueError(f"-{flag} takes a number from 0 to {len(options) - 1}, not {number}.")
    return options[number]


def _class_weights(flags: dict[str, Any], labels: np.ndarray) -> dict[Any, float]:
    # Every class is named, or scikit-learn would refuse a fold that lacks a weighted one.
    weights = dict.fromkeys(np.unique(labels).tolist(), 1.0)
    for name in (name for name in flags if name.startswith("w")):
        if not name[1:].lstrip("+-").isdecimal():
            raise ValueError(f"-{name} does not end in a label, as -w1 and -w-1 do.")
        if int(name[1:]) in labels:
            weights[int(name[1:])] *= flags[name]
        else:
            warn(f"No row has the label {name[1:]}, so -{name} has no effect.")
    return weights


def _training_set(model: Any, rows: IndexedRows, labels: np.ndarray) -> TrainingFile:
    if np.isnan(labels).any() and (is_classifier(model) or is_regressor(model)):
        raise ValueError("Its lines have no labels.")
    if is_classifier(model) and (labels % 1).any():
        raise ValueError("Classes are whole numbers, and these are not. Use -s 3 for regression.")
    if model.kernel != PRECOMPUTED:
        zero_based = bool((rows.by_index.indices == 0).any())
        return TrainingFile(
            dense_if_full(rows.to_matrix(zero_based=zero_based)), labels, zero_based
        )
    numbers = rows.by_index[:, [0]].toarray()[:, 0]
    if not ((numbers % 1 == 0) & (numbers >= 1) & (numbers < rows.shape[1])).all():
        raise ValueError("With -t 4 each line starts with 0:n, where n is the index of its row.")
    columns = numbers.astype(np.intp)
    return TrainingFile(rows.by_index[:, columns].toarray(), labels, serials=columns - 1)


def _label_order(labels: np.ndarray) -> np.ndarray:
    """Return the classes' positions in LIBSVM's order: as they first appear, but +1 before −1."""
    classes, first_rows = np.unique(labels, return_index=True)
    return np.array([1, 0]) if classes.tolist() == [-1, 1] else np.argsort(first_rows)


def _held_out_predictions(model: Any, data: TrainingFile, n_folds: int) -> np.ndarray:
    """Predict each row by a model that was fitted to the other folds.

    As in LIBSVM, a class may have fewer rows than there are folds, which scikit-learn refuses.
    """
    shuffled = np.random.default_rng(0).permutation(len(data.y))
    if is_classifier(model):
        shuffled = shuffled[np.argsort(data.y[shuffled], kind="stable")]
    predicted = np.empty(len(data.y))
    for fold in range(min(n_folds, len(data.y))):
        held_out = shuffled[fold::n_folds]
        rest = np.setdiff1d(shuffled, held_out)
        try:
            fitted = clone(model).fit(data.features(rest, rest), data.y[rest])
        except ValueError as error:  # grid.py would wait for ever for a score.
            warn(f"A fold has no model, and is scored by a constant prediction. {error}")
            labels, counts = np.unique(data.y[rest], return_counts=True)
            is_quantity = is_regressor(model)
            predicted[held_out] = data.y[rest].mean() if is_quantity else labels[counts.argmax()]
            continue
        X = data.features(held_out, rest)
        if hasattr(fitted, "predict_proba"):
            predicted[held_out] = fitted.classes_[fitted.predict_proba(X).argmax(axis=1)]
        else:
            predicted[held_out] = fitted.predict(X)
    return predicted


def _print_validation(model: Any, data: TrainingFile, n_folds: int) -> None:
    if n_folds < 2:
        raise ValueError(f"-v takes 2 folds or more, not {n_folds}.")
    if np.isnan(data.y).any() or len(data.y) < 2:
        raise ValueError("-v needs two or more lines with labels.")
    check_parameters(model)
    predicted = _held_out_predictions(model, data, n_folds)
    if is_regressor(model):
        error, correlation = regression_scores(data.y, predicted)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == data.y):g}%")


def _noise_model(model: Any, data: TrainingFile) -> np.ndarray:
    if is_classifier(model):  # Its sigmoids are part of the fit.
        return np.empty(0)
    if is_regressor(model):
        residuals = data.y - _held_out_predictions(model, data, NOISE_FOLDS)
        return np.array([laplace_scale(residuals)])
    marks = density_marks(model.decision_function(data.X))
    if not len(marks):
        warn("Too few rows lie on one side of the boundary, so the model has no probabilities.")
    return marks


def laplace_scale(residuals: np.ndarray) -> float:
    """Return the scale of the Laplace distribution that fits a regression's held-out residuals."""
    sizes = np.abs(residuals)
    deviation = np.sqrt(2) * sizes.mean()
    return float(sizes[sizes <= OUTLIER_DEVIATIONS * deviation].mean())


def density_marks(decisions: np.ndarray) -> np.ndarray:
    """Return the decision values at which a one-class model's probability steps up by a tenth.

    There are none if either side of the boundary has too few training rows.
    """
    outside = np.sort(decisions[decisions < 0])
    inside = np.sort(decisions[decisions >= 0])
    if min(len(outside), len(inside)) < MARKS_PER_SIDE:
        return np.empty(0)
    steps = np.arange(MARKS_PER_SIDE)
    below = outside[steps * len(outside) // MARKS_PER_SIDE]
    above = inside[(steps + 1) * len(inside) // MARKS_PER_SIDE - 1]
    quantiles = np.r_[below, 0, above]
    return (quantiles[:-1] + quantiles[1:]) / 2


def _training_log(model: Any, X: Any, y: np.ndarray, order: np.ndarray) -> Iterator[str]:
    """Yield the lines that ``svm-train`` prints for a model whose classes are in this order.

    With coefficients β, the objective is ½‖w‖² − Σ|β| for C-SVC, ½‖w‖² + ε Σ|β| − y·β for the
    regressions (where ν-SVR has no ε), and ½‖w‖² for the others.
    """
    outputs = pairs.reorder_pairs(order)[0] if len(order) else [0]
    rhos = -Dual.of(unwrap(model)).reordered(order).intercept
    steps = np.atleast_1d(model.n_iter_)
    squared_norms = _squared_norms(model, X)
    matrix = model.expansion_.coefficients
    for output, rho in zip(outputs, rhos, strict=True):
        entries = slice(*matrix.indptr[output : output + 2])
        coefficients = matrix.data[entries]
        targets = y[model.support_[matrix.indices[entries]]]
        mass = np.abs(coefficients).sum()
        objective = squared_norms[output] / 2
        bounds = getattr(model, "C", 1.0)
        yield "*"
        yield f"optimization finished, #iter = {steps[output]}"
        if isinstance(model, SVC):
            objective -= mass
            bounds *= model.class_weight_[np.searchsorted(model.classes_, targets)]
            if np.ptp(bounds) == 0:
                yield f"nu = {mass / bounds[0] / _rows_of_pair(model, y, output):f}"
        elif isinstance(model, NuSVC):
            bounds = mass / model.nu / _rows_of_pair(model, y, output)
            yield f"C = {bounds:f}"
        elif isinstance(model, SVR):
            objective += model.epsilon * mass - targets @ coefficients
            yield f"nu = {mass / bounds / len(y):f}"
        elif isinstance(model, NuSVR):
            objective -= targets @ coefficients
        n_bounded = np.count_nonzero(np.abs(coefficients) >= (1 - ROUNDING) * bounds)
        yield f"obj = {objective:f}, rho = {rho:f}"
        yield f"nSV = {len(coefficients)}, nBSV = {n_bounded}"
    if len(order):
        yield f"Total nSV = {len(model.support_)}"


def _squared_norms(model: Any, X: Any) -> np.ndarray:
    """Return ‖w‖² for each output. With an indefinite kernel it may be negative."""
    margins = np.atleast_1d(model.margin_)
    if np.isfinite(margins).all() or not len(model.support_):
        return margins**-2.0
    function = model.expansion_
    return (function.coefficients * (function(X[model.support_]) - function.intercept)).sum(axis=0)


def _rows_of_pair(model: Any, y: np.ndarray, output: int) -> int:
    pair = [side[output] for side in pairs.class_pairs(len(model.classes_))]
    return int(np.isin(y, model.classes_[pair]).sum())
