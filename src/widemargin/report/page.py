"""One self-contained HTML page about a model. It has no script and fetches nothing.

It opens with what its reader must decide: how good the model is and what speaks against that,
where to put the threshold, what drives it and where it fails. How it was made comes last.
"""

import os
from importlib.resources import files
from typing import Any

import jinja2
from jinja2.runtime import Markup

import widemargin
from widemargin.io import atomic_write
from widemargin.recipe import AutoMultiOutput, PreparedModel
from widemargin.recipe.multioutput import members_of
from widemargin.recipe.prediction import Predictor
from widemargin.report import figures, glossary, mistakes, performance, wording
from widemargin.report.effects import Effects
from widemargin.report.evidence import Evidence
from widemargin.report.sections import Section
from widemargin.report.text import printable

MAX_COLUMNS = 50

_METHODS = {
    "shapley": "its Shapley values, which divide each prediction among the columns",
    "swap": "what is lost when it is replaced by other rows' values",
}


def write_report(
    model: PreparedModel | AutoMultiOutput,
    path: str | os.PathLike[str],
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    title: str | None = None,
) -> None:
    """Write a page that says how good a model is, what drives it and where it fails.

    Parameters
    ----------
    model : PreparedModel or AutoMultiOutput
        The result of `widemargin.train`, or a fitted Auto estimator.
    path : str or path-like
    X, y : optional
        Rows to score, as for ``model.evaluate``. By default those that training held out, which a
        model no longer has once it is saved and loaded.
    sample_weight : str or array-like of shape (n_rows,), optional
    title : str, optional
    """
    if not isinstance(model, PreparedModel | AutoMultiOutput):
        raise TypeError(
            f"A report needs a model from widemargin.train, not {type(model).__name__}."
        )
    members = members_of(model)
    if X is None:
        evidence = [Evidence.of_training(member) for member in members]
    elif isinstance(model, AutoMultiOutput):
        evidence = [Evidence.of_rows(*part, sample_weight) for part in model.labelled(X, y)]
    else:
        y = model.target.name if y is None else y
        evidence = [Evidence.of_rows(model, X, y, sample_weight)]
    names = ", ".join(member.target.name for member in members)
    write_page(list(zip(members, evidence, strict=True)), path, title or names or "Anomalies")


def write_page(
    parts: list[tuple[Predictor, Evidence | None]], path: str | os.PathLike[str], title: str
) -> None:
    """Write the page for the model of each target, with its scored rows if it has any."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_made_printable)
    whole, part = (
        environment.from_string(files(__package__).joinpath(name).read_text(encoding="utf-8"))
        for name in ("page.html", "model.html")
    )
    bodies = [
        part.render(_content(model, rows, f"{title}: {model.target.name}" if parts[1:] else title))
        for model, rows in parts
    ]
    page = whole.render(title=title, bodies=map(Markup, bodies))
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))


def _content(model: Predictor, evidence: Evidence | None, title: str) -> dict[str, Any]:
    scores = evidence.scores if evidence else model.summary.scores
    content: dict[str, Any] = {
        "title": title,
        "purpose": "finds unusual rows"
        if model.target.task == "anomaly"
        else f"predicts {model.target.name!r}",
        "is_anomaly": model.target.task == "anomaly",
        "version": widemargin.__version__,
        "facts": wording.facts(model),
        "meanings": glossary.FACTS,
        "doubts": evidence.doubts() if evidence else model.summary.notes,
        "columns": _columns(model),
    }
    if scores:
        content |= {
            "scores": wording.score_table(model, scores)[1],
            "source": evidence.source if evidence else wording.scored_rows(model),
            "baseline": wording.baseline(model, scores),
            "certainty": wording.headline(scores),
            "n_labels": len(scores.labels),
            "confusion": mistakes.confusion(scores),
        }
    if model.summary and len(model.summary.scores_by_split) > 1:
        heads, rows = wording.split_table(model.summary)
        content["splits"] = Section(
            "splits", "Scores by split", glossary.BY_SPLIT, "", heads, rows, range(1, 4), wide=True
        )
    if evidence:
        content |= _from_rows(evidence)
    return content


def _made_printable(value: Any) -> Any:
    """Every value passes here and is then escaped, so no line of the template can forget to."""
    return value if hasattr(value, "__html__") else printable(value)


def _from_rows(evidence: Evidence) -> dict[str, Any]:
    effects = Effects.of(evidence)
    importance = effects.importance
    largest = max(importance.values(), default=0)
    return {
        "performance": list(performance.sections(evidence)),
        "effects": [
            (
                printable(name, 40),
                wording.percent(size),
                round(100 * size / largest),
                effects.direction(name),
            )
            for name, size in list(importance.items())[: wording.LEADING_COLUMNS]
            if size > 0
        ],
        "method": _METHODS[effects.shares.method],
        "details": [mistakes.worst_rows(evidence), *figures.pictures(evidence, importance)],
    }


def _columns(model: Predictor) -> Section | None:
    if not (model.summary and model.summary.columns):
        return None
    heads, rows = wording.column_table(model.summary, MAX_COLUMNS)
    return Section("columns", "Columns", heads=heads, rows=rows, wide=True)
