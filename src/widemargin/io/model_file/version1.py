"""The migration from format 1, which held an estimator's attributes under their Python names.

Its container and its values are those of format 2. Each structure is rewritten as it is decoded.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import structs

from widemargin.io.model_file import objects, old_tables
from widemargin.io.model_file.archive import Build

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


def _object(content: dict[str, Any]) -> Any:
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


BUILDERS: dict[str, Build] = objects.BUILDERS | {
    "$object": _object,
    "$expansion": dict,
    "$libsvm_expansion": _libsvm_function,
    "$prepared": old_tables.from_version1,
    "$table": np.asarray,
}
