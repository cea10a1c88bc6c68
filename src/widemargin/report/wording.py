"""The sentences and small tables that the terminal and the page both show."""

from widemargin.recipe import PreparedModel
from widemargin.recipe.scores import Scores
from widemargin.report.text import printable
from widemargin.tables.scaling import DESCRIPTIONS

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


def number(value: float) -> str:
    """A quantity to four significant figures, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def metric_value(metric: str, value: float, n_rows: int = 0) -> str:
    """A score as it is usually quoted, with more decimals where the rows can tell them apart."""
    if metric in ("accuracy", "balanced_accuracy", "precision", "recall", "alarm_rate"):
        return f"{100 * value:.{3 if n_rows > 1000 else 1}f}".rstrip("0").rstrip(".") + "%"
    return number(value) if metric in ("rmse", "mae", "cost") else f"{value:.3f}"


def facts(model: PreparedModel) -> dict[str, str]:
    """What was decided, a line for each decision."""
    summary, target = model.summary, model.target
    count = f" into {len(target.classes)} classes" if target.classes else ""
    scaling = f"{model.encoder.scaling.method}: {DESCRIPTIONS[model.encoder.scaling.method]}"
    if len(summary.scaling_scores) > 1:
        scaling += f" (best of {len(summary.scaling_scores)} in validation)"
    shown = dict(summary.parameters)
    if "epsilon" in shown:
        shown["epsilon"] *= target.scale
    parameters = ", ".join(f"{name} = {number(value)}" for name, value in shown.items())
    scales = " with a scale for each column" if summary.learned_scales else ""
    lines = {
        "Task": f"{target.task} of {target.name!r}{count} ({target.note})",
        "Data": f"{summary.n_rows:,} rows, prepared as {summary.n_features:,} features",
        "Scaling": scaling,
        "Model": f"{summary.kernel} kernel{scales}, {parameters}; {summary.n_centres:,} "
        + ("landmarks" if summary.landmarks else "support vectors"),
    }
    if len(summary.relevance) > 1:
        lines["Relevance"] = _leading_columns(summary.relevance)
    if model.task == "anomaly":
        lines["Task"] = f"anomalies, with {100 * summary.trivial:g}% of false alarms"
    if (rule := model.parts_.rule) and rule.positive is not None and rule.threshold:
        lines["Decision"] = f"looks for {target.classes[rule.positive]!r}"
        if model.parts_.is_calibrated:
            lines["Decision"] += f", and says so from a probability of {rule.threshold:.3g}"
    if summary.validation_score is not None:
        name = METRIC_NAMES.get(summary.metric, summary.metric)
        best = metric_value(summary.metric, summary.validation_score)
        lines["Search"] = f"tuned {', '.join(summary.tuned)}. {name} in cross-validation: {best}"
    return lines


def _leading_columns(relevance: dict[str, float]) -> str:
    """The columns that matter most, with their shares."""
    named = list(relevance.items())[:LEADING_COLUMNS]
    named = named[:1] + [(name, share) for name, share in named[1:] if share >= LEAST_RELEVANCE]
    words = ", ".join(f"{printable(name, 30)} {share:.0%}" for name, share in named)
    rest = 1 - sum(share for _, share in named)
    return words + (f"; the others {rest:.0%}" if rest >= LEAST_RELEVANCE else "")


def baseline_name(model: PreparedModel) -> str:
    """What the trivial model does."""
    if model.task == "anomaly":
        return "Asked for"
    trivial, classes = model.summary.trivial, model.target.classes
    return f"Always {printable(classes[int(trivial)], 24) if classes else number(trivial)}"


def score_rows(model: PreparedModel, scores: Scores) -> list[tuple[str, str, str]]:
    """Each metric's name, value and baseline, starting with the one that was aimed at."""
    metrics = sorted(scores.metrics, key=lambda metric: metric != model.summary.metric)
    return [
        (
            METRIC_NAMES[m],
            metric_value(m, scores.metrics[m], scores.n_rows),
            metric_value(m, scores.baseline[m], scores.n_rows),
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


def scored_rows(model: PreparedModel) -> str:
    """Which rows the training run's scores come from."""
    assert model.summary.scores is not None
    return f"{model.summary.scores.n_rows:,} {model.summary.scored_on}"
