"""What each kind of estimator learns, field by field, as docs/model-format.md lists it.

A field's name in Python is the estimator's attribute, and `name=` is its name in the file.
"""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from msgspec import UNSET, UnsetType, field

from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.estimators.parameters import RULES, check_parameter
from widemargin.expansion import Expansion, RescaledExpansion
from widemargin.features import monomials
from widemargin.io.consistency import (
    SCALERS,
    check_array,
    check_rows,
    check_width,
    install,
    require,
)
from widemargin.kernels import Kernel
from widemargin.records import Fit, Record
from widemargin.rules import MAX_DEGREE

# A feature map's monomials are listed on loading, so a file of a few bytes could fill memory.
MOST_MONOMIALS = 10_000_000

OptionalArray = np.ndarray | UnsetType


def optional(name: str) -> Any:
    """A field for an attribute that only some models have."""
    return field(name=name, default=UNSET)


class LibsvmDetails(Record):
    """What a LIBSVM model file says beyond the function. `LibsvmExpansion` describes each field."""

    any_width: bool
    zero_based: bool | None
    label_order: np.ndarray
    noise_model: np.ndarray


class DualForm(Record):
    """The support vectors and dual coefficients of a `RescaledExpansion`."""

    support_vectors: Any
    coefficients: sp.csc_array


class Function(Record):
    """The fitted function, f(x) = k(x, centres) @ coefficients + intercept."""

    kernel: Any
    centres: Any
    coefficients: sp.csc_array
    intercept: np.ndarray
    libsvm: LibsvmDetails | None = None
    dual_form: DualForm | None = None

    @classmethod
    def of(cls, expansion: Expansion) -> Self:
        record = cls(
            expansion.kernel, expansion.centres, expansion.coefficients, expansion.intercept
        )
        if isinstance(expansion, LibsvmExpansion):
            record.libsvm = LibsvmDetails(
                expansion.any_width,
                expansion.zero_based,
                expansion.label_order,
                expansion.noise_model,
            )
        if isinstance(expansion, RescaledExpansion):
            record.dual_form = DualForm(*expansion.dual_form())
        return record

    def expansion(self) -> Expansion:
        parts = self.kernel, self.centres, self.coefficients, self.intercept
        if (dual := self.dual_form) is not None:
            return RescaledExpansion(*parts, dual.support_vectors, dual.coefficients)
        if (details := self.libsvm) is None:
            return Expansion(*parts)
        return LibsvmExpansion(
            *parts, details.any_width, details.zero_based, details.label_order, details.noise_model
        )


class MachineFit(Fit, tag="machine"):
    """A kernel machine. Its `dual_coef_` and the like are rebuilt from the function."""

    expansion_: Function = field(name="function")
    support_: np.ndarray = field(name="support")
    n_support_: np.ndarray = field(name="n_support")
    gamma_: float = field(name="gamma")
    n_features_in_: int | UnsetType = optional("n_features")
    feature_names_in_: OptionalArray = optional("feature_names")
    classes_: OptionalArray = optional("classes")
    class_weight_: OptionalArray = optional("class_weight")
    probA_: OptionalArray = optional("sigmoid_slopes")
    probB_: OptionalArray = optional("sigmoid_offsets")
    support_targets_: OptionalArray = optional("support_targets")
    margin_: Any = optional("margin")
    kkt_violation_: float | UnsetType = optional("kkt_violation")
    fit_status_: int | UnsetType = optional("fit_status")
    n_iter_: Any = optional("n_iter")
    shape_fit_: tuple[Any, ...] | UnsetType = optional("training_shape")

    @classmethod
    def of(cls, model: Any) -> Self:
        fit = super().of(model)
        fit.expansion_ = Function.of(model.expansion_)
        return fit

    def restore(self, model: Any) -> None:
        for name, value in model.get_params(deep=False).items():
            if name in RULES and name != "random_state":  # That one may not have been saved.
                check_parameter(model, name, value)
        super().restore(model)
        install(model, self.expansion_.expansion(), self.support_, self.n_support_)


