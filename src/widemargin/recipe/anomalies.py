"""Anomaly detection that raises the asked share of false alarms.

A one-class SVM's ν bounds the share of its own rows that it rejects, and says little of new rows.
So the SVM only ranks here. Its threshold is the quantile of out-of-fold scores, which new normal
rows fall below as often as validated ones did (Bates et al., 2023, "Testing for outliers with
conformal p-values"). The threshold takes the place of the intercept.
"""

import math
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators import KernelWarning, OneClassSVM
from widemargin.messages import muted
from widemargin.recipe.density import choose_gamma, log_sums
from widemargin.recipe.judging import Trial, held_out_judge, test_judge, with_scores
from widemargin.recipe.parts import Background, Parts
from widemargin.recipe.placement import Place, workplace
from widemargin.recipe.problem import Problem
from widemargin.recipe.summary import Summary, column_uses
from widemargin.runtime import Deadline
from widemargin.tables import Encoder, Matrix
from widemargin.tables.scaling import Method, has_unit_rows

# Detection hardly depends on ν at the chosen gamma, and a small one keeps the model small.
NU = 0.1
# More rows than these hardly sharpen the picture of what is normal, or the threshold.
FIT_ROWS = 5_000
THRESHOLD_ROWS = 50_000
# However many alarms are asked for, at least half of the rows show what is normal.
MOST_TRIMMED = 0.5
# The threshold must be a float64 above zero, whose logarithm ends at about -708.
LOWEST_LOG = -600.0


def run(problem: Problem, test: Any, deadline: Deadline, wrap: Any) -> tuple[Parts, Trial | None]:
    """Train, and count the alarms on rows that set neither the model nor its threshold."""
    options = problem.options
    judge = None if test is None else test_judge(problem, test)
    with workplace(problem) as place:
        parts = scored = _fit(problem, np.arange(len(problem.y)), place, deadline)
        if judge is None and not deadline.expired() and (split := problem.splitter.hold_out()):
            scored = _fit(problem, split[0], place, deadline)
            judge = held_out_judge(problem, split[1])
    n_rows = len(np.unique(problem.splitter.groups))
    if options.false_alarms * (n_rows + 1) < 1:
        problem.notes.append(
            f"{n_rows:,} rows cannot set a threshold for {100 * options.false_alarms:g}% of false "
            f"alarms. Expect about 1 in {n_rows + 1:,}."
        )
    if judge is None:
        problem.notes.append("No rows could be held out to count the false alarms on.")
        return parts, None
    predictions = scored.assess(scored.encoder.apply(judge.rows), probabilities=False)
    return with_scores(parts, wrap(scored), judge, predictions, None)


def _fit(problem: Problem, rows: np.ndarray, place: Place, deadline: Deadline) -> Parts:
    """The model of `rows`, with its threshold."""
    options, splitter = problem.options, problem.splitter
    sample = splitter.sample(rows, FIT_ROWS)
    encoder = _encoder(problem, rows)
    features = encoder.apply(problem.rows[sample])
    gamma = options.gamma or choose_gamma(features)
    estimator = _machine(problem, gamma, features, sample, place)
    log_share = _threshold(problem, splitter.sample(rows, THRESHOLD_ROWS), gamma, deadline)
    if log_share is None:  # With nothing to validate on, every training row is taken for normal.
        log_share = _log_shares(estimator, features).min() - 1
    threshold = math.exp(max(log_share, LOWEST_LOG)) * estimator.expansion_.coefficients.sum()
    estimator.expansion_.intercept[:] = -threshold
    summary = Summary(
        n_rows=len(rows),
        n_features=features.shape[1],
        columns=column_uses(problem.schema, encoder, problem.rows[rows]),
        kernel="rbf",
        parameters={"gamma": float(gamma)},
        tuned=[],
        metric="alarm_rate",
        validation_score=None,
        scaling_scores={},
        n_centres=len(estimator.support_),
        landmarks=False,
        trivial=float(options.false_alarms),
        scores=None,
        scored_on="",
        notes=problem.notes,
    )
    background = Background.of(features, options.random_state)
    support_rows = problem.positions[sample][estimator.support_]
    return Parts(
        problem.schema, encoder, problem.target, estimator, summary, background, support_rows
    )


def _threshold(
    problem: Problem, rows: np.ndarray, gamma: float, deadline: Deadline
) -> float | None:
    """The out-of-fold score that the asked share of new rows will fall below."""
    scores, weights = [], []
    for train, test in reversed(problem.splitter.folds(rows, problem.options.folds)):
        encoder = _encoder(problem, rows[train])
        sample = problem.splitter.sample(rows[train], FIT_ROWS)
        machine = _machine(problem, gamma, encoder.apply(problem.rows[sample]), sample)
        scores.append(_log_shares(machine, encoder.apply(problem.rows[rows[test]])))
        weights.append(problem.weights_of(rows[test]))
        if deadline.expired():
            break
    if not scores:
        return None
    order = np.argsort(np.concatenate(scores))
    ascending, counts = np.concatenate(scores)[order], np.concatenate(weights)[order]
    # A new row is below the k-th lowest of n scores with the probability k / (n + 1).
    shares = np.cumsum(counts) / (counts.sum() + counts.mean())
    return float(np.interp(problem.options.false_alarms, shares, ascending))


def _encoder(problem: Problem, rows: np.ndarray) -> Encoder:
    scale = problem.options.scale
    usual: Method = "none" if has_unit_rows(problem.rows.numbers) else "standard"
    method = usual if scale == "auto" else scale
    return problem.encoder(rows, method, use_text=not problem.text_is_optional)


def _machine(
    problem: Problem, gamma: float, features: Matrix, rows: np.ndarray, place: Place | None = None
) -> OneClassSVM:
    """A machine fitted to all but the oddest of `rows`, as many as should raise an alarm.

    A support vector always resembles itself. So an anomaly among the training rows would otherwise
    pass for normal, and so would its like later on.
    """
    placed = place(features) if place else features
    weights = problem.weights_of(rows) / problem.weights_of(rows).mean()
    machine = OneClassSVM(gamma=gamma, nu=NU, n_jobs=problem.options.n_jobs)
    with muted(KernelWarning, ConvergenceWarning):  # The threshold allows for any such fault.
        machine.fit(placed, sample_weight=weights)
        from_others = np.exp(log_sums(machine, features))
        from_others[machine.support_] -= machine.expansion_.coefficients.toarray()[:, 0]
        n_odd = int(min(problem.options.false_alarms, MOST_TRIMMED) * len(rows))
        if n_odd:
            weights[np.argsort(from_others, kind="stable")[:n_odd]] = 0
            machine.fit(placed, sample_weight=weights)
    return machine


def _log_shares(machine: OneClassSVM, features: Matrix) -> np.ndarray:
    """Scores that models of different numbers of rows share: the coefficients then sum to 1."""
    return log_sums(machine, features) - math.log(machine.expansion_.coefficients.sum())
