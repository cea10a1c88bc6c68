"""Everything that the commands print. Users' text goes through `_text`, so it stays text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import to_builtins
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from widemargin.recipe import PreparedModel
from widemargin.recipe.multioutput import members_of
from widemargin.recipe.prediction import Predictor
from widemargin.recipe.reasons import Reasons, direction
from widemargin.recipe.scores import Scores
from widemargin.report import glossary, wording
from widemargin.report.text import printable
from widemargin.tables import Table as DataTable
from widemargin.tables import as_cells

# Beyond these the terminal gets a count, and --json or the report has the rest.
MAX_COLUMNS = 25
MAX_CLASSES = 12

_SIDES = {1: "that raise it", -1: "that lower it"}


def show_training(model: PreparedModel, title: str) -> None:
    """Print what was done with the data, and the scores."""
    summary = model.summary
    _print(_text(title, "bold"))
    if summary.columns:
        _print(_table(*wording.column_table(summary, MAX_COLUMNS)))
    grid = Table.grid(padding=(0, 2))
    for name, fact in wording.facts(model).items():
        grid.add_row(_text(name, "bold"), _text(fact))
        if name in glossary.FACTS:
            grid.add_row("", _text(glossary.FACTS[name], "dim"))
    for note in summary.notes:
        grid.add_row(_text("Note", "bold yellow"), _text(note))
    _print(grid)
    if summary.scores:
        _print("")
        show_scores(model, summary.scores, wording.scored_rows(model))
    if len(summary.scores_by_split) > 1:
        _print(_text("Scores by split", "bold"))
        _print(_text(glossary.BY_SPLIT))
        _print(_table(*wording.split_table(summary), numbers=range(1, 4)))


def show_scores(model: Predictor, scores: Scores, rows: str) -> None:
    """Print the scores on `rows` beside the baseline, and the confusion matrix if it is small."""
    _print(_text(f"Scores on {rows}", "bold"))
    _print(_text(wording.headline(scores)))
    _print(_text(wording.baseline(model, scores)))
    _print(_table(*wording.score_table(model, scores), numbers=range(1, 3)))
    if 0 < len(scores.labels) <= MAX_CLASSES:
        width = max(60 // (len(scores.labels) + 1), 4)
        heads = ("True \\ predicted", *(printable(label, width) for label in scores.labels))
        pairs = zip(scores.labels, scores.confusion, strict=True)
        counts = [(printable(label, 20), *row) for label, row in pairs]
        _print(_table(heads, counts, numbers=range(1, len(heads))))


def show_reasons(model: Predictor, reasons: Reasons, row: int) -> None:
    """Print one row's prediction, and the columns and training rows behind it."""
    name = model.target.name
    pair = None if reasons.against is None else (reasons.prediction, reasons.against)
    if model.target.task == "regression":
        typical, value = (wording.quantity(model, v) for v in (reasons.typical, reasons.decision))
        _print(_text(f"Row {row:,}: {name} is predicted to be {value}", "bold"))
    else:
        verdict = "normal" if reasons.prediction == 1 else "an alarm"
        verdict = f"{name} is predicted to be {reasons.prediction}" if pair else verdict
        _print(_text(f"Row {row:,}: {verdict}", "bold"))
        above, below = (direction(model.target.task, pair, sign) for sign in (1, -1))
        typical, value = map(wording.signed, (reasons.typical, reasons.decision))
        meaning = f"Positive values push {above}, and negative ones {below}."
        _print(_text(f"The decision value is {value}. {meaning}"))
    _print(_text(f"A typical training row gets {typical}."))
    if reasons.columns:
        effect = "Shapley value" if reasons.method == "shapley" else "Effect alone"
        contributions = [
            (
                printable(one.column, 40),
                printable(", ".join(map(repr, one.words)) or one.value or "missing", 40),
                wording.signed(one.contribution),
            )
            for one in reasons.columns
        ]
        _print(_text(glossary.ATTRIBUTIONS[reasons.method]))
        _print(_table(("Column", "Value", effect), contributions, numbers=range(2, 3)))
    _print(_text(glossary.SIMILARITY))
    heads = ("Training rows", printable(name, 30), "Similarity", "Contribution")
    _print(_table(heads, _terms(model, reasons, pair), numbers=range(2, 4)))


