"""The commands that use a saved model."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import widemargin as wm
from widemargin.cli.files import (
    DataFile,
    DayFirst,
    Decimal,
    Encoding,
    Header,
    Json,
    Missing,
    ModelFile,
    RangeFile,
    Sheet,
    blame,
    check_outputs,
    load_model,
)

CheckInput = Annotated[
    bool,
    Option(
        help="Stop if most of a column is unreadable, newly missing, or ten times too large "
        "or too small."
    ),
]


def predict(
    model: ModelFile,
    file: DataFile,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT.csv", help="Write to this file. [default: print]"),
    ] = None,
    interval: Annotated[
        float | None,
        Option(
            metavar="P", help="In regression, add a prediction interval at this level, such as 0.9."
        ),
    ] = None,
    reasons: Annotated[
        int, Option(min=0, metavar="N", help="Add the N columns that most affect each prediction.")
    ] = 0,
    check_input: CheckInput = True,
    ranges: RangeFile = None,
    sheet: Sheet = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    day_first: DayFirst = None,
    missing: Missing = None,
) -> None:
    """Write a prediction for each row of a file, as CSV."""
    from widemargin.tables.files.writer import csv_chunks

    check_outputs([output], [model, file, ranges])
    fitted = _load(model, ranges, check_input)
    batches = _read(file, fitted, sheet, header, encoding, decimal, day_first, missing)
    destination = wm.io.atomic_write(output) if output else nullcontext(sys.stdout.buffer)
    with blame(file), destination as stream:
        tables = fitted.predict_batches(batches, interval, reasons)
        if stream.isatty():  # Files and pipes keep every digit, since programs read them.
            from widemargin.cli.terminal import rounded

            tables = (rounded(fitted, table) for table in tables)
        stream.writelines(csv_chunks(tables))
        stream.flush()


def evaluate(
    model: ModelFile,
    file: DataFile,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column of true values. [default: as in training]"),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that holds each row's weight.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Write an HTML report to this file.")
    ] = None,
    json: Json = False,
    check_input: CheckInput = True,
    ranges: RangeFile = None,
    sheet: Sheet = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    day_first: DayFirst = None,
    missing: Missing = None,
) -> None:
    """Score a model on a labelled file."""
    from widemargin.cli import terminal
    from widemargin.tables import find_columns

    check_outputs([report], [model, file, ranges])
    members = _members(model, ranges, check_input)
    if target and len(members) > 1:
        (name,) = find_columns([target], [member.target.name for member in members])
        members = [member for member in members if member.target.name == name]
    found = []
    for member in members:
        batches = _read(file, member, sheet, header, encoding, decimal, day_first, missing)
        with blame(file):
            found.append(_score(member, _labelled(member, batches, target), weights, bool(report)))
    if report:
        from widemargin.report.page import write_page

        pairs = zip(members, found, strict=True)
        write_page([(member, evidence) for member, (_, evidence) in pairs], report, file.name)
    if json:
        records = [terminal.scores_record(scores) for scores, _ in found]
        terminal.print_json(terminal.by_target(members, records))
    for member, (scores, _) in zip(members, found, strict=True) if not json else ():
        rows = f"{file.name}, for {member.target.name}" if members[1:] else file.name
        terminal.show_scores(member, scores, rows)


def explain(
    model: ModelFile,
    file: DataFile,
    row: Annotated[
        int, Option(min=1, metavar="N", help="The row to explain. The first data row is 1.")
    ],
    top: Annotated[
        int, Option(min=1, metavar="N", help="How many columns and training rows to list.")
    ] = 8,
    json: Json = False,
    ranges: RangeFile = None,
    sheet: Sheet = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    day_first: DayFirst = None,
    missing: Missing = None,
) -> None:
    """Show the columns and the training rows that decide one prediction."""
    from widemargin.cli import terminal

    members, passed = _members(model, ranges), 0
    with blame(file):
        for batch in _read(file, members[0], sheet, header, encoding, decimal, day_first, missing):
            if row <= passed + len(batch.rows):
                found = [member.explain(batch.rows, row - 1 - passed, top) for member in members]
                break
            passed += len(batch.rows)
        else:
            raise ValueError(f"There is no row {row:,}: the file has {passed:,}.")
    if json:
        terminal.print_json(terminal.by_target(members, [asdict(reasons) for reasons in found]))
    for member, reasons in zip(members, found, strict=True) if not json else ():
        terminal.show_reasons(member, reasons, row)


def _labelled(fitted: Any, batches: Iterator[Any], target: str | None) -> Iterator[Any]:
    """Yield each batch as X and y."""
    # Only `train` records the target's name. A LIBSVM line starts with its own.
    usual = fitted.target.name if fitted.summary else None
    for batch in batches:
        if fitted.target.task == "anomaly":
            yield batch.rows, None
        else:
            yield batch.split(target or usual if batch.labels is None else target)


def _score(fitted: Any, labelled: Any, weights: str | None, for_report: bool) -> tuple[Any, Any]:
    """Return the scores, and for a report its evidence, which needs all the batches at once."""
    if not for_report:
        return fitted.evaluate_batches(labelled, weights), None
    from widemargin.report.evidence import Evidence
    from widemargin.tables.files.reading import joined

    evidence = Evidence.of_rows(fitted, *joined(labelled), weights)
    return evidence.scores, evidence


def _read(file: Path, fitted: Any, *reading: Any) -> Iterator[Any]:
    """Yield the batches of a file for a model. The options are in every command's order."""
    names = ("sheet", "header", "encoding", "decimal", "day_first", "missing")
    batches = wm.io.read_batches(file, like=fitted, **dict(zip(names, reading, strict=True)))
    # The next batch is read while this one is scored. The context holds how messages spell options.
    take = partial(copy_context().run, lambda: next(batches, None))
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(take)
        while (batch := coming.result()) is not None:
            coming = reader.submit(take)
            yield batch


def _members(path: Path, ranges: Path | None, check_input: bool = True) -> list[Any]:
    """Read a model file as a model for each of its targets."""
    from widemargin.recipe.multioutput import members_of

    return members_of(_load(path, ranges, check_input))


def _load(path: Path, ranges: Path | None, check_input: bool = True) -> Any:
    """Read any model file as a model that takes a file's rows."""
    from widemargin.cli.adapter import as_predictor

    model = load_model(path)
    with blame(path):
        return as_predictor(model, ranges, check_input)