class SearchFit(Fit, tag="search"):
    """A cross-validated search, and the model that it refitted."""

    cv_results_: dict[str, Any] = field(name="results")
    subsample_results_: list[dict[str, Any]] = field(name="subsample_results")
    n_samples_searched_: list[int] = field(name="n_rows_searched")
    n_splits_: int = field(name="n_splits")
    best_index_: int = field(name="best_index")
    best_params_: dict[str, Any] = field(name="best_parameters")
    best_score_: float = field(name="best_score")
    best_estimator_: Any = optional("best_model")
    best_kernel_: Any = optional("best_kernel")
    scales_: OptionalArray = optional("scales")
    scale_rounds_: list[dict[str, float] | None] | UnsetType = optional("scale_rounds")
    warp_rounds_: int | UnsetType = optional("warp_rounds")
    relevance_: OptionalArray = optional("relevance")
    n_features_in_: int | UnsetType = optional("n_features")
    feature_names_in_: OptionalArray = optional("feature_names")
    classes_: OptionalArray = optional("classes")


class TargetFit(Fit, tag="transformed_target"):
    """scikit-learn's TransformedTargetRegressor."""

    regressor_: Any = field(name="regressor")
    transformer_: Any = field(name="transformer")
    _training_dim: int = field(name="target_dimensions")
    feature_names_in_: OptionalArray = optional("feature_names")


class FunctionFit(Fit, tag="function"):
    """scikit-learn's FunctionTransformer, which learns only the shape of its input."""

    n_features_in_: int = field(name="n_features")
    feature_names_in_: OptionalArray = optional("feature_names")


class ScalerFit(Fit, tag="scaler"):
    """One of scikit-learn's scalers. Each has some of these fields."""

    n_features_in_: int = field(name="n_features")
    feature_names_in_: OptionalArray = optional("feature_names")
    n_samples_seen_: Any = optional("n_rows")
    scale_: OptionalArray | None = optional("scale")
    mean_: OptionalArray | None = optional("mean")
    var_: OptionalArray | None = optional("variance")
    center_: OptionalArray | None = optional("centre")
    min_: OptionalArray = optional("offset")
    data_min_: OptionalArray = optional("lowest")
    data_max_: OptionalArray = optional("highest")
    data_range_: OptionalArray = optional("range")
    max_abs_: OptionalArray = optional("largest")

    def restore(self, model: Any) -> None:
        super().restore(model)
        width = check_width(model)
        for name in SCALERS[type(model).__name__]:
            if getattr(model, name) is not None:
                check_array(name, getattr(model, name), "f", (width,))


class LandmarkMapFit(Fit, tag="landmark_map"):
    """A map to similarities with landmarks."""

    kernel_: Kernel = field(name="kernel")
    landmarks_: Any = field(name="landmarks")
    whitening_: np.ndarray | None = field(name="whitening")
    n_features_out_: int = field(name="n_features_out")
    n_features_in_: int = field(name="n_features")
    feature_names_in_: OptionalArray = optional("feature_names")

    def restore(self, model: Any) -> None:
        super().restore(model)
        check_rows("landmarks", self.landmarks_, self.kernel_, check_width(model))
        n_landmarks = self.landmarks_.shape[0]
        require(n_landmarks > 0, "it has no landmarks")
        if self.whitening_ is None:
            require(n_landmarks == self.n_features_out_, "its count of features is wrong")
        else:
            check_array("whitening", self.whitening_, "f", (n_landmarks, self.n_features_out_))


class SeriesMapFit(Fit, tag="series_map"):
    """A map to monomials."""

    kernel_: Kernel = field(name="kernel")
    degrees_: list[int] = field(name="degrees")
    n_features_out_: int = field(name="n_features_out")
    n_features_in_: int = field(name="n_features")
    feature_names_in_: OptionalArray = optional("feature_names")

    def restore(self, model: Any) -> None:
        super().restore(model)
        width = check_width(model)
        degrees = model.degrees_ = range(self.degrees_[0], self.degrees_[-1] + 1)
        require(0 <= degrees.start < degrees.stop <= MAX_DEGREE + 1, "its degrees are wrong")
        require(isinstance(self.kernel_, type(model._series()[0])), "its kernel is not its map's")
        n_monomials = monomials.count(width, degrees)
        require(self.n_features_out_ == n_monomials, "its count of features is wrong")
        require(
            monomials.count(width, range(degrees.stop)) <= MOST_MONOMIALS,
            f"its feature map has over {MOST_MONOMIALS:,} monomials, the most that a file may have",
        )
