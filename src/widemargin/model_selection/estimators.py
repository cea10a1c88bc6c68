"""`SVCCV` and `SVRCV`: the searches as scikit-learn estimators.

fit
 ├─ _check_input      checks X, y and the weights
 ├─ _make_folds       splits them (`splitters.py`), and preprocesses each fold (`datasets.py`)
 ├─ _make_search      turns the parameters into a `Search`
 ├─ Search.run        chooses candidates (`search.py`) for an `Evaluator` (`evaluation.py`)
 │   └─ fit_folds     passes each path of Cs to `solver.solve_batch` (`fold_models.py`)
 ├─ _store_results    sets `cv_results_` and the best candidate
 ├─ _learn_kernel     learns the final feature scales (`scales.py`)
 └─ _refit            fits the best candidate to all rows
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.arrays import take_rows
from widemargin.engines import (
    PRECOMPUTED,
    LocalData,
    is_dask,
    is_on_device,
    on_host,
    persist_together,
    with_gram_matrix,
)
from widemargin.estimators import SVC, SVR
from widemargin.estimators.onnx_hooks import OnnxHooks
from widemargin.estimators.parameters import RULES, check_parameter, resolve_gamma, takes_objects
from widemargin.estimators.validation import (
    check_features,
    check_labels,
    check_targets,
    check_weights,
)
from widemargin.estimators.weighted_rows import overwrite_unweighted
from widemargin.messages import warn
from widemargin.model_selection.datasets import FoldData
from widemargin.model_selection.evaluation import Candidate, Evaluator
from widemargin.model_selection.fold_models import kernel_of
from widemargin.model_selection.log_loss import LogLoss
from widemargin.model_selection.scales import KernelLearner
from widemargin.model_selection.scoring import Scoring
from widemargin.model_selection.search import (
    MAX_ROWS,
    TIE,
    ScoreTable,
    Search,
    TunedModel,
    first_candidates,
)
from widemargin.model_selection.space import ParameterSpace, has_gamma
from widemargin.model_selection.splitters import Split, folds_without_duplicates, make_splits
from widemargin.rules import POSITIVE, InvalidParameterError, Rule
from widemargin.runtime import Deadline, ProgressBar, thread_budget, undone_on_failure, workspace
from widemargin.solver import Settings
from widemargin.solver.sampling import Subsampler

# The search gets this fraction of `max_time`, and the refit the rest.
SEARCH_FRACTION = 0.8
# Each fold and each saved model holds a scale for every feature, even of a sparse matrix.
MAX_SCALED_FEATURES = 1_000_000
# The range of C is divided by the mean sample weight, unless that mean is between 1 and this, where
# the weights are probably counts of rows.
MAX_MEAN_COUNT = 8
# Only some fits set these, so each fit first removes those of the last.
OPTIONAL_ATTRIBUTES = (
    *("best_estimator_", "kernel_learner_", "best_scores_", "mean_fit_time_", "out_of_fold_"),
    *("best_kernel_", "relevance_", "scales_", "scale_rounds_", "warp_rounds_"),
)


def _refit_has(method: str) -> Callable[[Any], bool]:
    """Make a test of whether a search has, or will have, a model with this method."""

    def check(search: Any) -> bool:
        if not search.refit:
            raise AttributeError(f"{method} needs a search with refit=True.")
        return bool(getattr(getattr(search, "best_estimator_", None) or search._template(), method))

    return check


class BaseSearch(OnnxHooks, BaseEstimator):
    """A cross-validated search over the parameters of an `SVC` or an `SVR`."""

    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    kernel: Any
    learn_scales: bool
    preprocess: Any
    refit: bool | str
    return_train_score: bool
    tol: float
    cache_size: float
    max_time: float | None
    n_jobs: int | None
    verbose: bool | int
    random_state: Any
    _estimator: type

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then refit the best candidate on all rows. If that fails, nothing changes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With `preprocess`, anything that it accepts.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Weighs the fits and, as in GridSearchCV, the scores.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold.

        Returns
        -------
        self
        """
        self._check_parameters()
        X, y, sample_weight, groups = persist_together(X, y, sample_weight, groups)
        deadline = Deadline(self.max_time)
        seconds = self.max_time and self.max_time * (SEARCH_FRACTION if self.refit else 1)
        progress = ProgressBar("Searching" if self.verbose else None)
        limits = Settings(deadline=Deadline(seconds), progress=progress)
        with undone_on_failure(self):
            for name in OPTIONAL_ATTRIBUTES:
                self.__dict__.pop(name, None)
            with thread_budget(self.n_jobs), workspace(), progress:
                dataset = self._check_input(X, y, sample_weight)
                sampler = Subsampler(dataset.weighted_rows, check_random_state(self.random_state))
                folds = self._make_folds(dataset, on_host(groups), sampler)
                search = self._make_search(folds, sampler, limits)
                stages = search.run()
                self._store_results(search, stages)
                model = self._learn_kernel(search, stages[-1], dataset)
            if self.refit:
                self._refit(model, X, y, sample_weight, dataset.weighted_rows, deadline)
        return self

    def _check_parameters(self) -> None:
        for name, value in vars(self).items():
            if name in RULES and not (name == "kernel" and self._chooses_kernel()):
                check_parameter(self, name, value)
        if self._chooses_kernel() and self.gammas is not None:
            raise InvalidParameterError("kernel='auto' takes no gammas: each kernel needs its own.")
        if self.learn_scales and (self.kernel == PRECOMPUTED or takes_objects(self.kernel)):
            raise InvalidParameterError(
                "learn_scales needs a kernel's name or a kernel object on numeric features."
            )

    def _check_input(self, X: Any, y: Any, sample_weight: Any) -> FoldData:
        """Return the checked input, with no splits. With `preprocess`, X stays as it was given."""
        precomputed = self.kernel == PRECOMPUTED
        if self.preprocess is None:
            data = check_features(self, X, reset=True)
        elif precomputed:
            raise InvalidParameterError("preprocess cannot be used with a precomputed kernel.")
        else:
            data = LocalData(validate_data(self, X, skip_check_array=True))
        weights = check_weights(sample_weight, data.n_rows)
        if self.preprocess is None:
            data = overwrite_unweighted(data, weights, self.kernel)
        frame = X if hasattr(X, "columns") and not is_dask(X) else None
        if is_classifier(self):
            self.classes_, codes = check_labels(self, y, data.n_rows)
            return FoldData(data, codes, self.classes_, weights, (), precomputed, frame)
        y = check_targets(self, y, data.n_rows)
        if weights is not None:  # A row of weight 0 may hold a sentinel, such as 1e30.
            y = np.where(weights > 0, y, y[(weights > 0).argmax()])
        return FoldData(data, y, None, weights, (), precomputed, frame)

    def _make_folds(self, dataset: FoldData, groups: Any, sampler: Subsampler) -> list[FoldData]:
        """Return one data set with all the splits or, with `preprocess`, one for each split."""
        cv = 5 if self.cv is None else self.cv
        if self._is_automatic() and isinstance(cv, Integral) and int(cv) > 1:
            cv = self._splits_without_duplicates(dataset, groups, sampler, int(cv)) or cv
        splits = make_splits(
            cv, dataset.labels(), groups, is_classifier(self), dataset.weighted_rows
        )
        if self.preprocess is None:
            return [replace(dataset, data=with_gram_matrix(dataset.data), splits=splits)]
        return [dataset.preprocessed(self.preprocess, split, self._template()) for split in splits]

    def _splits_without_duplicates(
        self, dataset: FoldData, groups: Any, sampler: Subsampler, n_folds: int
    ) -> list[Split]:
        """Return splits that keep equal rows together, or none if the usual ones will do."""
        # A search reads no more than MAX_ROWS from a cluster or a device.
        is_local = isinstance(dataset.data, LocalData)
        rows = sampler.take(dataset.n_rows if is_local else MAX_ROWS)
        X = dataset.data.X if is_local and len(rows) == dataset.n_rows else dataset.data.take(rows)
        if self.preprocess is not None:
            X = clone(self.preprocess).fit(X, dataset.labels(rows)).transform(X)
            X = check_features(self._template(), X, reset=True).X
        if takes_objects(self.kernel) and getattr(X, "dtype", object) != np.float64:
            return []  # Only rows of numbers can be compared.
        check_consistent_length(dataset.targets, groups)
        codes = None if dataset.classes is None else dataset.targets
        return folds_without_duplicates(X, rows, dataset.n_rows, groups, codes, n_folds)

    def _make_search(self, folds: list[FoldData], sampler: Subsampler, limits: Settings) -> Search:
        dataset = folds[0]
        n_features = getattr(dataset.data.X, "shape", (1,))[-1]
        if self._compares_models() and n_features > MAX_SCALED_FEATURES:
            raise ValueError(
                f"Scales and kernels are chosen for at most {MAX_SCALED_FEATURES:,} features, but "
                f"X has {n_features:,}."
            )
        estimator = self._template()
        scorers, deciding, _ = self._scorers()
        scoring = Scoring(scorers, estimator, weighted=dataset.weights is not None)
        space = self._make_space(dataset, n_features)
        estimator.tol = float(self.tol)
        if self.Cs is None and space.target_scale < 1:
            # Where C follows the scale of the targets, so must `tol`: it might exceed them all.
            estimator.tol *= 2.0 ** round(math.log2(space.target_scale))
        settings = replace(limits, tol=estimator.tol, cache_bytes=self.cache_size * 2**20)
        train_scores, out_of_fold = bool(self.return_train_score), not self.refit
        return Search(
            Evaluator(folds, estimator, scoring, settings, train_scores, out_of_fold),
            deciding,
            space,
            sampler,
            grid=() if self._is_automatic() else first_candidates(space.axes(estimator, dataset)),
            learn_scales=bool(self.learn_scales),
            choose_kernel=self._chooses_kernel(),
        )

    def _make_space(self, dataset: FoldData, n_features: int) -> ParameterSpace:
        """Check the values that were given for each parameter."""
        estimator, weights = self._template(), dataset.weights
        kernel = estimator.kernel
        gammas = self._listed("gammas", RULES["gamma"]) if has_gamma(kernel) else None
        if gammas is not None:  # "scale" and "auto" become one number for all the folds.
            estimator.n_features_in_ = n_features
            named = (estimator.set_params(kernel="rbf", gamma=gamma) for gamma in gammas)
            gammas = [resolve_gamma(each, dataset.data, weights) for each in named]
        Cs = self._listed("Cs", POSITIVE)
        mean_weight = 1.0 if weights is None else float(weights[weights > 0].mean())
        weight_scale = 1.0 if 1 <= mean_weight <= MAX_MEAN_COUNT else mean_weight
        if is_classifier(self):
            return ParameterSpace(kernel, gammas, Cs, [None], 1.0, weight_scale)
        epsilons = self._listed("epsilons", RULES["epsilon"])
        if epsilons is None and not self._is_automatic():
            epsilons = [estimator.epsilon]
        return ParameterSpace(kernel, gammas, Cs, epsilons, _target_scale(dataset), weight_scale)

    def _listed(self, name: str, rule: Rule) -> list[Any] | None:
        if (values := getattr(self, name)) is None:
            return None
        values = list(values) if np.iterable(values) and not isinstance(values, str) else []
        if not values:
            raise InvalidParameterError(f"The {name!r} parameter must be None or a list of values.")
        for value in values:
            check_parameter(self, name, value, rule)
        return [value if isinstance(value, str) else float(value) for value in values]

    def _scorers(self) -> tuple[dict[str, Any], int, int]:
        """Return the scorers by name, and the positions of the deciding and the reported one."""
        given = self.scoring
        if isinstance(given, list | tuple | set):
            given = {name: name for name in (sorted(given) if isinstance(given, set) else given)}
        several = isinstance(given, Mapping)
        scorers = dict(given) if several else {"score": given}
        if not (names := list(scorers)):
            raise ValueError("scoring must name at least one metric.")
        if isinstance(self.refit, str) and self.refit in names:
            deciding = reported = names.index(self.refit)
        elif isinstance(self.refit, bool | np.bool_) and not (several and self.refit):
            deciding, reported = 0, names.index("score") if "score" in names else 0
        else:
            allowed = f"False or one of {names}" if several else "True or False"
            message = f"The 'refit' parameter must be {allowed}. Got {self.refit!r}."
            raise InvalidParameterError(message)
        if given is None and is_classifier(self) and self._compares_models():
            # Accuracy is too noisy to compare so many models by.
            return scorers | {"neg_calibrated_log_loss": LogLoss()}, 1, reported
        return scorers, deciding, reported

    def _store_results(self, search: Search, stages: list[TunedModel]) -> None:
        """Set the attributes that describe the scores, and warn if the search is unfinished."""
        *earlier, last = (stage.tuning for stage in stages)
        best, validation = stages[-1].best, stages[-1].validation
        is_cut_short = search.evaluator.settings.deadline.expired()
        if validation.best_score == -math.inf and not is_cut_short:
            raise ValueError("Every score is NaN: a fold is too small for this scoring. Lower cv.")
        names, evaluation = search.evaluator.scoring.names, validation.evaluations[best]
        candidates = list(search.grid) or _sorted(last)
        self.cv_results_ = _tabulate(last, candidates, names)
        self.subsample_results_ = [_tabulate(table, _sorted(table), names) for table in earlier]
        self.n_samples_searched_ = [stage.tuning.n_rows for stage in stages]
        self.best_index_, self.best_params_ = candidates.index(best), best.parameters()
        self.best_score_ = float(evaluation.scores[:, 0, self._scorers()[2]].mean())
        self.n_splits_ = len(evaluation.scores)
        if not self.refit:
            self.best_scores_ = dict(zip(names, evaluation.scores[:, 0].mean(axis=0), strict=True))
            self.out_of_fold_ = evaluation.out_of_fold
            self.mean_fit_time_ = validation.seconds / validation.n_solves

        if is_cut_short:
            message = f"The search stopped at max_time={self.max_time}, unfinished."
            warn(message, ConvergenceWarning, stacklevel=3)
        judged = [best] if self.Cs is None else sorted(validation.evaluations)
        if inexact := [each for each in judged if not validation.evaluations[each].converged]:
            example = inexact[0].parameters()
            message = f"{len(inexact)} candidates did not reach tol, such as {example}."
            warn(f"{message} Scale the features, or lower C.", ConvergenceWarning, stacklevel=3)

    def _learn_kernel(self, search: Search, chosen: TunedModel, dataset: FoldData) -> Any:
        """Learn and store the final feature scales. Return the best estimator, unfitted."""
        template = search.evaluator.estimator
        model = chosen.best.applied_to(clone(template).set_params(kernel=chosen.kernel))
        learner = KernelLearner(kernel_of(model), chosen.rounds, template, search.sizes[0])
        if not self.refit:
            self.kernel_learner_ = learner
        if not search.compares_models:
            return model
        if self.preprocess is not None:
            all_rows = np.flatnonzero(dataset.weighted_rows), np.empty(0, np.intp)
            dataset = dataset.preprocessed(self.preprocess, all_rows, template)
        sample = dataset.subset(search.subsample_rows(search.sizes[0]))
        self.scales_, self.relevance_ = search.final_scales(chosen.rounds, sample)
        self.scale_rounds_, self.warp_rounds_ = chosen.rounds, 0
        self.best_kernel_ = learner.with_scales(self.scales_)
        return model.set_params(kernel=self.best_kernel_) if chosen.rounds else model

    def _refit(
        self, model: Any, X: Any, y: Any, weights: Any, weighted: np.ndarray, deadline: Deadline
    ) -> None:
        """Set `best_estimator_`. The mask `weighted` marks the rows of positive weight."""
        seconds = self.max_time and max(deadline.remaining(), (1 - SEARCH_FRACTION) * self.max_time)
        model = clone(model).set_params(verbose=self.verbose, max_time=seconds)
        self.best_estimator_ = model
        try:
            if self.preprocess is not None:
                preprocess = clone(self.preprocess)
                self.best_estimator_ = Pipeline([("preprocess", preprocess), ("model", model)])
                X = _fit_transform(preprocess, X, y, weighted)
            model.fit(X, y, weights).set_params(max_time=None)
        except BaseException as error:
            error.add_note(f"The search had finished, and chosen {self.best_params_}.")
            raise

    def _chooses_kernel(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "auto"

    def _compares_models(self) -> bool:
        return bool(self.learn_scales) or self._chooses_kernel()

    def _is_automatic(self) -> bool:
        """Whether something has no grid, so that the search must find its range."""
        lacks_gammas = self.gammas is None and has_gamma(self.kernel)
        return self.Cs is None or lacks_gammas or self._compares_models()

    def _template(self) -> Any:
        """Return an unfitted estimator with the parameters that it shares with this search."""
        shared = self._estimator().get_params(deep=False).keys() - {"max_time", "verbose"}
        if self._chooses_kernel():
            shared.remove("kernel")
        return self._estimator(
            **{name: value for name, value in vars(self).items() if name in shared}
        )

    def _best(self) -> Any:
        check_is_fitted(self)
        if not hasattr(self, "best_estimator_"):
            raise NotFittedError("This search has no model, since it was fitted with refit=False.")
        return self.best_estimator_

    @available_if(_refit_has("predict"))
    def predict(self, X: Any) -> np.ndarray:
        """Predict with the refitted model."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the refitted model by `scoring`, as GridSearchCV does."""
        model = self._best()
        X, y, sample_weight = persist_together(X, y, sample_weight)
        if is_dask(X) or is_on_device(X):
            model = _OnHost(model)
        extra = {} if sample_weight is None else {"sample_weight": on_host(sample_weight)}
        scorers, _, reported = self._scorers()
        scorer = check_scoring(self._template(), list(scorers.values())[reported])
        return scorer(model, X, on_host(y), **extra)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_params_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags


class SVCCV(ClassifierMixin, BaseSearch):
    """An `SVC` that chooses C and gamma by cross-validation.

    The scores are those of GridSearchCV over the exact models. Ties go to the smoother model: the
    smaller gamma, then the smaller C.

    Parameters
    ----------
    Cs, gammas : sequence of float, default=None
        The values to try. With None they are found from the data. A kernel without a gamma
        ignores `gammas`; in a kernel object, they stand for its first parameter of that name,
        and any others keep their ratios to it.
    cv : int, splitter, iterable of splits, or one (train, validation) pair, default=5
        As in scikit-learn. With `groups`, a count keeps each group in one fold. In an automatic
        search, it also keeps equal rows together.
    scoring : str, callable, list or dict, default=None
        As in GridSearchCV. The default is accuracy.
    learn_scales : bool, default=False
        Learn a scale, and so in effect a gamma, for each feature. The scales are kept only if they
        score better on rows that did not set them. Unless `scoring` is given, a calibrated log loss
        then chooses, and accuracy is only reported.
    kernel : str, kernel object or callable, default="rbf"
        As in `SVC`, or "auto" to choose among the RBF kernel, the Laplacian kernel and their sums.
    degree, coef0, class_weight, probability, tol, cache_size, n_jobs
        As in `SVC`.
    preprocess : transformer, default=None
        Fitted on the training rows of each fold, so that nothing leaks into the scores.
    refit : bool or str, default=True
        Fit the best candidate on all rows. With several metrics, the name of the one that decides.
    return_train_score : bool, default=True
    max_time : float, default=None
        Seconds after which the search warns and takes the best candidate so far.
    verbose : bool, default=False
        Show a progress bar with the best score so far.
    random_state : int or RandomState, default=0
        Draws the subsamples of the automatic search.

    Attributes
    ----------
    cv_results_ : dict
        As in GridSearchCV, without times. A candidate that `max_time` cut off has NaN. With
        `learn_scales` or ``kernel="auto"``, it may cover only the last few of the `n_splits_`
        folds, so its means can differ from `best_score_`.
    best_params_ : dict
    best_score_ : float
    best_index_, n_splits_ : int
    best_estimator_ : SVC, or with `preprocess` a Pipeline that ends in one
    n_samples_searched_ : list of int
        The rows of each stage. `cv_results_` and `best_score_` are those of the last.
    subsample_results_ : list of dict
        The results of the earlier stages.
    classes_ : ndarray of shape (n_classes,)
    scales_ : ndarray of shape (n_features,)
        What the kernel multiplies each feature by; all 1 if validation refused the scales. This
        and the next four exist with `learn_scales` or ``kernel="auto"``.
    relevance_ : ndarray of shape (n_features,)
        How much each feature matters: its share of the variance under the gradient's scales.
    best_kernel_ : Kernel
        The chosen kernel, with its gamma and the scales.
    scale_rounds_ : list
        The parameters of the RBF model of each round that led to the scales. None stands for a
        first round that gave all features the same range.
    warp_rounds_ : int
        0, unless the search was loaded from a file whose `best_kernel_` is a `Warped` kernel.
    kernel_learner_ : KernelLearner
        This and the next three exist with ``refit=False``, and are not saved. Its method
        ``learn(X, y, sample_weight)`` returns the chosen kernel with the scales of those rows.
    best_scores_ : dict
        The best candidate's mean score by each metric, over all `n_splits_` folds.
    out_of_fold_ : OutOfFold or None
        The best candidate's decision `values` on the validation `rows` of the last stage. With more
        than two classes it is None.
    mean_fit_time_ : float
        The seconds that the last stage took for each candidate and fold.
    """

    _estimator = SVC
    score = BaseSearch.score

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        *,
        learn_scales: bool = False,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        class_weight: Any = None,
        probability: bool = False,
        preprocess: Any = None,
        refit: bool | str = True,
        return_train_score: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = 0,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.learn_scales = learn_scales
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.probability = probability
        self.preprocess = preprocess
        self.refit = refit
        self.return_train_score = return_train_score
        self.tol = tol
        self.cache_size = cache_size
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @available_if(_refit_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The refitted model's decision function."""
        return self._best().decision_function(X)

    @available_if(_refit_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The refitted model's probabilities."""
        return self._best().predict_proba(X)

    @available_if(_refit_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


class SVRCV(RegressorMixin, BaseSearch):
    """An `SVR` that chooses C, gamma and epsilon by cross-validation.

    Parameters that are not listed here, and the attributes, are those of `SVCCV`. The default score
    is R².

    Parameters
    ----------
    epsilons : sequence of float, default=None
        With None, they are found from the spread of the targets; but if both `Cs` and `gammas`
        are given, epsilon stays at SVR's 0.1, as it would in GridSearchCV.
    """

    _estimator = SVR
    score = BaseSearch.score

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        *,
        epsilons: Any = None,
        learn_scales: bool = False,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        preprocess: Any = None,
        refit: bool | str = True,
        return_train_score: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = 0,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.epsilons = epsilons
        self.learn_scales = learn_scales
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.preprocess = preprocess
        self.refit = refit
        self.return_train_score = return_train_score
        self.tol = tol
        self.cache_size = cache_size
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state


class _OnHost:
    """A model whose predictions come back from a cluster or a device, since scorers need NumPy."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __sklearn_tags__(self) -> Any:
        return self._model.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)
        if not name.startswith(("predict", "decision_function")) or not callable(found):
            return found
        return wraps(found)(lambda X: on_host(found(X)))


def _target_scale(dataset: FoldData) -> float:
    """Return the standard deviation of a regression's targets, or 1 if they are constant."""
    y, weights = dataset.targets, dataset.weights
    if np.ptp(y) == 0:  # The mean of equal numbers may be rounded, so their variance need not be 0.
        return 1.0
    return (
        float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)) ** 0.5 or 1.0
    )


def _fit_transform(transformer: Any, X: Any, y: Any, weighted: np.ndarray) -> Any:
    """Rows of weight 0 do not reach the transformer, but keep their places for `support_`."""
    if weighted.all():
        return transformer.fit_transform(X, y)
    rows = np.flatnonzero(weighted)
    features = transformer.fit_transform(take_rows(X, rows), take_rows(y, rows))
    return take_rows(features, np.maximum(np.cumsum(weighted) - 1, 0))


def _sorted(table: ScoreTable) -> list[Candidate]:
    return sorted(table.evaluations, key=lambda candidate: tuple(candidate.parameters().values()))


def _tabulate(
    table: ScoreTable, candidates: Sequence[Candidate], names: list[str]
) -> dict[str, Any]:
    """Return GridSearchCV's `cv_results_` for the candidates, with NaN where one has no score."""
    parameters = [candidate.parameters() for candidate in candidates]
    results: dict[str, Any] = {
        f"param_{name}": np.ma.masked_array([one[name] for one in parameters], mask=False)
        for name in parameters[0]
    }
    results["params"] = parameters
    known = {candidate: each.scores for candidate, each in table.evaluations.items()}
    blank = np.full_like(known[table.best], np.nan)
    scores = np.array([known.get(candidate, blank) for candidate in candidates])
    for metric, name in enumerate(names):
        for side, rows in enumerate(("test", "train")[: scores.shape[2]]):
            by_fold = scores[:, :, side, metric]
            for fold in range(by_fold.shape[1]):
                results[f"split{fold}_{rows}_{name}"] = by_fold[:, fold].copy()
            results[f"mean_{rows}_{name}"] = means = by_fold.mean(axis=1)
            results[f"std_{rows}_{name}"] = by_fold.std(axis=1)
            if rows == "test":
                results[f"rank_test_{name}"] = _ranks(means)
    return results


def _ranks(means: np.ndarray) -> np.ndarray:
    """Rank from 1, the best. Equal scores share the better rank, and missing ones come last."""
    losses = np.where(np.isnan(means), np.inf, -means)
    slack = np.where(np.isfinite(losses), TIE * np.abs(losses), 0)
    return (1 + np.searchsorted(np.sort(losses), losses - slack)).astype(np.int32)
