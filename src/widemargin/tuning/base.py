"""What both searches share: the steps of a search, and predicting with the refitted model."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.engines import PRECOMPUTED, LocalData, is_dask, is_on_device, on_host, together
from widemargin.estimators.parameters import (
    POSITIVE,
    RULES,
    USES_GAMMA,
    check_parameter,
    check_parameters,
    resolve_gamma,
    resolve_kernel,
)
from widemargin.kernels import Kernel
from widemargin.messages import warn
from widemargin.rules import InvalidParameterError
from widemargin.runtime import Watch, thread_budget, undone_on_failure
from widemargin.solver import Settings
from widemargin.tuning import pattern_search
from widemargin.tuning.grid import Cell, Grid
from widemargin.tuning.inputs import Inputs
from widemargin.tuning.pattern_search import Axis
from widemargin.tuning.refit import refit
from widemargin.tuning.results import tabulate
from widemargin.tuning.scoring import HostAnswers, Scoring
from widemargin.tuning.units import Units, gamma_names, with_gamma

# A larger grid is a mistake, and would take hours.
MOST_CELLS = 100_000
# The search gets this share of `max_time`, and the refit the rest.
SEARCH_SHARE = 0.8


def refits(method: str) -> Callable[[Any], bool]:
    """Make a test of whether a search has, or will have, a model with this method."""

    def check(search: Any) -> bool:
        if not search.refit:
            raise AttributeError(f"{method} needs a search with refit=True.")
        return bool(getattr(getattr(search, "best_estimator_", None) or search._template(), method))

    return check


class BaseSearch(BaseEstimator, ABC):
    """A search over the parameters of the estimator that `_template` makes."""

    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    kernel: Any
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
        check_parameters(self)
        X, y, sample_weight, groups = together(X, y, sample_weight, groups)
        clock = Watch(self.max_time)
        limit = self.max_time and self.max_time * (SEARCH_SHARE if self.refit else 1)
        with undone_on_failure(self):
            with (
                thread_budget(self.n_jobs),
                Watch(limit, "Searching" if self.verbose else None) as watch,
            ):
                inputs = Inputs(self, X, y, sample_weight, on_host(groups), self._is_automatic())
                configure = partial(self._configure, tol=self._tolerance(inputs))
                best = self._search(inputs, configure, watch)
            self.__dict__.pop("best_estimator_", None)
            if self.refit:
                left = self.max_time and max(clock.left(), 0.2 * self.max_time)
                model = clone(configure(best)).set_params(verbose=self.verbose, max_time=left)
                try:
                    self.best_estimator_ = refit(
                        model, self.preprocess, X, y, sample_weight, inputs.weighed
                    )
                except BaseException as error:
                    error.add_note(f"The search had finished, and chosen {self.best_params_}.")
                    raise
        return self

    def _search(self, inputs: Inputs, configure: Callable[[Cell], Any], watch: Watch) -> Cell:
        scoring = Scoring(self.scoring, self._template(), inputs.weights is not None)
        settings = Settings(self._tolerance(inputs), self.cache_size * 2**20, watch=watch)
        axes, n_rows = self._axes(inputs), inputs.n_rows
        if math.prod(len(axis.first) for axis in axes) > MOST_CELLS:
            raise ValueError(f"The grid has more than {MOST_CELLS:,} cells.")
        options = configure, scoring, self._metric(scoring), self.return_train_score, settings

        def stage(size: int) -> Grid:
            studies = inputs.studies
            if size < n_rows:
                rows = inputs.subsample(size)
                studies = [study.part(rows, self.kernel == PRECOMPUTED) for study in studies]
            return Grid(studies, *options, portable=isinstance(studies[0].data, LocalData))

        if not self._is_automatic():
            gammas, Cs, epsilons = (axis.first for axis in axes)
            # In GridSearchCV's order.
            cells = [Cell(g, C, e) for C, e, g in product(Cs, epsilons, gammas)]
            grids = [stage(n_rows)]
            grids[0].complete(cells)
        else:
            sizes = pattern_search.stage_sizes(int(inputs.weighed.sum()))
            grids = pattern_search.search_stages([partial(stage, size) for size in sizes], axes)
            cells = _in_order(grids[-1]) if grids else []
        if not grids or not grids[-1].scores:
            # Time ran out before any score, so the middle of the grid is the best guess.
            grids, middle = [stage(n_rows)], Cell(*(a.first[len(a.first) // 2] for a in axes))
            grids[0].leave_unscored(middle)
            cells = cells or [middle]
        grids[-1].show(1)
        return self._report(grids, cells, watch)

    def _report(self, grids: Sequence[Grid], cells: list[Cell], watch: Watch) -> Cell:
        grid, best = grids[-1], grids[-1].best()
        if grid.mean(best) == -math.inf and not watch.expired():
            raise ValueError("Every score is NaN: a fold is too small for this scoring. Lower cv.")
        self.cv_results_ = tabulate(grid, cells)
        self.subsample_results_ = [tabulate(earlier, _in_order(earlier)) for earlier in grids[:-1]]
        self.n_samples_searched_ = [each.studies[0].data.n_rows for each in grids]
        self.best_index_, self.best_params_ = cells.index(best), best.parameters()
        self.best_score_ = float(grid.scores[best][:, 0, grid.metric].mean())
        self.n_splits_ = len(grid.scores[best])
        if watch.expired():
            message = f"The search stopped at max_time={self.max_time}, unfinished."
            warn(message, ConvergenceWarning, stacklevel=4)
        if inexact := sorted(grid.inexact if self.Cs is not None else grid.inexact & {best}):
            message = f"{len(inexact)} cells did not reach tol, such as {inexact[0].parameters()}."
            warn(f"{message} Scale the features, or lower C.", ConvergenceWarning, stacklevel=4)
        return best

    def _axes(self, inputs: Inputs) -> list[Axis]:
        """The axes of gamma, C and minus epsilon."""
        template, study = self._template(), inputs.studies[0]
        template.n_features_in_ = inputs.n_features
        kernel = resolve_kernel(template, 1.0)
        units = Units(study.data, study.weights, kernel)
        if not self._has_gamma():
            gammas = Axis([None])
        elif self.gammas is None:
            gammas = pattern_search.gamma_axis(*units.gammas)
        else:
            named = (
                template.set_params(kernel="rbf", gamma=g)
                for g in self._listed("gammas", RULES["gamma"])
            )
            gammas = Axis([resolve_gamma(each, study.data, study.weights) for each in named])
        if self.Cs is None:
            unit = units.C() * inputs.spread / inputs.typical_weight()
            Cs = Axis.around(unit, *pattern_search.C_POWERS)
        else:
            Cs = Axis([float(C) for C in self._listed("Cs", POSITIVE)])
        return [gammas, Cs, self._epsilons(inputs)]

    def _tolerance(self, inputs: Inputs) -> float:
        """Where C follows the scale of the targets, so must `tol`: it might exceed them all."""
        shrinks = self.Cs is None and inputs.spread < 1
        return float(self.tol) * (2.0 ** round(math.log2(inputs.spread)) if shrinks else 1)

    def _is_automatic(self) -> bool:
        """Whether some parameter has no grid, so that the search must find its range."""
        return self.Cs is None or (self.gammas is None and self._has_gamma())

    def _has_gamma(self) -> bool:
        return self.kernel in USES_GAMMA or bool(gamma_names(self.kernel))

    def _listed(self, name: str, rule: Any) -> list[Any]:
        values = getattr(self, name)
        values = list(values) if np.iterable(values) and not isinstance(values, str) else []
        if not values:
            raise InvalidParameterError(f"The {name!r} parameter must be None or a list of values.")
        for value in values:
            check_parameter(self, name, value, rule)
        return values

    def _metric(self, scoring: Scoring) -> int:
        if isinstance(self.refit, bool | np.bool_) and not (scoring.several and self.refit):
            return 0
        if not isinstance(self.refit, str) or self.refit not in scoring.names:
            allowed = f"False or one of {scoring.names}" if scoring.several else "True or False"
            raise InvalidParameterError(
                f"The 'refit' parameter must be {allowed}. Got {self.refit!r}."
            )
        return scoring.names.index(self.refit)

    def _scorer(self) -> Callable[..., float]:
        """The scorer that decides."""
        scoring = Scoring(self.scoring, self._template())
        return scoring.scorers[scoring.names[self._metric(scoring)]]

    @abstractmethod
    def _epsilons(self, inputs: Inputs) -> Axis: ...

    def _template(self) -> Any:
        """An unfitted estimator with the parameters that it shares with this search."""
        shared = self._estimator().get_params(deep=False).keys() - {"max_time", "verbose"}
        return self._estimator(
            **{name: value for name, value in vars(self).items() if name in shared}
        )

    def _configure(self, cell: Cell, tol: float) -> Any:
        parameters: dict[str, Any] = {**cell.parameters(), "tol": tol}
        if isinstance(self.kernel, Kernel) and "gamma" in parameters:
            parameters["kernel"] = with_gamma(self.kernel, parameters.pop("gamma"))
        template = self._template()
        vars(template).update(parameters)
        return template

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
        X, y, sample_weight = together(X, y, sample_weight)
        if is_dask(X) or is_on_device(X):
            model = HostAnswers(model)
        extra = {} if sample_weight is None else {"sample_weight": on_host(sample_weight)}
        return self._scorer()(model, X, on_host(y), **extra)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_params_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags


def _in_order(grid: Grid) -> list[Cell]:
    return sorted(grid.scores, key=lambda cell: tuple(cell.parameters().values()))
