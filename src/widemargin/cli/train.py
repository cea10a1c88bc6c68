"""The commands that make a model."""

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


Scale = Literal[
    "auto",
    "standard",
    "log",
    "range",
    "shared",
    "none",
    "counts",
    "snv",
    "derivative1",
    "derivative2",
    "snv-derivative1",
    "snv-derivative2",
]
ModelOut = Annotated[Path | None, _option("Save the model to this file.", "OUT")]
ReportOut = Annotated[Path | None, _option("Write an HTML report to this file.", "OUT.html")]
Penalty = Annotated[
    float | None,
    _option(
        "The penalty on training errors; larger fits more closely. [default: tuned]",
        "X",
        "-C",
        "-c",
        "--C",
    ),
]
Gamma = Annotated[
    float | None,
    _option("How fast similarity falls with distance. [default: tuned]", "X", "--gamma", "-g"),
]


def train(
    file: DataFile,
    target: Annotated[
        list[str] | None,
        _option("What to predict; repeat it for several targets. [default: last]", "COLUMN"),
    ] = None,
    test: Annotated[
        Path | None, _option("Score on this test set, instead of holding rows out.", "FILE")
    ] = None,
    model: ModelOut = None,
    report: ReportOut = None,
    json: Json = False,
    task: Annotated[
        Literal["classification", "regression", "anomaly"] | None,
        _option("Predict a class or a number, or find unusual rows. [default: by the target]"),
    ] = None,
    column: Annotated[
        list[str] | None,
        _option(
            "Set a column's kind: number, category, date, text, sequence, vector, id or ignore. "
            "Can be repeated.",
            "NAME=KIND",
        ),
    ] = None,
    scale: Annotated[
        Scale,
        _option(
            "How to scale numbers. auto chooses by cross-validation, log compresses long "
            "tails, range is [-1, 1], and shared divides all columns by one factor. counts is for "
            "fingerprints, and snv and the derivatives are for spectra.",
            "NAME",
        ),
    ] = "auto",
    kernel: Annotated[
        Literal["auto", "rbf", "linear", "poly", "sigmoid", "tanimoto", "minmax"],
        _option(
            "How the similarity of two rows is measured. auto chooses a kernel, and learns "
            "a scale for each column."
        ),
    ] = "auto",
    C: Penalty = None,
    gamma: Gamma = None,
    epsilon: Annotated[
        float | None,
        _option("In regression, ignore training errors up to this size. [default: tuned]", "X"),
    ] = None,
    degree: Annotated[int, _option("The degree of the poly kernel.", "N")] = 3,
    coef0: Annotated[float, _option("The constant of the poly and sigmoid kernels.", "X")] = 0.0,
    folds: Annotated[int, _option("The number of cross-validation folds.", "N")] = 5,
    group: Annotated[
        str | None,
        _option(
            "Keep rows with the same value in this column, such as one patient's, on the "
            "same side of every train/test split.",
            "COLUMN",
        ),
    ] = None,
    time: Annotated[
        str | None,
        _option("Train on earlier rows and test on later ones, by this column.", "COLUMN"),
    ] = None,
    time_order: Annotated[
        bool, _option("Like --time, by the order of the rows in the file.", None, "--time-order")
    ] = False,
    split: Annotated[
        Literal["auto", "random"],
        _option(
            "auto looks for related rows, such as replicates, and reports the score with and "
            "without relatives in the training set. random only splits at random."
        ),
    ] = "auto",
    weights: Annotated[
        str | None, _option("The column that holds each row's weight.", "COLUMN")
    ] = None,
    metric: Annotated[
        str | None,
        _option(
            "The score to optimise: accuracy, balanced_accuracy, f1_macro, roc_auc or cost for "
            "classes, and r2, rmse or mae for regression.",
            "NAME",
        ),
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        _option(
            "What a mistake on each class costs: LABEL=COST (can be repeated), balanced, none, "
            "or auto, which balances the classes if one dominates. [default: auto]",
            "HOW",
        ),
    ] = None,
    positive: Annotated[
        str | None,
        _option("Of two classes, the one to detect. [default: yes, 1, or the rarer]", "LABEL"),
    ] = None,
    threshold: Annotated[
        float | None,
        _option(
            "Predict the positive class if its probability is at least P. "
            "[default: set by the class weights]",
            "P",
        ),
    ] = None,
    probability: Annotated[
        bool, _option("Estimate each class's probability.", None, "--probability")
    ] = False,
    false_alarms: Annotated[
        float,
        _option("With --task anomaly, the share of normal rows that may be flagged.", "SHARE"),
    ] = 0.01,
    permutations: Annotated[
        int, _option("Add a p-value, from a permutation test with this many permutations.", "N")
    ] = 0,
    landmarks: Annotated[
        bool | None,
        _option(
            "Fit a faster, approximate model on a sample of rows (landmarks), or the exact "
            "one. [default: exact unless that is too slow]",
            None,
            "--landmarks/--exact",
        ),
    ] = None,
    n_landmarks: Annotated[int | None, _option("How many landmarks to use.", "N")] = None,
    device: Annotated[str | None, _option("Fit on this device, such as cuda.", "NAME")] = None,
    scheduler: Annotated[
        str | None, _option("Train on the Dask cluster at this address.", "ADDRESS")
    ] = None,
    max_time: Annotated[
        float | None, _option("Shorten the tuning to finish in about this time.", "SECONDS")
    ] = None,
    seed: Annotated[int, _option("The random seed. The same seed gives the same model.", "N")] = 0,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of threads. [default: all cores]")
    ] = None,
    sheet: Sheet = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    day_first: DayFirst = None,
    missing: Missing = None,
) -> None:
    """Train and tune a model on a data file, and score it on held-out rows."""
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
        verbose=True,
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
    """Train on a generated table of patients, and write a report."""
    from widemargin.cli.example import patients

    check_outputs([model, report], [])
    table = patients()
    fitted = wm.train(table, "cured", C=C, gamma=gamma, verbose=True)
    _deliver(fitted, "Which patients does the drug cure?", table, model, report, json)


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
