"""The migrations of older model files. Each structure is rewritten as it is decoded.

All formats share their container and their values. Format 2 differs from 3 only in what
`widemargin.train` returned. Format 1 also held an estimator's attributes under their Python names.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import structs

from widemargin.io.model_file import objects
from widemargin.io.model_file.archive import Build

# ---- Format 2


def _object_2(content: Any) -> Any:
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


# ---- Format 1

# An attribute's name in format 2. Any other only loses its closing underscore.
RENAMED = {
    "expansion_": "function",
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "probA_": "sigmoid_slopes",
    "probB_": "sigmoid_offsets",
    "shape_fit_": "training_shape",
    "cv_results_": "results",
    "n_samples_searched_": "n_rows_searched",
    "best_params_": "best_parameters",
    "best_estimator_": "best_model",
    "n_samples_seen_": "n_rows",
    "var_": "variance",
    "center_": "centre",
    "min_": "offset",
    "data_min_": "lowest",
    "data_max_": "highest",
    "data_range_": "range",
    "max_abs_": "largest",
}
FUNCTION_FIELDS = ("kernel", "centres", "coefficients", "intercept")
# Format 1 put a year of two digits within fifty years of the day on which it was read, in 2027.
FIRST_YEAR = 1977


def _object_1(content: dict[str, Any]) -> Any:
    fitted = dict(content["fitted"])
    output = fitted.pop("_sklearn_output_config", {}).get("transform")
    fit = {RENAMED.get(name, name.removesuffix("_")): value for name, value in fitted.items()}
    kind = objects.fit_record(content["class"])
    known = {field.encode_name for field in structs.fields(kind)} if kind else set()
    # Format 1 also held any attribute that a program had added, if its name looked fitted.
    fit = {name: value for name, value in fit.items() if name in known}
    record = {"class": content["class"], "parameters": content["parameters"]}
    return objects.build(record | {"fit": fit or None, "output": output})


def _libsvm_function(content: dict[str, Any]) -> dict[str, Any]:
    details = {name: value for name, value in content.items() if name not in FUNCTION_FIELDS}
    return {name: content[name] for name in FUNCTION_FIELDS} | {"libsvm": details}


def _table_model_1(content: dict[str, Any]) -> Any:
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
    return _object_2({"class": name, "parameters": parameters, "fit": {"parts": parts}})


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


# For each older format, what makes the objects of its tags.
BUILDERS: dict[int, dict[str, Build]] = {
    1: {
        **objects.BUILDERS,
        "$object": _object_1,
        "$expansion": dict,
        "$libsvm_expansion": _libsvm_function,
        "$prepared": _table_model_1,
        "$table": np.asarray,
    },
    2: {**objects.BUILDERS, "$object": _object_2},
}
