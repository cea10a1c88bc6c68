"""The two searches."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from widemargin.estimators import SVC, SVR
from widemargin.model_selection.base import BaseSearch, refits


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
        As in GridSearchCV, without times. A candidate that `max_time` cut off has NaN.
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
        With ``refit=False``: its ``learn(X, y, sample_weight)`` returns the chosen kernel with the
        scales that those training rows give. A model file does not hold it.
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

    @available_if(refits("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The refitted model's decision function."""
        return self._best().decision_function(X)

    @available_if(refits("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The refitted model's probabilities."""
        return self._best().predict_proba(X)

    @available_if(refits("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


class SVRCV(RegressorMixin, BaseSearch):
    """An `SVR` that chooses C, gamma and epsilon by cross-validation.

    Parameters
    ----------
    epsilons : sequence of float, default=None
        With None, they are found from the spread of the targets; but if both `Cs` and `gammas`
        are given, epsilon stays at SVR's 0.1, as it would in GridSearchCV.

    The other parameters and the attributes are those of `SVCCV`. The default score is R².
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
