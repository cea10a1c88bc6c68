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
    Option(help="Whether to stop if most of a column is unreadable, empty or of another size."),
]


def predict(
    model: ModelFile,
    file: DataFile,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="[default: print]")
    ] = None,
    interval: Annotated[
        float | None, Option(metavar="P", help="Add a range that holds this share of true values.")
    ] = None,
    reasons: Annotated[
        int, Option(min=0, metavar="N", help="Add each row's N leading columns.")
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
        stream.writelines(csv_chunks(fitted.predict_batches(batches, interval, reasons)))
        stream.flush()


def evaluate(
    model: ModelFile,
    file: DataFile,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The true values. [default: as in training]")
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="How much each row counts.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Write a report here.")] = None,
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

    check_outputs([report], [model, file, ranges])
    fitted = _load(model, ranges, check_input)
    batches = _read(file, fitted, sheet, header, encoding, decimal, day_first, missing)
    # Only `train` records the target's name. A LIBSVM line starts with its own.
    usual = fitted.target.name if fitted.summary else None
    labelled = (
        (batch.rows, None)
        if fitted.target.task == "anomaly"
        else batch.split(target or usual if batch.labels is None else target)
        for batch in batches
    )
    with blame(file):
        if report:
            scores = _report(fitted, labelled, weights, report, file.name)
        else:
            scores = fitted.evaluate_batches(labelled, weights)
    if json:
        terminal.print_json(terminal.scores_record(scores))
    else:
        terminal.show_scores(fitted, scores, file.name)


def explain(
    model: ModelFile,
    file: DataFile,
    row: Annotated[int, Option(min=1, metavar="N", help="The row; the first row of data is 1.")],
    top: Annotated[int, Option(min=1, metavar="N", help="How many of each to show.")] = 8,
    json: Json = False,
    ranges: RangeFile = None,
    sheet: Sheet = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    day_first: DayFirst = None,
    missing: Missing = None,
) -> None:
    """Show the rows and columns that decide one prediction."""
    from widemargin.cli import terminal

    fitted, passed = _load(model, ranges), 0
    with blame(file):
        for batch in _read(file, fitted, sheet, header, encoding, decimal, day_first, missing):
            if row <= passed + len(batch.rows):
                reasons = fitted.explain(batch.rows, row - 1 - passed, top)
                break
            passed += len(batch.rows)
        else:
            raise ValueError(f"There is no row {row:,}: the file has {passed:,}.")
    if json:
        terminal.print_json(asdict(reasons))
    else:
        terminal.show_reasons(fitted, reasons, row)


def _report(fitted: Any, labelled: Any, weights: str | None, path: Path, title: str) -> Any:
    """Write the report on a file's batches, which it needs all at once, and return the scores."""
    from widemargin.report.evidence import Evidence
    from widemargin.report.page import write_page
    from widemargin.tables.files.reading import joined

    evidence = Evidence.of_rows(fitted, *joined(labelled), weights)
    write_page(fitted, path, title, evidence)
    return evidence.scores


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


def _load(path: Path, ranges: Path | None, check_input: bool = True) -> Any:
    """Read any model file as a model that takes a file's rows."""
    from widemargin.cli.adapter import as_predictor

    model = load_model(path)
    with blame(path):
        return as_predictor(model, ranges, check_input)
