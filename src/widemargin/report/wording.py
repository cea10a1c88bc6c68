"""The sentences and small tables that the terminal and the page both show."""

import math
from collections import defaultdict

from widemargin.recipe.prediction import Predictor
from widemargin.recipe.scores import Scores
from widemargin.recipe.summary import Summary
from widemargin.report import glossary
from widemargin.report.text import printable
from widemargin.tables import Label
from widemargin.tables.scaling import DESCRIPTIONS
from widemargin.tables.spelling import FALSE_WORDS, TRUE_WORDS

METRIC_NAMES = {metric: name for metric, (name, _) in glossary.METRICS.items()}
LEADING_COLUMNS = 10
# A group of columns that were treated alike is named by this many of them.
NAMED_COLUMNS = 3

Table = tuple[tuple[str, ...], list[tuple[str, ...]]]  # The heads, and the rows.


def number(value: float, digits: int = 4) -> str:
    """A quantity to some significant figures, as people write it: 12,400 and 0.00031."""
    if value == 0 or not 1e-7 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def significant_digits(model: Predictor, value: float) -> int:
    """How many digits of a predicted quantity to show: down to two of the model's mean error."""
    error = model.summary and model.summary.scores and model.summary.scores.metrics.get("mae")
    if not (error and value and math.isfinite(value / error)):
        return 6
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return min(max(digits, 3), 15)


def quantity(model: Predictor, value: float) -> str:
    """A value of a regression's target, without the digits that the model cannot know."""
    return number(value, significant_digits(model, value))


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
    return number(value) if metric in ("rmse", "mae") else f"{value:z.3f}"


def facts(model: Predictor) -> dict[str, str]:
    """What was decided, a line for each decision. `glossary.FACTS` explains their headings."""
    summary, target = model.summary, model.target
    if summary is None:  # It is not a table model, and has no record of its training.
        found = model.explainer().model
        return {
            "Task": target.task,
            "Model": str(found.svm),
            "Support vectors": f"{len(found.support):,}",
        }
    count = f" into {len(target.classes)} classes" if target.classes else ""
    scaling = f"{model.transformer.scale}: {DESCRIPTIONS[model.transformer.scale]}"
    if len(summary.scaling_scores) > 1:
        scaling += f" (best of {len(summary.scaling_scores)} in validation)"
    scales = ", with a learned scale for each column" if summary.learned_scales else ""
    lines = {
        "Task": f"{target.task} of {target.name!r}{count} ({target.note})",
        "Data": f"{counted(summary.n_rows, 'row')}, prepared as "
        + counted(summary.n_features, "feature"),
        "Scaling": scaling,
        "Kernel": summary.kernel + scales,
    }
    for name, value in summary.parameters.items():
        lines[name] = number(value * target.scale if name == "epsilon" else value, 3)
        if name in summary.tuned:
            lines[name] += ", tuned by cross-validation"
    lines["Landmarks" if summary.landmarks else "Support vectors"] = f"{summary.n_centres:,}"
    if len(summary.relevance) > 1:
        lines["Relevance"] = _leading_columns(summary.relevance)
    if target.task == "anomaly":
        lines["Task"] = f"anomaly detection, with {100 * summary.trivial:g}% of false alarms"
    if (rule := model.rule) and rule.positive is not None and rule.threshold:
        positive = target.classes[rule.positive]
        lines["Decision"] = f"the positive class is {positive!r}"
        if rule.is_calibrated:
            lines["Decision"] += f", predicted from a probability of {percent(rule.threshold)} up"
    if summary.p_value is not None:
        lines["Significance"] = f"p = {number(summary.p_value, 2)} in a permutation test"
    return lines


def _leading_columns(relevance: dict[str, float]) -> str:
    """The columns that matter most, with their shares."""
    named = [(name, share) for name, share in relevance.items() if share][:LEADING_COLUMNS]
    words = ", ".join(f"{printable(name, 30)} {percent(share)}" for name, share in named)
    rest = 1 - sum(share for _, share in named)
    return words + (f"; the others {percent(rest)}" if len(relevance) > LEADING_COLUMNS else "")


