"""What both searches share: the steps of a search, and predicting with the refitted model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.engines import PRECOMPUTED, is_dask, is_on_device, on_host, persist_together
from widemargin.estimators.onnx_hooks import OnnxHooks
from widemargin.estimators.parameters import (
    RULES,
    check_parameter,
    is_function,
    resolve_kernel,
)
from widemargin.messages import warn
from widemargin.model_selection import pattern_search
from widemargin.model_selection.grid import Candidate, Grid
from widemargin.model_selection.inputs import Inputs
from widemargin.model_selection.refit import refit
from widemargin.model_selection.results import tabulate
from widemargin.model_selection.scales import KernelLearner, ScaleLearner
from widemargin.model_selection.scoring import HostAnswers, Scoring
from widemargin.model_selection.selection import Selection
from widemargin.model_selection.space import Space
from widemargin.model_selection.units import has_gamma
from widemargin.rules import InvalidParameterError
from widemargin.runtime import Deadline, ProgressBar, thread_budget, undone_on_failure

# The search gets this share of `max_time`, and the refit the rest.
SEARCH_SHARE = 0.8
# A search has these only if it learned scales or chose the kernel.
SELECTION_ATTRIBUTES = "scales_", "scale_rounds_", "warp_rounds_", "relevance_", "best_kernel_"


def refits(method: str) -> Callable[[Any], bool]:
    """Make a test of whether a search has, or will have, a model with this method."""

    def check(search: Any) -> bool:
        if not search.refit:
            raise AttributeError(f"{method} needs a search with refit=True.")
        return bool(getattr(getattr(search, "best_estimator_", None) or search._template(), method))

    return check


class BaseSearch(OnnxHooks, BaseEstimator):
    """A search over the parameters of the estimator that `_template` makes."""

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
        limit = self.max_time and self.max_time * (SEARCH_SHARE if self.refit else 1)
        search_deadline = Deadline(limit)
        with undone_on_failure(self):
            with (
                thread_budget(self.n_jobs),
                ProgressBar("Searching" if self.verbose else None) as progress,
            ):
                inputs = Inputs(self, X, y, sample_weight, on_host(groups), self._is_automatic())
                for name in ("best_estimator_", "kernel_learner_", *SELECTION_ATTRIBUTES):
                    self.__dict__.pop(name, None)
                space = Space(self, inputs, search_deadline, progress)
                model = self._select(space, X) if self._selects() else self._search(space)
            if self.refit:
                left = self.max_time and max(deadline.remaining(), 0.2 * self.max_time)
                model = clone(model).set_params(verbose=self.verbose, max_time=left)
                try:
                    self.best_estimator_ = refit(
                        model, self.preprocess, X, y, sample_weight, inputs.weighed
                    )
                except BaseException as error:
                    error.add_note(f"The search had finished, and chosen {self.best_params_}.")
                    raise
        return self

    def _check_parameters(self) -> None:
        for name, value in vars(self).items():
            if name in RULES and not (name == "kernel" and self._chooses_kernel()):
                check_parameter(self, name, value)
        check_parameter(self, "learn_scales", self.learn_scales, RULES["shrinking"])
        if self._chooses_kernel() and self.gammas is not None:
            raise InvalidParameterError("kernel='auto' takes no gammas: each kernel needs its own.")
        if self.learn_scales and (self.kernel == PRECOMPUTED or is_function(self.kernel)):
            raise InvalidParameterError(
                "learn_scales needs a kernel's name or a kernel object, which sees the features."
            )

    def _search(self, space: Space) -> Any:
        """Search the parameters of the given kernel, and return the best estimator, unfitted."""
        inputs = space.inputs
        axes = space.axes(space.kernel, inputs.studies[0])

        def stage(size: int) -> Grid:
            return space.grid(space.kernel, space.studies(size))

        if self._is_automatic():
            sizes = pattern_search.stage_sizes(int(inputs.weighed.sum()))
            grids = pattern_search.search_stages([partial(stage, size) for size in sizes], axes)
            candidates = _in_order(grids[-1]) if grids else []
        else:
            gammas, Cs, epsilons = (axis.first for axis in axes)
            # In GridSearchCV's order.
            candidates = [Candidate(g, C, e) for C, e, g in product(Cs, epsilons, gammas)]
            grids = [stage(inputs.n_rows)]
            grids[0].complete(candidates)
        if not grids or not grids[-1].scores:
            # Time ran out before any score, so the middle of the grid is the best guess.
            middle = Candidate(*(axis.first[len(axis.first) // 2] for axis in axes))
            grids = [stage(inputs.n_rows)]
            grids[0].leave_unscored(middle)
            candidates = candidates or [middle]
        return self._report(grids, candidates, grids[-1], space.deadline)

    def _select(self, space: Space, X: Any) -> Any:
        """Search the scales and the kernel too, and return the best estimator, unfitted."""
        selection = Selection(space)
        stages = selection.run()
        if stages:
            grids = [stage.tuning for stage in stages]
            candidates = _in_order(grids[-1])
            model = self._report(grids, candidates, stages[-1].grid, space.deadline)
        else:
            model = self._search(space)
        self.scale_rounds_ = stages[0].rounds if stages else []
        template, size = selection.trials.template, selection.trials.size
        whole = ScaleLearner(template, *space.inputs.whole(self, X, size))
        self.scales_, self.relevance_ = selection.final_scales(self.scale_rounds_, whole)
        self.warp_rounds_ = 0
        kernel = resolve_kernel(model, self.best_params_.get("gamma", 0.0))
        learner = KernelLearner(kernel, self.scale_rounds_, template, size)
        self.best_kernel_ = learner.with_scales(self.scales_)
        if self.scale_rounds_:
            model.set_params(kernel=self.best_kernel_)
        if not self.refit:
            self.kernel_learner_ = learner
        return model

    def _report(
        self, grids: Sequence[Grid], candidates: list[Candidate], grid: Grid, deadline: Deadline
    ) -> Any:
        """Set the fitted attributes, and return the estimator that is best in `grid`, unfitted."""
        grid.show(1)
        best = grid.best()
        if grid.mean(best) == -math.inf and not deadline.expired():
            raise ValueError("Every score is NaN: a fold is too small for this scoring. Lower cv.")
        self.cv_results_ = tabulate(grids[-1], candidates)
        self.subsample_results_ = [tabulate(earlier, _in_order(earlier)) for earlier in grids[:-1]]
        self.n_samples_searched_ = [each.studies[0].data.n_rows for each in grids]
        self.best_index_, self.best_params_ = candidates.index(best), best.parameters()
        self.best_score_ = float(grid.scores[best][:, 0, grid.scoring.reported].mean())
        self.n_splits_ = len(grid.scores[best])
        if deadline.expired():
            message = f"The search stopped at max_time={self.max_time}, unfinished."
            warn(message, ConvergenceWarning, stacklevel=4)
        if inexact := sorted(grid.inexact if self.Cs is not None else grid.inexact & {best}):
            example = inexact[0].parameters()
            message = f"{len(inexact)} candidates did not reach tol, such as {example}."
            warn(f"{message} Scale the features, or lower C.", ConvergenceWarning, stacklevel=4)
        return grid.configure(best)

    def _chooses_kernel(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "auto"

    def _selects(self) -> bool:
        """Whether the scales or the kernel are searched, and not only the kernel's parameters."""
        return bool(self.learn_scales) or self._chooses_kernel()

    def _is_automatic(self) -> bool:
        """Whether something has no grid, so that the search must find its range."""
        lacks_gammas = self.gammas is None and has_gamma(self.kernel)
        return self.Cs is None or lacks_gammas or self._selects()

    def _scoring(self, weighted: bool = False) -> Scoring:
        template = self._template()
        return Scoring(
            self.scoring, template, self.refit, weighted=weighted, smooth=self._selects()
        )

    def _template(self) -> Any:
        """An unfitted estimator with the parameters that it shares with this search."""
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

    @available_if(refits("predict"))
    def predict(self, X: Any) -> np.ndarray:
        """Predict with the refitted model."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the refitted model by `scoring`, as GridSearchCV does."""
        model = self._best()
        X, y, sample_weight = persist_together(X, y, sample_weight)
        if is_dask(X) or is_on_device(X):
            model = HostAnswers(model)
        extra = {} if sample_weight is None else {"sample_weight": on_host(sample_weight)}
        scoring = self._scoring()
        return scoring.scorers[scoring.names[scoring.reported]](model, X, on_host(y), **extra)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_params_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags


def _in_order(grid: Grid) -> list[Candidate]:
    return sorted(grid.scores, key=lambda candidate: tuple(candidate.parameters().values()))
