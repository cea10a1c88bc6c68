"""The migrations of what `widemargin.train` returned: from format 1 to 2, and from 2 to 3."""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.io.model_file import objects

# Format 1 put a year of two digits within fifty years of the day on which it was read, in 2027.
FIRST_YEAR = 1977


def from_version2(content: Any) -> Any:
    """Make the object that an `Object` record of format 2 describes."""
    if content["class"] not in objects.TABLE_MODELS or not content.get("fit"):
        return objects.build(content)
    parts = dict(content["fit"]["parts"])
    svm, summary = parts["estimator"], parts["summary"]
    objects.check_model(svm)
    fit = {name: parts.pop(name, None) for name in ("schema", "encoder", "profile")}
    parameters = {"scale": fit["encoder"]["scaling"]["method"], "check_input": False}
    transformer = {"class": "TableTransformer", "parameters": parameters, "fit": fit}
    parts["transformer"] = objects.build(transformer)
    # The SVM's own intercepts and sigmoids held the decision rule or the threshold.
    if parts["target"]["task"] == "anomaly":
        parts["alarm_threshold"] = -float(svm.intercept_[0])
    if parts.get("rule") and svm.probA_.size:
        sigmoids = {
            "shifts": np.zeros(len(svm.probA_)),
            "slopes": svm.probA_,
            "offsets": svm.probB_,
        }
        label_first = len(svm.classes_) > 2 and not parts["rule"].get("most_probable")
        parts["rule"] = parts["rule"] | sigmoids | {"label_first": label_first}
    if summary["scores"]:
        scores = summary["scores"] | {"trivial": summary["trivial"]}
        parts["summary"] = summary | {
            "scores": scores,
            "scores_by_split": {summary["scored_on"]: scores},
        }
    return objects.build(content | {"fit": content["fit"] | {"parts": parts}})


def from_version1(content: dict[str, Any]) -> Any:
    """Return the Auto estimator that gives the answers of a "$prepared" value."""
    estimator, parts = content["estimator"], content["parts"]
    objects.check_model(estimator)
    summary, classes = parts["summary"], parts["target"]["classes"]
    parameters = {name: getattr(estimator, name) for name in ("kernel", "degree", "coef0")}
    rule = None
    if classes:
        parameters["probability"] = hasattr(estimator, "predict_proba")
        weights = dict(zip(estimator.classes_.tolist(), estimator.class_weight_, strict=True))
        rule = {
            "costs": [float(weights.get(position) or 1) for position in range(len(classes))],
            "positive": 1 if len(classes) == 2 else None,
            "most_probable": parameters["probability"],
        }
    if scores := summary["scores"]:
        is_accuracy = summary["metric"] == "accuracy"
        interval = scores["accuracy_interval"] if is_accuracy else []
        summary = summary | {"scores": scores | {"metric": summary["metric"], "interval": interval}}
    kept = {name: parts[name] for name in ("background", "support_rows")}
    parts = _preparation(parts) | kept | {"estimator": estimator, "summary": summary, "rule": rule}
    name = "AutoSVC" if classes else "AutoSVR"
    return from_version2({"class": name, "parameters": parameters, "fit": {"parts": parts}})


def _preparation(parts: dict[str, Any]) -> dict[str, Any]:
    """Return the plain `schema`, `encoder` and `target` that give a format 1 model's answers."""
    layout = parts["layout"]
    if "columns" in layout:
        columns = [_column(old, layout["decimal"]) for old in layout["columns"]]
        schema = {"type": "table", "columns": columns, "decimal": layout["decimal"]}
    else:
        schema = {"type": "matrix", **layout}
    vocabularies = [_vocabulary(old) for old in parts["encoder"]["vocabularies"]]
    encoder = parts["encoder"] | {"vocabularies": vocabularies}
    return {"schema": schema, "encoder": encoder, "target": _target(parts["target"])}


def _column(old: dict[str, Any], decimal: str | None) -> dict[str, Any]:
    words = {"placeholders": old["placeholders"]}
    formats = {
        "number": {"type": "number", "decimal": decimal, "unit": old["unit"], **words},
        "date": {"type": "date", "day_first": old["day_first"], "first_year": FIRST_YEAR, **words},
        "category": {"type": "spelling", "match_case": old["match_case"]},
    }
    kept = {name: old[name] for name in ("name", "kind", "note", "parts")}
    return kept | {"format": formats.get(old["kind"]), "declared": old["lenient"]}


def _vocabulary(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 spelled very small numbers in another way, so the levels get their keys again."""
    from widemargin.tables.spelling import Spelling  # Other models need not wait for it.

    keys = [Spelling(match_case=True).key(term) or term for term in old["terms"]]
    return old if old["is_text"] or len(set(keys)) < len(keys) else old | {"terms": keys}


def _target(old: dict[str, Any]) -> dict[str, Any]:
    if old["task"] == "classification":
        form = {"type": "spelling", "match_case": old["match_case"]}
    else:
        form = {"type": "number", "decimal": old["decimal"], "unit": old["unit"]}
    kept = {name: old[name] for name in ("name", "task", "note", "classes", "mean", "scale")}
    return kept | {"format": form}
