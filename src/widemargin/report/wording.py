"""The sentences and small tables that the terminal and the page both show."""

import math

from widemargin.recipe.prediction import Predictor
from widemargin.recipe.scores import Scores
from widemargin.recipe.summary import Summary
from widemargin.report.text import printable
from widemargin.tables import Label
from widemargin.tables.scaling import DESCRIPTIONS
from widemargin.tables.spelling import FALSE_WORDS, TRUE_WORDS

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "f1_macro": "Macro F1",
    "precision": "Precision",
    "recall": "Recall",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "cost": "Cost per row",
    "alarm_rate": "Alarms",
    "r2": "R²",
    "rmse": "Root mean squared error",
    "mae": "Mean absolute error",
}
# A line names this many of the columns that matter, and none with less than this share.
LEADING_COLUMNS = 6
LEAST_RELEVANCE = 0.01


def number(value: float, digits: int = 4) -> str:
    """A quantity to some significant figures, as people write it: 12,400 and 0.00031."""
    if value == 0 or not 1e-7 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def signed(value: float) -> str:
    """A contribution with its sign. Large ones keep their decimals, since they nearly cancel."""
    text = f"{value:,.3f}" if 0.1 <= abs(value) < 1e4 else number(value, 3)
    return text if value <= 0 else f"+{text}"


def percent(share: float) -> str:
    """A share with one decimal, or with more where that would round it to none or all."""
    gap = 100 * min(share, 1 - share)
    decimals = min(1 - math.floor(math.log10(gap)), 4) if 0 < gap < 0.1 else 1
    return f"{100 * share:.{decimals}f}".rstrip("0").rstrip(".") + "%"


def counted(count: int, noun: str) -> str:
    """A count with its noun: "1 feature" and "1,200 features"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def metric_value(metric: str, value: float) -> str:
    """A score as it is usually quoted."""
    if metric in ("accuracy", "balanced_accuracy", "precision", "recall", "alarm_rate"):
        return percent(value)
    if metric == "cost":
        return number(value, 3)
    return number(value) if metric in ("rmse", "mae") else f"{value:.3f}"


def facts(model: Predictor) -> dict[str, str]:
    """What was decided, a line for each decision."""
    summary, target = model.summary, model.target
    if summary is None:  # It is not a table model, and has no record of its training.
        found = model.explainer().model
        return {
            "Task": target.task,
            "Model": f"{found.svm}; {counted(len(found.support), 'support vector')}",
        }
    count = f" into {len(target.classes)} classes" if target.classes else ""
    scaling = f"{model.transformer.scale}: {DESCRIPTIONS[model.transformer.scale]}"
    if len(summary.scaling_scores) > 1:
        scaling += f" (best of {len(summary.scaling_scores)} in validation)"
    shown = dict(summary.parameters)
    if "epsilon" in shown:
        shown["epsilon"] *= target.scale
    parameters = ", ".join(f"{name} = {number(value)}" for name, value in shown.items())
    scales = " with a scale for each column" if summary.learned_scales else ""
    lines = {
        "Task": f"{target.task} of {target.name!r}{count} ({target.note})",
        "Data": f"{counted(summary.n_rows, 'row')}, prepared as "
        + counted(summary.n_features, "feature"),
        "Scaling": scaling,
        "Model": f"{summary.kernel} kernel{scales}, {parameters}; "
        + counted(summary.n_centres, "landmark" if summary.landmarks else "support vector"),
    }
    if len(summary.relevance) > 1:
        lines["Relevance"] = _leading_columns(summary.relevance)
    if model.target.task == "anomaly":
        lines["Task"] = f"anomalies, with {100 * summary.trivial:g}% of false alarms"
    if (rule := model.rule) and rule.positive is not None and rule.threshold:
        lines["Decision"] = f"looks for {target.classes[rule.positive]!r}"
        if rule.is_calibrated:
            lines["Decision"] += f", and says so from a probability of {percent(rule.threshold)}"
    if summary.p_value is not None:
        lines["Significance"] = (
            f"p = {number(summary.p_value, 2)} in a permutation test: the probability of so good a "
            "fit if the columns said nothing about the target"
        )
    if summary.tuned:
        lines["Search"] = f"tuned {', '.join(summary.tuned)} by cross-validation"
    return lines


def _leading_columns(relevance: dict[str, float]) -> str:
    """The columns that matter most, with their shares."""
    named = list(relevance.items())[:LEADING_COLUMNS]
    named = named[:1] + [(name, share) for name, share in named[1:] if share >= LEAST_RELEVANCE]
    words = ", ".join(f"{printable(name, 30)} {share:.0%}" for name, share in named)
    rest = 1 - sum(share for _, share in named)
    return words + (f"; the others {rest:.0%}" if rest >= LEAST_RELEVANCE else "")


def class_name(model: Predictor, label: Label) -> str:
    """A label, after the target's name if it says little alone, as 1 and "yes" do."""
    text = printable(label, 24)
    is_bare = text.lower() in TRUE_WORDS | FALSE_WORDS or not any(map(str.isalpha, text))
    return f"{printable(model.target.name, 24)} = {text}" if is_bare else text


def positive_name(model: Predictor) -> str:
    """The name of the class that a binary classifier looks for."""
    return class_name(model, model.target.classes[model.rule.positive])


def baseline_name(model: Predictor, scores: Scores) -> str:
    """What the trivial model does."""
    if model.target.task == "anomaly":
        return "Asked for"
    trivial, classes = scores.trivial or 0, model.target.classes
    return f"Always {printable(classes[int(trivial)], 24) if classes else number(trivial)}"


def split_table(summary: Summary) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """The heads and the rows of a table of the headline metric under each split."""
    metric = summary.metric
    rows: list[tuple[str, ...]] = [
        (
            label + " (headline)" * (at == 0),
            metric_value(metric, scores.metrics[metric]) if metric in scores.metrics else "",
            " to ".join(metric_value(metric, end) for end in scores.interval),
            f"{scores.n_rows:,}",
        )
        for at, (label, scores) in enumerate(summary.scores_by_split.items())
    ]
    return ("Test rows", METRIC_NAMES[metric], "95% interval", "Rows"), rows


def score_rows(scores: Scores) -> list[tuple[str, str, str]]:
    """Each metric's name, value and baseline, starting with the one that was aimed at."""
    metrics = sorted(scores.metrics, key=lambda metric: metric != scores.metric)
    return [
        (
            METRIC_NAMES[m],
            metric_value(m, scores.metrics[m]),
            metric_value(m, scores.baseline[m]),
        )
        for m in metrics
    ]


def headline(scores: Scores) -> str:
    """How many rows were right, and how far the headline metric can be trusted."""
    said = []
    if scores.confusion:
        right = sum(row[at] for at, row in enumerate(scores.confusion))
        said.append(f"{right:,} of {scores.n_rows:,} right.")
    if scores.interval:
        low, high = (metric_value(scores.metric, end) for end in scores.interval)
        said.append(f"{METRIC_NAMES[scores.metric]}, 95% interval: {low} to {high}.")
    return " ".join(said)


def scored_rows(model: Predictor) -> str:
    """Which rows the training run's scores come from."""
    assert model.summary.scores is not None
    return f"{model.summary.scores.n_rows:,} {model.summary.scored_on}"
