"""The sections that say how good a model is, and what another threshold or range would give."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from widemargin.plot.canvas import BLUE, GREY, INK, ORANGE
from widemargin.report.evidence import Evidence
from widemargin.report.sections import Section, new_axes, picture
from widemargin.report.wording import has_costs, number, percent, positive_name

# If the positive class is rarer than this, ROC hides the false alarms that outnumber its rows.
RARE_SHARE = 0.2
# The calibration has at most this many points, each of at least so many rows.
CALIBRATION_BINS = 10
ROWS_IN_A_BIN = 20
# The table's thresholds have these multiples of the model's own odds, which around one half are
# 10% to 90%. Without probabilities, they flag these shares of the rows.
ODDS_FACTORS = (1 / 9, 1 / 4, 3 / 7, 7 / 3, 4, 9)
FLAGGED_SHARES = (0.75, 0.5, 0.25, 0.1, 0.05, 0.01)
ALARM_SHARES = (0.001, 0.005, 0.02, 0.05, 0.1)
INTERVAL_LEVELS = (0.5, 0.8, 0.9, 0.95)
# A scatter plot of more points than this is a blot.
MAX_POINTS = 3_000


def sections(evidence: Evidence) -> Iterator[Section]:
    """Yield those that suit the model's task."""
    model = evidence.model
    if model.target.task == "regression":
        yield _predictions(evidence)
        yield from _intervals(evidence)
    elif model.target.task == "anomaly":
        yield from _alarms(evidence)
    else:
        positive = model.rule.positive
        is_positive = evidence.test.y == positive
        has_both = positive is not None and 0 < is_positive.mean() < 1
        if has_both:
            yield _curve(evidence, is_positive)
        yield from _calibration(evidence, positive)
        if has_both:
            yield _thresholds(evidence, positive, is_positive)


def _share(flags: np.ndarray, among: Any, evidence: Evidence) -> float:
    """Return the weighted share of the rows `among` that have a flag, or NaN if there are none."""
    weights = among * (1.0 if evidence.test.weights is None else evidence.test.weights)
    weights = np.broadcast_to(weights, flags.shape)
    return float(np.average(flags, weights=weights)) if weights.any() else np.nan


def _curve(evidence: Evidence, is_positive: np.ndarray) -> Section:
    test, predictions = evidence.test, evidence.predictions
    model = evidence.model
    label = positive_name(model)
    flagged = predictions.values == model.rule.positive
    recall = _share(flagged, is_positive, evidence)
    share = _share(is_positive, True, evidence)
    found = f"recall: share of {label} that is found"
    if share < RARE_SHARE:
        y, x, _ = precision_recall_curve(
            is_positive, predictions.scores, sample_weight=test.weights
        )
        ax = new_axes(found, "precision: share of flagged rows that are right")
        own, chance, title = (
            (recall, _share(is_positive, flagged, evidence)),
            [share] * 2,
            "Precision and recall",
        )
    else:
        x, y, _ = roc_curve(is_positive, predictions.scores, sample_weight=test.weights)
        ax = new_axes("false positive rate: share of other rows flagged", found)
        own, chance, title = (_share(flagged, ~is_positive, evidence), recall), [0, 1], "ROC curve"
    ax.plot(x, y, color=BLUE)
    ax.plot([0, 1], chance, "--", color=GREY)
    ax.plot(*own, "o", color=ORANGE, markeredgecolor=INK, markersize=8)
    _in_percent(ax)
    caption = (
        f"A lower threshold finds more rows of {label}, but also flags more of the others. The dot "
        "is the model's own threshold, and the dashed line is random guessing."
    )
    return picture("curve", title, caption, ax.figure)