def column_table(summary: Summary, max_rows: int) -> Table:
    """What was done with each column. In a wide table, columns treated alike share a row."""
    heads = ("Column", "Kind", "What was done")
    if len(summary.columns) <= max_rows:
        return heads, [(printable(use.name, 40), use.kind, use.action) for use in summary.columns]
    groups = defaultdict(list)
    for use in summary.columns:
        groups[use.kind, use.action].append(printable(use.name, 24))
    # The columns that were left out come first, so that they are the last to be cut.
    uses = sorted(groups, key=lambda use: not use[1].startswith("not used"))
    rows: list[tuple[str, ...]] = [(_some_of(groups[use]), *use) for use in uses[:max_rows]]
    if n_others := sum(len(groups[use]) for use in uses[max_rows:]):
        rows.append((f"{n_others:,} more", "", "listed in summary.columns, and by --json"))
    return heads, rows


def _some_of(names: list[str]) -> str:
    n_others = len(names) - NAMED_COLUMNS
    return ", ".join(names[:NAMED_COLUMNS]) + (f" and {n_others:,} more" if n_others > 0 else "")


def class_name(model: Predictor, label: Label) -> str:
    """A label, after the target's name if it says little alone, as 1 and "yes" do."""
    text = printable(label, 24)
    is_bare = text.lower() in TRUE_WORDS | FALSE_WORDS or not any(map(str.isalpha, text))
    return f"{printable(model.target.name, 24)} = {text}" if is_bare else text


def positive_name(model: Predictor) -> str:
    """The name of the class that a binary classifier looks for."""
    return class_name(model, model.target.classes[model.rule.positive])


def has_costs(model: Predictor) -> bool:
    """Whether the user said what mistakes cost, or aimed at the cost."""
    is_given = isinstance(getattr(model, "class_weight", None), dict)
    return is_given or (model.summary is not None and model.summary.metric == "cost")


def baseline(model: Predictor, scores: Scores) -> str:
    """What the baseline is."""
    if model.target.task == "anomaly":
        return "The baseline is the share of false alarms that was asked for."
    trivial, classes = scores.trivial or 0, model.target.classes
    if classes:
        return f"The baseline always predicts {class_name(model, classes[int(trivial)])}."
    return f"The baseline always predicts the mean, {quantity(model, trivial)}."


def split_table(summary: Summary) -> Table:
    """The headline metric under each split, with what the split's test rows stand for."""
    metric = summary.metric
    rows: list[tuple[str, ...]] = [
        (
            label + " (headline)" * (at == 0),
            metric_value(metric, scores.metrics[metric]) if metric in scores.metrics else "",
            " to ".join(metric_value(metric, end) for end in scores.interval),
            f"{scores.n_rows:,}",
            glossary.SPLITS.get(label)
            or glossary.NEW_GROUP.format(column=label.removeprefix("new ")),
        )
        for at, (label, scores) in enumerate(summary.scores_by_split.items())
    ]
    return ("Split", METRIC_NAMES[metric], "95% interval", "Rows", "Scored on"), rows


def score_table(model: Predictor, scores: Scores) -> Table:
    """Each metric's value, baseline and meaning, starting with the one that was aimed at."""
    metrics = sorted(scores.metrics, key=lambda metric: metric != scores.metric)
    is_binary = model.rule is not None and model.rule.positive is not None
    positive = positive_name(model) if is_binary else "a class"
    rows: list[tuple[str, ...]] = [
        (
            METRIC_NAMES[metric],
            metric_value(metric, scores.metrics[metric]),
            metric_value(metric, scores.baseline[metric]),
            glossary.METRICS[metric][1].format(positive=positive),
        )
        for metric in metrics
        if metric != "cost" or has_costs(model)
    ]
    return ("Metric", "Model", "Baseline", "Meaning"), rows


def headline(scores: Scores) -> str:
    """How many rows were right, and how far the headline metric can be trusted."""
    said = []
    if scores.confusion:
        right = sum(row[at] for at, row in enumerate(scores.confusion))
        said.append(f"{right:,} of {scores.n_rows:,} rows are predicted correctly.")
    if scores.interval:
        low, high = (metric_value(scores.metric, end) for end in scores.interval)
        said.append(
            f"{METRIC_NAMES[scores.metric]} has a 95% confidence interval of {low} to {high}."
        )
    return " ".join(said)


def scored_rows(model: Predictor) -> str:
    """Which rows the training run's scores come from."""
    assert model.summary.scores is not None
    return f"{model.summary.scores.n_rows:,} {model.summary.scored_on}"
