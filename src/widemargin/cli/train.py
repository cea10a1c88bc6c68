"""The commands that make a model."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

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
    Sheet,
    blame,
    check_outputs,
)


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help)


ModelOut = Annotated[Path | None, _option("Save the model here.", "OUT")]
ReportOut = Annotated[Path | None, _option("Write a report here.", "OUT.html")]
Penalty = Annotated[float | None, _option("The penalty. [default: tuned]", "X", "-C", "-c", "--C")]
Gamma = Annotated[
    float | None, _option("The kernel's gamma. [default: tuned]", "X", "--gamma", "-g")
]


def train(
    file: DataFile,
    target: Annotated[
        list[str] | None,
        _option("What to predict; repeat it for several targets. [default: last]", "COLUMN"),
    ] = None,
    test: Annotated[
        Path | None, _option("Score on this file, not on held-out rows.", "FILE")
    ] = None,
    model: ModelOut = None,
    report: ReportOut = None,
    json: Json = False,
    task: Annotated[
        Literal["classification", "regression", "anomaly"] | None, _option("[default: detected]")
    ] = None,
    column: Annotated[
        list[str] | None,
        _option(
            "Treat a column as number, category, date, text, sequence, id or ignore.", "NAME=KIND"
        ),
    ] = None,
    scale: Annotated[
        Literal["auto", "standard", "log", "range", "shared", "none"],
        _option("How to scale numbers: auto chooses by validation, range is [-1, 1]."),
    ] = "auto",
    kernel: Annotated[
        Literal["auto", "rbf", "linear", "poly", "sigmoid"],
        _option("auto also learns a scale for each column."),
    ] = "auto",
    C: Penalty = None,
    gamma: Gamma = None,
    epsilon: Annotated[
        float | None, _option("The error that regression ignores, in the target's units.", "X")
    ] = None,
    degree: Annotated[int, _option("The degree of the poly kernel.", "N")] = 3,
    coef0: Annotated[float, _option("The constant of the poly and sigmoid kernels.", "X")] = 0.0,
    folds: Annotated[int, _option("The number of cross-validation folds.", "N")] = 5,
    group: Annotated[
        str | None, _option("Keep rows that share this column's value in one fold.", "COLUMN")
    ] = None,
    time: Annotated[
        str | None, _option("Always score on rows that are later by this column.", "COLUMN")
    ] = None,
    time_order: Annotated[
        bool, _option("Always score on rows that are later in the file.", None, "--time-order")
    ] = False,
    split: Annotated[
        Literal["auto", "random"],
        _option("auto also scores on new subjects or later rows, if that makes a difference."),
    ] = "auto",
    weights: Annotated[str | None, _option("How much each row counts.", "COLUMN")] = None,
    metric: Annotated[
        str | None,
        _option(
            "Aim at accuracy, balanced_accuracy, f1_macro, roc_auc, cost; r2, rmse or mae.", "NAME"
        ),
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        _option("What mistakes cost: auto, balanced, none, or LABEL=COST. [default: auto]", "HOW"),
    ] = None,
    positive: Annotated[
        str | None, _option("The class to look for. [default: yes, 1, or the rarer]", "LABEL")
    ] = None,
    threshold: Annotated[
        float | None, _option("Predict that class from this probability. [default: by cost]", "P")
    ] = None,
    probability: Annotated[
        bool, _option("Estimate each class's probability.", None, "--probability")
    ] = False,
    false_alarms: Annotated[
        float, _option("With --task anomaly, the share of normal rows to raise an alarm.", "SHARE")
    ] = 0.01,
    permutations: Annotated[
        int, _option("Add a p-value, from a permutation test with this many permutations.", "N")
    ] = 0,
    landmarks: Annotated[
        bool | None,
        _option(
            "Approximate, or fit exactly. [default: exact unless that is too slow]",
            None,
            "--landmarks/--exact",
        ),
    ] = None,
    n_landmarks: Annotated[int | None, _option("How many landmarks to use.", "N")] = None,
    device: Annotated[str | None, _option("Fit on this device, such as cuda.", "NAME")] = None,
    scheduler: Annotated[str | None, _option("Work on this Dask cluster.", "ADDRESS")] = None,
    max_time: Annotated[float | None, _option("Cut the search short in time.", "SECONDS")] = None,
    seed: Annotated[int, _option("The same seed gives the same model.", "N")] = 0,
    threads: Annotated[int | None, Option(min=1, metavar="N", help="[default: all cores]")] = None,
    sheet: Sheet = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    day_first: DayFirst = None,
    missing: Missing = None,
) -> None:
    """Prepare a file, tune a model, and score it."""
    check_outputs([model, report], [file, test])
    if time and time_order:
        raise ValueError("Give --time or --time-order, not both.")
    reading: dict[str, Any] = {"sheet": sheet, "header": header, "encoding": encoding}
    reading |= {"decimal": decimal, "day_first": day_first, "missing": missing}
    y: Any
    with blame(file):
        X, y = wm.io.read_data(file, target[0] if target else None, **reading)
    has_target = task != "anomaly"
    if not has_target and target is None and hasattr(X, "with_columns"):
        X = X.with_columns([y])  # The last column is one like any other.
    test_data: Any = None
    if test:
        with blame(test):
            test_data = wm.io.read_data(test, y.name, like=X, **reading)
        if not has_target and hasattr(X, "with_columns"):
            test_data = test_data[0].with_columns([test_data[1]]), None
    scored = test_data[0] if test_data else X
    if target and len(target) > 1:
        X, y = _with_targets(X, y, target)
        test_data = test_data and _with_targets(test_data[0], test_data[1], target)
    fitted = wm.train(
        X,
        y,
        sample_weight=weights,
        test=test_data,
        groups=group,
        order=time or time_order or None,
        split=split,
        task=task,
        columns=dict(_pair(text, "--column", "NAME=KIND") for text in column or []),
        scale=scale,
        kernel=kernel,
        C=C,
        gamma=gamma,
        epsilon=epsilon,
        degree=degree,
        coef0=coef0,
        folds=folds,
        metric=metric,
        class_weight=_class_weight(class_weight or ["auto"]),
        positive=positive,
        threshold=threshold,
        probability=probability,
        false_alarms=false_alarms,
        n_permutations=permutations,
        landmarks=landmarks,
        n_landmarks=n_landmarks,
        device=device,
        scheduler=scheduler,
        max_time=max_time,
        n_jobs=threads,
        random_state=seed,
        verbose=sys.stderr.isatty(),
    )
    if has_target and target is None and fitted.summary.columns:
        fitted.summary.notes.insert(0, "The target is the last column; --target names another.")
    _deliver(fitted, file.name, scored, model, report, json)


def demo(
    model: ModelOut = None,
    report: ReportOut = Path("widemargin-demo.html"),
    json: Json = False,
    C: Penalty = None,
    gamma: Gamma = None,
) -> None:
    """Train on handwritten digits, and write a report."""
    from sklearn.datasets import load_digits

    check_outputs([model, report], [])
    X, y = load_digits(return_X_y=True)
    fitted = wm.train(X, y, C=C, gamma=gamma, verbose=sys.stderr.isatty())
    fitted.target.name = "digit"
    _deliver(fitted, "Handwritten digits", X, model, report, json)


def _deliver(
    fitted: Any, title: str, scored: Any, model: Path | None, report: Path | None, json: bool
) -> None:
    """Save first, so that the model survives whatever happens to the report."""
    from widemargin.cli import terminal
    from widemargin.recipe.multioutput import members_of

    if model:
        wm.save(fitted, model)
    members = members_of(fitted)
    for member in members if not json else ():
        terminal.show_training(member, f"{title}: {member.target.name}" if members[1:] else title)
    if report:
        from widemargin.report.evidence import Evidence
        from widemargin.report.page import write_page

        write_page([(one, Evidence.of_training(one, scored)) for one in members], report, title)
    if json:
        record = terminal.by_target(members, list(map(terminal.training_record, members)))
        terminal.print_json(record | {"model": model, "report": report})
    else:
        terminal.show_outputs(model, report)


def _with_targets(X: Any, first: Any, names: list[str]) -> tuple[Any, Any]:
    """Return the table without the other targets, and a table of them all."""
    from widemargin.tables import Table, as_table

    columns = [first]
    for name in names[1:]:
        X, cells = as_table(X).split_off(name)
        columns.append(cells)
    return X, Table(columns)


def _pair(text: str, flag: str, form: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise ValueError(f"{flag} takes {form}, not {text!r}.")
    return name, value


def _class_weight(texts: list[str]) -> Any:
    if texts in (["auto"], ["balanced"], ["none"]):
        return None if texts == ["none"] else texts[0]
    form = "auto, balanced, none or LABEL=WEIGHT"
    pairs = [_pair(text, "--class-weight", form) for text in texts]
    try:
        return {label: float(weight) for label, weight in pairs}
    except ValueError as error:
        raise ValueError(f"--class-weight takes {form}: {error}.") from None
