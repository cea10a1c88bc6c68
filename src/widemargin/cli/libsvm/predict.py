"""``wm-svm-predict``."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

import widemargin as wm
from widemargin.cli.errors import plain_errors
from widemargin.cli.files import check_outputs
from widemargin.cli.libsvm import Flags, parse_arguments, read_batches, regression_scores
from widemargin.tables.libsvm import IndexedRows

USAGE = """\
Usage: wm-svm-predict [options] test_file model_file output_file
options:
-b probability_estimates : 1 to write probabilities as well (default 0)
-q : print nothing
"""
FLAGS: Flags = {"b": (int,), "q": ()}
# A one-class probability stays this far from 0 and 1, as in LIBSVM.
MIN_PROBABILITY = 0.001


@plain_errors()
def main(arguments: list[str] | None = None) -> None:
    """Write a prediction for each row of a data file, and print the score."""
    flags, (path, model_path, output) = parse_arguments(arguments, FLAGS, range(3, 4), USAGE)
    check_outputs([output], [path, model_path])
    model = wm.io.read_libsvm_model(model_path)
    asked = bool(flags.get("b"))
    report = _about_probabilities(model, asked)
    with_probabilities = asked and not is_regressor(model)

    truths, predictions = [], []
    with wm.io.atomic_write(output) as stream:
        if with_probabilities:
            stream.write(f"{_heading(model)}\n".encode())
        for rows, labels in read_batches(path):
            if with_probabilities:
                predicted, probabilities = _predict_with_probabilities(model, rows)
                formats = ["%.17g"] + ["%g"] * probabilities.shape[1]
                np.savetxt(stream, np.column_stack([predicted, probabilities]), formats)
            else:
                predicted = model.predict(rows)
                np.savetxt(stream, predicted, "%.17g")
            truths.append(labels)
            predictions.append(predicted)
    report += _scores(model, np.concatenate(truths), np.concatenate(predictions))
    if "q" not in flags:
        print(*report, sep="\n")


def _predict_with_probabilities(model: Any, rows: IndexedRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and the probabilities in the order of the model file's labels."""
    if not is_classifier(model):
        marks = model.expansion_.noise_model  # At each, the probability rises by a tenth.
        passed = np.searchsorted(marks, model.decision_function(rows), side="right")
        normal = np.clip(passed / len(marks), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return model.predict(rows), np.column_stack([normal, 1 - normal])
    order = model.expansion_.label_order
    probabilities = model.predict_proba(rows)[:, order]
    return model.classes_[order][probabilities.argmax(axis=1)], probabilities


def _about_probabilities(model: Any, asked: bool) -> list[str]:
    noise_model = model.expansion_.noise_model
    available = hasattr(model, "predict_proba") or len(noise_model) > 0
    if asked and not available:
        raise ValueError("The model has no probabilities. Train it with -b 1.")
    if available and not asked:
        return ["Model supports probability estimates, but disabled in prediction."]
    if asked and is_regressor(model):
        return [
            "Prob. model for test data: target value = predicted value + z,",
            f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={noise_model[0]:g}",
        ]
    return []


def _heading(model: Any) -> str:
    if not is_classifier(model):
        return "label normal outlier"
    return " ".join(["labels", *map(str, model.classes_[model.expansion_.label_order])])


def _scores(model: Any, truth: np.ndarray, predicted: np.ndarray) -> list[str]:
    if np.isnan(truth).all():
        return [f"Predicted {len(truth)} rows, which have no labels to score."]
    if is_regressor(model):
        error, correlation = regression_scores(truth, predicted)
        return [
            f"Mean squared error = {error:g} (regression)",
            f"Squared correlation coefficient = {correlation:g} (regression)",
        ]
    right = np.count_nonzero(predicted == truth)
    return [f"Accuracy = {100 * right / len(truth):g}% ({right}/{len(truth)}) (classification)"]