def _calibration(evidence: Evidence, positive: int | None) -> Iterator[Section]:
    test, predictions = evidence.test, evidence.predictions
    n_bins = min(len(test.y) // ROWS_IN_A_BIN, CALIBRATION_BINS)
    if predictions.probabilities is None or n_bins < 2:
        return
    claimed = predictions.values if positive is None else np.full(len(test.y), positive)
    chances = predictions.probabilities[np.arange(len(claimed)), claimed.astype(int)]
    weights = np.ones(len(chances)) if test.weights is None else test.weights
    pairs = np.column_stack([chances, test.y == claimed])
    bins = np.array_split(np.argsort(chances), n_bins)
    said, seen = np.transpose([np.average(pairs[rows], 0, weights[rows]) for rows in bins])
    model = evidence.model
    label = "the predicted class" if positive is None else positive_name(model)
    ax = new_axes(f"predicted probability of {label}", "observed share of the rows")
    ax.plot([0, 1], [0, 1], "--", color=GREY)
    errors = np.sqrt(said * (1 - said) / len(bins[-1]))
    ax.errorbar(said, seen, 2 * errors, fmt="o-", color=BLUE, ecolor=GREY, markersize=5)
    _in_percent(ax, top=min(1.0, 1.3 * max(said.max(), seen.max())))
    caption = (
        f"Whether the probabilities can be trusted. Each point is about {len(bins[-1]):,} rows, "
        "and should lie on the dashed line, to within its error bar."
    )
    yield picture("calibration", "Calibration", caption, ax.figure)


def _thresholds(evidence: Evidence, positive: int, is_positive: np.ndarray) -> Section:
    test, predictions = evidence.test, evidence.predictions
    rule = evidence.model.rule
    assert predictions.scores is not None
    if predictions.probabilities is None or rule.threshold is None:
        values, own, head, spell = predictions.scores, 0.0, "Score", lambda cut: number(cut, 3)
        cuts = np.quantile(values, 1 - np.array(FLAGGED_SHARES)).round(2).tolist()
    else:
        values, own, head, spell = (
            predictions.probabilities[:, positive],
            rule.threshold,
            "Probability",
            percent,
        )
        odds = own / (1 - own) * np.array(ODDS_FACTORS)
        cuts = [float(f"{cut:.2g}") for cut in odds / (1 + odds)]
    cuts = sorted({*cuts, own})
    costs = np.where(is_positive, rule.costs[positive], rule.costs[1 - positive])
    rows, shows_cost = [], has_costs(evidence.model)
    for cut in cuts:
        flagged = predictions.values == positive if cut == own else values >= cut
        shares = [
            _share(flagged, True, evidence),
            _share(is_positive, flagged, evidence),
            _share(flagged, is_positive, evidence),
        ]
        cost = np.average(costs * (flagged != is_positive), weights=test.weights)
        said = ["–" if np.isnan(share) else percent(share) for share in shares]
        rows.append([spell(cut), *said] + [f"{cost:.3f}"] * shows_cost)
    label = positive_name(evidence.model)
    caption = (
        f"What happens if rows are flagged as {label} from each threshold up. Precision is the "
        "share of the flagged rows that are right, and recall the share of the class that is "
        "found. The model's own threshold is highlighted."
    )
    heads = [head, "Flagged", "Precision", "Recall"] + ["Cost per row"] * shows_cost
    return Section("thresholds", "Thresholds", caption, "", heads, rows, range(5), cuts.index(own))


def _predictions(evidence: Evidence) -> Section:
    test, predictions = evidence.test, evidence.predictions
    shown = slice(None, None, 1 + len(test.y) // MAX_POINTS)
    ax = new_axes("predicted", f"true {evidence.model.target.name}")
    ax.scatter(predictions.values[shown], test.y[shown], 14, BLUE, alpha=0.5, linewidths=0)
    ax.axline((test.y.mean(),) * 2, slope=1, linestyle="--", color=GREY)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(round(value, 12), 6)))
    ax.locator_params(nbins=5)
    caption = "A perfect model would put every row on the dashed line."
    return picture("residuals", "Predicted and true", caption, ax.figure)


def _intervals(evidence: Evidence) -> Iterator[Section]:
    test, predictions = evidence.test, evidence.predictions
    final, rows = evidence.final, []
    features = final.transformer.encode(test.rows)
    for level in INTERVAL_LEVELS:
        with suppress(ValueError):  # The model may have validated too few rows for this level.
            low, high = final.intervals(features, predictions.values, level).T
            covered = _share((low <= test.y) & (test.y <= high), True, evidence)
            reaches = np.percentile(high - low, [50, 90]) / 2
            rows.append([percent(level), percent(covered), *(f"± {number(r, 3)}" for r in reaches)])
    if rows:
        caption = (
            "A prediction interval is a range that should hold the true value in a chosen share of "
            "the rows, its level. Coverage is how often it did."
        )
        if final is not evidence.model:
            caption += " These rows helped to set the widths, so check the coverage on new rows."
        heads = ("Level", "Coverage", "Median width", "90th percentile of width")
        yield Section("intervals", "Prediction intervals", caption, "", heads, rows, range(4))


def _alarms(evidence: Evidence) -> Iterator[Section]:
    scores = evidence.predictions.scores
    assert scores is not None
    # A few rows far out would squeeze all the others into one bar.
    floor = min(max(-np.percentile(np.abs(scores), 90), scores.min()), -1)
    ax = new_axes("score: lower is more unusual", "rows")
    step = (max(scores.max(), 0) - floor) / 40
    edges = step * np.arange(np.floor(floor / step), max(scores.max(), 0) / step + 1)
    sides = [scores[scores < 0].clip(min=floor), scores[scores >= 0]]
    ax.hist(sides, edges, stacked=True, color=[ORANGE, BLUE], label=["alarm", "normal"])
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.legend(frameon=False)
    caption = "Rows left of the line raise an alarm. The first bar holds all that lie further out."
    yield picture("alarms", "Scores of the rows", caption, ax.figure)
    shares = [share for share in ALARM_SHARES if share * len(scores) >= 1]
    cuts = sorted({0.0, *np.quantile(scores, shares).round(2).tolist()})
    rows = [
        [number(cut), f"{np.sum(scores < cut):,}", percent(_share(scores < cut, True, evidence))]
        for cut in cuts
    ]
    caption = "How many rows score below each threshold. The model's own is highlighted."
    heads = ("Threshold", "Alarms", "Share of rows")
    yield Section("thresholds", "Thresholds", caption, "", heads, rows, range(3), cuts.index(0))


def _in_percent(ax: Any, top: float = 1.0) -> None:
    ax.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: percent(round(share, 6))))