def _terms(model: Predictor, reasons: Reasons, pair: Any) -> Iterator[tuple[str, ...]]:
    """The training rows on either side, with remainders and totals, so that the list adds up."""
    for sign, total in ((1, reasons.total_for), (-1, reasons.total_against)):
        listed = [one for one in reasons.neighbours if sign * one.contribution > 0]
        for one in listed:
            label = "" if one.label is None else printable(one.label, 30)
            label = wording.number(one.label) if isinstance(one.label, float) else label
            yield f"  {one.row}", label, f"{one.similarity:.3f}", wording.signed(one.contribution)
        if total:
            rest = total - sum(one.contribution for one in listed)
            yield "  the others", "", "", wording.signed(rest)
            side = (
                direction(model.target.task, pair, sign)
                if model.target.task != "regression"
                else _SIDES[sign]
            )
            yield printable(f"All {side}", 40), "", "", wording.signed(total)
    yield "Intercept", "", "", wording.signed(reasons.intercept)
    yield "Sum", "", "", wording.signed(reasons.decision)


def rounded(model: Any, predictions: DataTable) -> DataTable:
    """Return a table of predictions without the digits that are of no use to a reader."""
    members = members_of(model)
    # The model of each column that holds quantities. The other numbers are scores or probabilities.
    model_of = {
        f"{member.target.name}_{name}" if members[1:] else name: member
        for member in members
        for name in ("prediction", "lower", "upper")
    }
    first = next(at for at, name in enumerate(predictions.columns) if name in model_of)

    def shorten(cells: Any) -> Any:
        values, member = np.asarray(cells.to_arrow()), model_of.get(cells.name)
        if values.dtype.kind != "f" or (member and member.target.classes):
            return cells
        if member is None:
            return as_cells(values.round(3), cells.name)
        short = [float(f"{one:.{wording.significant_digits(member, one)}g}") for one in values]
        return as_cells(np.array(short), cells.name)

    return DataTable([*predictions.cells[:first], *map(shorten, predictions.cells[first:])])


def show_outputs(model: Path | None, report: Path | None) -> None:
    """Say what was written."""
    if report:
        _print(_text(f"Report: {report}"))
    _print(_text(f"Model: {model}" if model else "The model was not saved: --model OUT saves it."))


def training_record(model: Any) -> dict[str, Any]:
    """A training run, for scripts."""
    summary = to_builtins(model.summary)
    target = model.target
    for private in ("scores", "trivial", "validation_score", "scaling_scores"):
        del summary[private]
    record = {"task": target.task, "target": target.name, "classes": target.classes}
    if target.classes:
        record |= {"positive": model.positive_, "threshold": model.threshold_}
    record |= summary | {"scaling": model.transformer.scale}
    return record | scores_record(model.summary.scores) | {"metric": model.summary.metric}


def scores_record(scores: Scores | None) -> dict[str, Any]:
    """Scores, for scripts: the metric that was aimed at, then everything."""
    metric = scores.metric if scores else ""
    return {
        "metric": metric,
        "score": scores and scores.metrics.get(metric),
        "baseline": scores and scores.baseline.get(metric),
        "interval": scores and scores.interval,
        "scores": scores and to_builtins(scores),
    }


def by_target(models: list[Any], records: list[dict[str, Any]]) -> dict[str, Any]:
    """The record of a model's one target, or those of several by their names."""
    if len(records) == 1:
        return records[0]
    names = (model.target.name for model in models)
    return {"targets": dict(zip(names, records, strict=True))}


def print_json(record: dict[str, Any]) -> None:
    """Print strict JSON, in ASCII: what is infinite becomes null."""
    finite = json.loads(json.dumps(record, default=str), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2))


def _table(heads: Sequence[str], rows: Iterable[Sequence[Any]], numbers: range = range(0)) -> Table:
    """A table whose columns at the positions `numbers` are aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=len(heads) > 6)
    for at, head in enumerate(heads):
        table.add_column(_text(head), justify="right" if at in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _text(value: Any, style: str = "") -> Text:
    return Text(printable(value), style)


def _print(item: Any) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 120  # A log is searched by line, so lines should rarely be broken.
    console.print(item, soft_wrap=isinstance(item, Text))
