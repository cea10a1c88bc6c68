"""One self-contained HTML page about a trained model. It has no script and fetches nothing."""

import warnings
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

import widemargin
from widemargin.recipe import PreparedModel
from widemargin.recipe.judging import Trial
from widemargin.recipe.scores import Scores
from widemargin.report import figures, wording
from widemargin.report.text import printable
from widemargin.tables import Table, as_data

MAX_MISTAKES = 20
MAX_MISTAKE_COLUMNS = 7
MAX_IMPORTANCES = 12
MAX_MATRIX_CLASSES = 30
MAX_COLUMNS = 200

_IMPORTANCE = {
    "shapley": "How far each column moves {} on average: its mean absolute Shapley value.",
    "permutation": "How far {} moves on average when the column is shuffled.",
}


def render_report(model: PreparedModel, title: str, scored: Any = None) -> str:
    """The report, as HTML.

    Parameters
    ----------
    model : PreparedModel
        As `widemargin.train` returned it. A loaded model has no rows, and so gets no pictures.
    title : str
    scored : table, optional
        The X that the scored rows came from: the test data, or else the training data. Its cells
        are shown beside the mistakes.
    """
    scores = model.summary.scores
    content: dict[str, Any] = {
        "title": title,
        "target": repr(model.target.name),
        "version": widemargin.__version__,
        "facts": wording.facts(model),
        "notes": model.summary.notes,
        "columns": model.summary.columns[:MAX_COLUMNS],
        "n_columns": len(model.summary.columns),
    }
    if scores:
        content |= {
            "scores": wording.score_rows(model, scores),
            "scored_rows": wording.scored_rows(model),
            "baseline": wording.baseline_name(model),
            "accuracy_line": wording.headline(scores),
            "n_labels": len(scores.labels),
            "confusion": _confusion(scores),
        }
    if scores and model.trial:
        content |= _evidence(model.trial, scores, scored)
    # Every value is made printable and then escaped, so no template line can forget to.
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: value if str(value).isprintable() else printable(value),
    )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(content)


def _evidence(trial: Trial, scores: Scores, scored: Any) -> dict[str, Any]:
    importance, method = figures.column_importance(trial)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        pictures = list(figures.pictures(trial, scores.labels, importance))
    largest = max(importance.values(), default=0) or 1
    output = "the decision value" if scores.labels else "the prediction"
    return {
        "figures": pictures,
        "importance": [
            (printable(name, 40), f"{value:.3g}", round(100 * value / largest))
            for name, value in list(importance.items())[:MAX_IMPORTANCES]
        ],
        "importance_caption": _IMPORTANCE.get(method, "").format(output),
        "mistakes": _mistakes(trial, scores, scored, list(importance)),
    }


def _confusion(scores: Scores) -> list[tuple[str, list[int], int]]:
    """The matrix's rows with their totals. Of many classes, the most often confused are shown."""
    counts = np.array(scores.confusion, ndmin=2)
    if not scores.labels:
        return []
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_MATRIX_CLASSES])
    return [
        (printable(scores.labels[at], 18), counts[at, shown].tolist(), int(counts[at].sum()))
        for at in shown
    ]


def _mistakes(trial: Trial, scores: Scores, scored: Any, ranking: list[str]) -> dict[str, Any]:
    errors = np.nan_to_num(np.abs(trial.truth - trial.predicted))
    wrong = np.flatnonzero(errors)
    if not scores.labels:
        wrong = wrong[np.argsort(-errors[wrong], kind="stable")]
        caption = "The scored rows with the largest errors."
    elif len(wrong) > MAX_MISTAKES:
        caption = f"The first {MAX_MISTAKES} of the {len(wrong):,} scored rows that were wrong."
    else:
        caption = "The scored rows that were wrong." if len(wrong) else "No scored row was wrong."
    wrong = wrong[:MAX_MISTAKES]

    def spell(value: float) -> str:
        return printable(scores.labels[int(value)], 30) if scores.labels else wording.number(value)

    shown = [
        ("Row", trial.positions[wrong] + 1),
        ("True", map(spell, trial.truth[wrong])),
        ("Predicted", map(spell, trial.predicted[wrong])),
    ]
    table = None if scored is None else as_data(scored)
    if isinstance(table, Table):
        ids = [use.name for use in trial.model.summary.columns if use.kind == "id"]
        for name in [name for name in ids[:1] + ranking if name in table.columns][
            :MAX_MISTAKE_COLUMNS
        ]:
            cells = map(table[name].text, trial.positions[wrong])
            shown.append((printable(name, 20), [printable(cell, 30) for cell in cells]))
    heads, columns = zip(*shown, strict=True)
    return {"caption": caption, "heads": heads, "rows": list(zip(*columns, strict=True))}
