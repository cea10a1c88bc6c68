"""The migration from format 1 of what `widemargin.train` returned."""

from __future__ import annotations

from typing import Any

from widemargin.io.model_file import objects


def table_model(content: dict[str, Any]) -> Any:
    """Return the Auto estimator that gives the answers of a "$prepared" value."""
    from widemargin.tables.version1 import from_version1  # Other models need not wait for it.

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
    parts = from_version1(parts) | kept | {"estimator": estimator, "summary": summary, "rule": rule}
    name = "AutoSVC" if classes else "AutoSVR"
    return objects.build({"class": name, "parameters": parameters, "fit": {"parts": parts}})
