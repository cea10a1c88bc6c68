"""What each kind of estimator learns, field by field, as docs/model-format.md lists it.

A field's name in Python is the estimator's attribute, and `name=` is its name in the file.
"""

from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp
from msgspec import UNSET, UnsetType, field
from sklearn.preprocessing import LabelBinarizer

from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.estimators.parameters import RULES, check_parameter
from widemargin.expansion import Expansion, RescaledExpansion
from widemargin.features import monomials
from widemargin.io.consistency import (
    SCALERS,
    check_array,
    check_classes,
    check_rows,
    check_width,
    install,
    require,
)
from widemargin.kernels import Kernel
from widemargin.records import Fit, Record
from widemargin.rules import MAX_DEGREE
from widemargin.unwrap import unwrap

# A feature map's monomials are listed on loading, so a file of a few bytes could fill memory.
MAX_MONOMIALS = 10_000_000

OptionalArray = np.ndarray | UnsetType
_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


def optional(name: str) -> Any:
    """A field for an attribute that only some models have."""
    return field(name=name, default=UNSET)


class LibsvmDetails(Record):
    """The further fields of a `LibsvmExpansion`, which describes each of them."""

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


class MatrixFit(Fit, kw_only=True):
    """Base class of the fits that always know the width of their input, and may know its names."""

    n_features_in_: int = field(name="n_features")
    feature_names_in_: OptionalArray = optional("feature_names")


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


class MultiOutputFit(MatrixFit, tag="multi_output"):
    """scikit-learn's MultiOutputRegressor."""

    estimators_: list[Any] = field(name="estimators")

    def restore(self, model: Any) -> None:
        super().restore(model)
        require(self.estimators_, "it has no estimators")
        for member in self.estimators_:
            require(unwrap(member).is_regression, "one of its estimators is not a regressor")
            _check_same_input(member, model)


class EliminationFit(MatrixFit, tag="elimination"):
    """Recursive feature elimination."""

    estimator_: Any = field(name="estimator")
    support_: np.ndarray = field(name="support")
    ranking_: np.ndarray = field(name="ranking")
    cv_results_: dict[str, np.ndarray] | UnsetType = optional("results")

    def restore(self, model: Any) -> None:
        super().restore(model)
        model.n_features_ = self.support_.sum()
        has_shape = self.support_.shape == self.ranking_.shape == (check_width(model),)
        require(has_shape and self.support_.dtype == bool, "its selection is of other features")
        width = getattr(self.estimator_, "n_features_in_", None)
        require(width == model.n_features_, "its estimator does not take the selected features")


class OneVsRestFit(MatrixFit, tag="one_vs_rest"):
    """scikit-learn's OneVsRestClassifier.

    For a label that every training row had, or none, it fits no estimator but a constant of a
    private class. The file holds that as 1 or 0.
    """

    estimators_: list[Any] = field(name="estimators")
    classes_: np.ndarray = field(name="classes")
    target_type: Literal["binary", "multiclass", "multilabel-indicator"]
    sparse_target: bool

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls(
            [int(one.y_[0]) if _is_constant(one) else one for one in model.estimators_],
            model.classes_,
            model.label_binarizer_.y_type_,
            model.label_binarizer_.sparse_input_,
            n_features_in_=model.n_features_in_,
            feature_names_in_=getattr(model, "feature_names_in_", UNSET),
        )

    def restore(self, model: Any) -> None:
        from sklearn.multiclass import _ConstantPredictor

        super().restore(model)
        del model.target_type, model.sparse_target
        n_classes, is_binary = check_classes(model), self.target_type == "binary"
        require(
            n_classes == 2 if is_binary else n_classes > 2 or self.target_type != "multiclass",
            "its type of target is not that of its classes",
        )
        n_members = 1 if is_binary else n_classes
        require(len(self.estimators_) == n_members, "it does not have one estimator for each class")
        binarizer = model.label_binarizer_ = LabelBinarizer(sparse_output=True)
        binarizer.classes_, binarizer.y_type_ = self.classes_, self.target_type
        binarizer.sparse_input_ = self.sparse_target
        inputs = {name: getattr(model, name) for name in _INPUT_ATTRIBUTES if hasattr(model, name)}
        for at, member in enumerate(self.estimators_):
            if type(member) is int and member in (0, 1):
                model.estimators_[at] = _ConstantPredictor()
                vars(model.estimators_[at]).update(inputs, y_=np.array([member]))
            else:
                classes = unwrap(member).classes
                is_two_sided = classes is not None and classes.tolist() == [0, 1]
                require(is_two_sided, "one of its estimators is not a classifier of 0 and 1")
                _check_same_input(member, model)


def fitted_members(model: Any) -> list[Any]:
    """Return the estimators that a model has fitted, one for each class or target."""
    members = [*getattr(model, "estimators_", ()), *getattr(model, "models_", {}).values()]
    return [one for one in members if not _is_constant(one)]


def _is_constant(member: Any) -> bool:
    return type(member).__name__ == "_ConstantPredictor"


def _check_same_input(member: Any, model: Any) -> None:
    width = getattr(member, "n_features_in_", None)
    require(width == check_width(model), "its estimators take different numbers of features")


class FunctionFit(MatrixFit, tag="function"):
    """scikit-learn's FunctionTransformer, which learns only the shape of its input."""


class ScalerFit(MatrixFit, tag="scaler"):
    """One of scikit-learn's scalers. Each has some of these fields."""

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


class LandmarkMapFit(MatrixFit, tag="landmark_map"):
    """A map to similarities with landmarks."""

    kernel_: Kernel = field(name="kernel")
    landmarks_: Any = field(name="landmarks")
    whitening_: np.ndarray | None = field(name="whitening")
    n_features_out_: int = field(name="n_features_out")

    def restore(self, model: Any) -> None:
        super().restore(model)
        check_rows("landmarks", self.landmarks_, self.kernel_, check_width(model))
        n_landmarks = self.landmarks_.shape[0]
        require(n_landmarks > 0, "it has no landmarks")
        if self.whitening_ is None:
            require(n_landmarks == self.n_features_out_, "its count of features is wrong")
        else:
            check_array("whitening", self.whitening_, "f", (n_landmarks, self.n_features_out_))


class SeriesMapFit(MatrixFit, tag="series_map"):
    """A map to monomials."""

    kernel_: Kernel = field(name="kernel")
    degrees_: list[int] = field(name="degrees")
    n_features_out_: int = field(name="n_features_out")

    def restore(self, model: Any) -> None:
        super().restore(model)
        width = check_width(model)
        degrees = model.degrees_ = range(self.degrees_[0], self.degrees_[-1] + 1)
        require(0 <= degrees.start < degrees.stop <= MAX_DEGREE + 1, "its degrees are wrong")
        require(isinstance(self.kernel_, type(model._series()[0])), "its kernel is not its map's")
        n_monomials = monomials.count(width, degrees)
        require(self.n_features_out_ == n_monomials, "its count of features is wrong")
        require(
            monomials.count(width, range(degrees.stop)) <= MAX_MONOMIALS,
            f"its feature map has over {MAX_MONOMIALS:,} monomials, the most that a file may have",
        )
