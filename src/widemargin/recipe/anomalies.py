"""Training an anomaly model that raises the asked fraction of false alarms.

A one-class SVM's ν bounds the fraction of its training rows that it rejects, but says little about
new rows. So the SVM only ranks here. The threshold is a quantile of out-of-fold scores, which new
normal rows fall below as often as validation rows did (Bates et al., 2023, "Testing for outliers
with conformal p-values").
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs
from sklearn.exceptions import ConvergenceWarning

from widemargin.arrays import has_unit_rows
from widemargin.estimators import KernelWarning, OneClassSVM
from widemargin.messages import muted, option
from widemargin.recipe.audit import Finding, check_values, left_out
from widemargin.recipe.backend import Backend, open_backend
from widemargin.recipe.dataset import Dataset, group_codes
from widemargin.recipe.density import choose_gamma, log_sums
from widemargin.recipe.dependence import MANY_LEVELS, Scheme
from widemargin.recipe.holdout import Holdout, held_out_rows, read_test_set
from widemargin.recipe.novelty import FALSE_MARKS, Novelty
from widemargin.recipe.scores import measure
from widemargin.recipe.state import Background, FittedState
from widemargin.recipe.summary import Summary, column_uses
from widemargin.runtime import Deadline
from widemargin.tables import Column, Matrix, TableTransformer
from widemargin.tables.columns import STEPS_OF_ONE, infer_column, is_named_id
from widemargin.tables.scaling import Method

# Detection hardly depends on ν at the chosen gamma, and a small one keeps the model small.
NU = 0.1
# More rows than these hardly sharpen the picture of what is normal, or the threshold.
FIT_ROWS = 5_000
THRESHOLD_ROWS = 50_000
# However many alarms are asked for, at least half of the rows show what is normal.
MAX_TRIMMED = 0.5
# The threshold must be a float64 above zero, whose logarithm ends at about -708.
MIN_LOG = -600.0
# A time needs this many different values to be split by.
MIN_MOMENTS = 6


def train_anomalies(
    dataset: Dataset, test: Any, deadline: Deadline
) -> tuple[FittedState, Holdout | None]:
    """Train, and count the alarms on rows that set neither the model nor its threshold."""
    options = dataset.options
    changing = list(_changing_columns(dataset))
    findings = [
        *(finding for finding, _ in changing),
        *_constant_columns(dataset),
        *check_values(dataset),
    ]
    notes = [finding.note for finding in findings if finding.note]
    scheme = Scheme.given(dataset)
    if changing and scheme.label == "random" and options.split == "auto":
        scheme = changing[0][1]
        notes.append(
            f"The threshold is set for {scheme.test_rows}, since rows that {scheme.relatives} may "
            f"be alike. If your next rows are related to these, pass {option('split', 'random')}."
        )
    dataset = replace(dataset.with_columns(left_out(findings)), splitter=scheme.splitter)

    test_set = None if test is None else read_test_set(dataset, test)
    with open_backend(dataset) as backend:
        state = _fit(dataset, backend, deadline)
        holdout = Holdout.of(state, test_set, None) if test_set else None
        if not (test_set or deadline.expired()) and (folds := scheme.splitter.test_folds()[-1:]):
            scored = _fit(dataset[folds[0][0]], backend, deadline)
            holdout = Holdout.of(scored, held_out_rows(dataset, scheme, folds), scheme)

    n_units = len(np.unique(scheme.splitter.groups))
    if options.false_alarms * (n_units + 1) < 1:
        notes.append(
            f"{n_units:,} rows cannot set a threshold for {100 * options.false_alarms:g}% of false "
            f"alarms. Expect about 1 in {n_units + 1:,}."
        )
    summary = Summary(
        n_rows=len(dataset),
        n_features=state.estimator.n_features_in_,
        columns=column_uses(state.transformer, dataset.rows),
        kernel="rbf",
        parameters={"gamma": float(state.estimator.gamma)},
        metric="alarm_rate",
        n_centres=len(state.support_rows),
        trivial=float(options.false_alarms),
        notes=notes + ["No rows could be held out to count the false alarms on."] * (not holdout),
    )
    if holdout:
        scores = measure(
            holdout.test_set, holdout.predictions, None, summary.trivial, summary.metric
        )
        summary = summary.with_scores({holdout.label: scores}, holdout.description)
    return structs.replace(state, summary=summary), holdout


def _changing_columns(dataset: Dataset) -> Iterator[tuple[Finding, Scheme]]:
    """Yield the times, counters and named entities, each with the split that it calls for.

    Every new row has a later time, and that must not raise an alarm. No target can show whether
    such a column matters, so only dates, numbers that keep counting up and named ids are found.
    """
    for column in dataset.used_columns:
        name = column.name
        if column.kind == "date":
            cycles = [part for part in column.parts if part != "time"]
            replacement = structs.replace(column, parts=cycles, note="every new row is later")
            if len(np.unique(times := dataset.numbers_of(name))) >= MIN_MOMENTS:
                yield Finding(column=replacement), Scheme.by_time(dataset, name, times)
        elif column.declared or len(dataset.used_columns) == 1:
            continue
        elif column.kind == "number" and (column.is_time or _counts_up(dataset.numbers_of(name))):
            remedy = option("columns", {name: "number"})
            note = f"{name!r} counts up, so it is not watched. To watch it, pass {remedy}."
            finding = Finding(note * (not column.is_time), Column(name, "id", "it orders the rows"))
            yield finding, Scheme.by_time(dataset, name, dataset.numbers_of(name))
        elif column.kind == "category" and (
            is_named_id(name) or name == dataset.arguments.get("groups")
        ):
            groups = group_codes(dataset.data[name])[dataset.positions]
            if len(np.unique(groups)) > MANY_LEVELS or name == dataset.arguments.get("groups"):
                finding = Finding(column=Column(name, "id", "it names an entity"))
                yield finding, Scheme.by_groups(dataset, name, groups)


def _counts_up(values: np.ndarray) -> bool:
    """Return whether numbers never fall, and are all different and whole or rise by one step."""
    steps = np.diff(values)
    if not (steps >= 0).all() or np.count_nonzero(steps) < 2 * MIN_MOMENTS:
        return False
    is_regular = np.mean(np.isclose(steps[steps > 0], np.median(steps[steps > 0]))) >= STEPS_OF_ONE
    return bool(is_regular or (steps.all() and not (values % 1).any()))


def _constant_columns(dataset: Dataset) -> Iterator[Finding]:
    """A column that never varied is of no use to a prediction, but a change in it is an anomaly."""
    for column in dataset.schema.columns:
        cells = dataset.data[column.name]
        if column.note == "the same in every row":
            watched = infer_column(cells, "category" if cells.floats is None else "number", None)
            yield Finding(column=structs.replace(watched, note=column.note, declared=False))


def _fit(dataset: Dataset, backend: Backend, deadline: Deadline) -> FittedState:
    """Return the model of these rows, with its threshold."""
    options, sample = dataset.options, dataset.sample(FIT_ROWS)
    transformer = _fit_transformer(dataset)
    features = transformer.encode(sample.rows)
    gamma = options.gamma or choose_gamma(features)
    svm = _fit_svm(sample, gamma, features, backend)
    log_threshold = _log_threshold(dataset.sample(THRESHOLD_ROWS), gamma, deadline)
    if log_threshold is None:  # With nothing to validate on, every training row is normal.
        log_threshold = _log_densities(svm, features).min() - 1
    support_rows = sample.positions[svm.support_]
    novelty = Novelty.fit(
        dataset,
        transformer,
        transformer.encode(dataset.rows),
        np.searchsorted(dataset.positions, support_rows),
        min(FALSE_MARKS, options.false_alarms / 4),
    )
    return FittedState(
        transformer=transformer,
        target=dataset.target,
        estimator=svm,
        support_rows=support_rows,
        background=Background.of(features, options.seed),
        alarm_threshold=math.exp(max(log_threshold, MIN_LOG)) * float(svm.dual_coef_.sum()),
        novelty=novelty,
    )


def _log_threshold(dataset: Dataset, gamma: float, deadline: Deadline) -> float | None:
    """Return the out-of-fold score that the asked fraction of new rows will fall below."""
    scores, weights = [], []
    for train, test in reversed(dataset.splitter.folds(dataset.options.folds)):
        transformer, sample = _fit_transformer(dataset[train]), dataset[train].sample(FIT_ROWS)
        svm = _fit_svm(sample, gamma, transformer.encode(sample.rows), lambda features: features)
        scores.append(_log_densities(svm, transformer.encode(dataset.rows[test])))
        weights.append(dataset.sample_weight[test])
        if deadline.expired():
            break
    if not scores:
        return None
    order = np.argsort(np.concatenate(scores))
    ascending, counts = np.concatenate(scores)[order], np.concatenate(weights)[order]
    # A new row is below the k-th lowest of n scores with the probability k / (n + 1).
    fractions = np.cumsum(counts) / (counts.sum() + counts.mean())
    return float(np.interp(dataset.options.false_alarms, fractions, ascending))


def _fit_transformer(dataset: Dataset) -> TableTransformer:
    usual: Method = "none" if has_unit_rows(dataset.rows.numbers) else "standard"
    method = usual if dataset.options.scale == "auto" else dataset.options.scale
    return dataset.fit_transformer(method, use_text=not dataset.text_is_optional)


def _fit_svm(dataset: Dataset, gamma: float, features: Matrix, backend: Backend) -> OneClassSVM:
    """Fit to all but the oddest rows, as many as should raise an alarm.

    A support vector always resembles itself. So an anomaly among the training rows would otherwise
    pass for normal, and so would its like later on.
    """
    placed, weights = backend(features), dataset.sample_weight / dataset.sample_weight.mean()
    svm = OneClassSVM(gamma=gamma, nu=NU, n_jobs=dataset.options.n_jobs)
    with muted(KernelWarning, ConvergenceWarning):  # The threshold allows for any such fault.
        svm.fit(placed, sample_weight=weights)
        from_others = np.exp(log_sums(svm.expansion_, features))
        from_others[svm.support_] -= svm.expansion_.coefficients.toarray()[:, 0]
        n_odd = int(min(dataset.options.false_alarms, MAX_TRIMMED) * len(dataset))
        if n_odd:
            weights[np.argsort(from_others, kind="stable")[:n_odd]] = 0
            svm.fit(placed, sample_weight=weights)
    return svm


def _log_densities(svm: OneClassSVM, features: Matrix) -> np.ndarray:
    """Return scores that models of any number of rows share: the coefficients then sum to 1."""
    return log_sums(svm.expansion_, features) - math.log(svm.expansion_.coefficients.sum())
