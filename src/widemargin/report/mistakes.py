"""The rows that the model got most wrong, or found most unusual."""

import numpy as np

from widemargin.recipe.reasons import cell_reader, is_input_column
from widemargin.recipe.scores import Scores
from widemargin.report.evidence import Evidence
from widemargin.report.sections import Section
from widemargin.report.text import printable
from widemargin.report.wording import counted, number, percent, quantity

MAX_ROWS = 12
MAX_MATRIX_CLASSES = 30
# Of a row's leading columns, those that push toward its prediction are named, up to this many.
NAMED_COLUMNS = 3


def worst_rows(evidence: Evidence) -> Section:
    """Return the worst mistakes, each with the columns that led to it."""
    rows, caption = _choose(evidence)
    is_anomaly = evidence.task == "anomaly"
    title = "The most unusual rows" if is_anomaly else "Worst mistakes"
    if not len(rows):
        return Section("mistakes", title, caption, wide=True)
    head, places = evidence.places(rows)
    shown = [(head, list(map(str, places)))]
    known = () if evidence.table is None else evidence.table.columns
    ids = [one.name for one in evidence.model.schema.columns if one.kind == "id"]
    for name in [name for name in ids if name in known][:1]:
        shown.append((printable(name, 20), [printable(c, 24) for c in evidence.cells(name, rows)]))
    shown += _outcomes(evidence, rows)
    shown.append(("Because" if is_anomaly else "Misled by", _causes(evidence, rows)))
    heads, columns = zip(*shown, strict=True)
    cells = list(zip(*columns, strict=True))
    return Section("mistakes", title, caption, "", heads, cells, range(len(heads) - 1), wide=True)


def confusion(scores: Scores) -> list[tuple[str, list[int], int]]:
    """Return the matrix's rows with their totals. Of many classes, the most confused are kept."""
    if not scores.labels:
        return []
    counts = np.array(scores.confusion, ndmin=2)
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_MATRIX_CLASSES])
    return [
        (printable(scores.labels[at], 18), counts[at, shown].tolist(), int(counts[at].sum()))
        for at in shown
    ]


def _choose(evidence: Evidence) -> tuple[np.ndarray, str]:
    test, predictions = evidence.test, evidence.predictions
    if predictions.scores is None:
        order = np.argsort(-np.abs(test.y - predictions.values), kind="stable")
        return order[:MAX_ROWS], "The rows with the largest errors."
    if evidence.task == "anomaly":
        order = np.argsort(predictions.scores, kind="stable")
        return order[:MAX_ROWS], "The rows with the lowest scores. A negative score is an alarm."
    wrong = np.flatnonzero(test.y != predictions.values)
    if not len(wrong):
        return wrong, "No row was wrong."
    wrong = wrong[np.argsort(-np.abs(predictions.scores[wrong]), kind="stable")]
    caption = (
        f"The model got {counted(len(wrong), 'row')} wrong. The most confident mistakes come first:"
    )
    return wrong[:MAX_ROWS], f"{caption} some may be mislabelled."


def _outcomes(evidence: Evidence, rows: np.ndarray) -> list[tuple[str, list[str]]]:
    test, predictions = evidence.test, evidence.predictions
    labels = evidence.scores.labels
    if predictions.scores is not None and not labels:
        return [("Score", [number(score, 3) for score in predictions.scores[rows]])]

    def spell(value: float) -> str:
        return printable(labels[int(value)], 24) if labels else quantity(evidence.model, value)

    predicted = predictions.values[rows]
    shown = [("True", [*map(spell, test.y[rows])]), ("Predicted", [*map(spell, predicted)])]
    if predictions.probabilities is not None:
        chances = predictions.probabilities[rows, predicted.astype(int)]
        shown.append(("Probability", [*map(percent, chances)]))
    return shown


def _causes(evidence: Evidence, rows: np.ndarray) -> list[str]:
    """Name each row's leading columns that push toward the wrong answer, or toward the alarm."""
    test, predictions = evidence.test, evidence.predictions
    model = evidence.model
    features = evidence.features[rows]
    explainer = model.explainer()
    pairs = None
    if (
        known := explainer.model.classes
    ) is not None:  # The wrong label is set against the true one.
        labels = np.array(evidence.scores.labels, object)
        pairs = labels[np.column_stack([predictions.values, test.y.astype(int)])[rows]]
        pairs = pairs if all(label in known.tolist() for label in pairs.flat) else None
    shares = explainer.contributions(features, pairs)
    signs = {
        "classification": np.ones(len(rows)),
        "regression": np.sign(predictions.values[rows] - test.y[rows]),
        "anomaly": -np.ones(len(rows)),
    }[model.target.task]
    shares.values = np.where(shares.values * signs[:, None] > 0, shares.values, 0)
    cells = cell_reader(model.schema, test.rows, rows)
    leading = explainer.leading_columns(features, cells, shares, NAMED_COLUMNS)
    causes = []
    for row, of_row in zip(rows, leading, strict=True):
        for share in of_row:
            if is_input_column(model.schema, share.column):
                (share.value,) = evidence.cells(share.column, np.array([row]))
        causes.append("; ".join(share.describe() for share in of_row if share.contribution))
    return causes
