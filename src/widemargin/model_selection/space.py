"""What a search may try with a given kernel, and how each try is set up and scored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from widemargin.engines import PRECOMPUTED, LocalData
from widemargin.estimators.parameters import (
    RULES,
    check_parameter,
    resolve_gamma,
    resolve_kernel,
)
from widemargin.kernels import Kernel
from widemargin.model_selection.grid import Candidate, Grid
from widemargin.model_selection.inputs import Inputs
from widemargin.model_selection.pattern_search import C_POWERS, EPSILON_POWERS, Axis, gamma_axis
from widemargin.model_selection.study import Study
from widemargin.model_selection.units import Units, has_gamma, with_gamma
from widemargin.rules import POSITIVE, InvalidParameterError, Rule
from widemargin.runtime import Deadline, ProgressBar
from widemargin.solver import Settings

# A larger grid is a mistake, and would take hours.
MOST_CANDIDATES = 100_000


class Space:
    """The parameters of an `SVCCV` or `SVRCV`, applied to its input."""

    def __init__(
        self, search: Any, inputs: Inputs, deadline: Deadline, progress: ProgressBar
    ) -> None:
        self.search = search
        self.inputs = inputs
        self.deadline = deadline
        self.progress = progress
        self.kernel = search._template().kernel
        self.scoring = search._scoring(weighted=inputs.weights is not None)
        # Where C follows the scale of the targets, so must `tol`: it might exceed them all.
        shrinks = search.Cs is None and inputs.spread < 1
        self.tol = float(search.tol) * (2.0 ** round(math.log2(inputs.spread)) if shrinks else 1)

    def studies(self, size: int) -> list[Study]:
        """Return the studies on a subsample of about `size` rows, or on all of them."""
        if size >= self.inputs.n_rows:
            return self.inputs.studies
        rows = self.inputs.subsample(size)
        return [study.part(rows, self.kernel == PRECOMPUTED) for study in self.inputs.studies]

    def grid(self, kernel: Any, studies: Sequence[Study]) -> Grid:
        """Return a grid with no scores yet."""
        return Grid(
            studies,
            partial(_configured, self.search._template(), kernel, self.tol),
            self.scoring,
            self.scoring.decider,
            self.search.return_train_score,
            Settings(
                self.tol,
                self.search.cache_size * 2**20,
                deadline=self.deadline,
                progress=self.progress,
            ),
            portable=isinstance(studies[0].data, LocalData),
        )

    def axes(self, kernel: Any, study: Study) -> list[Axis]:
        """Return the axes of gamma, C and minus epsilon, in the units that the study suggests."""
        template = self.search._template().set_params(kernel=kernel)
        template.n_features_in_ = self.inputs.n_features
        units = Units(study.data, study.weights, resolve_kernel(template, 1.0))
        if not has_gamma(kernel):
            gammas = Axis([None])
        elif self.search.gammas is None or kernel != self.kernel:
            gammas = gamma_axis(*units.gammas)
        else:
            given = self._listed("gammas", RULES["gamma"])
            named = (template.set_params(kernel="rbf", gamma=gamma) for gamma in given)
            gammas = Axis([resolve_gamma(each, study.data, study.weights) for each in named])
        if self.search.Cs is None:
            unit = units.C() * self.inputs.spread / self.inputs.typical_weight()
            Cs = Axis.around(unit, *C_POWERS)
        else:
            Cs = Axis([float(C) for C in self._listed("Cs", POSITIVE)])
        axes = [gammas, Cs, self._epsilons(template)]
        if math.prod(len(axis.first) for axis in axes) > MOST_CANDIDATES:
            raise ValueError(f"The grid has more than {MOST_CANDIDATES:,} candidates.")
        return axes

    def _epsilons(self, template: Any) -> Axis:
        if self.inputs.classes is not None:
            return Axis([None])
        if self.search.epsilons is not None:
            return Axis([-float(value) for value in self._listed("epsilons", RULES["epsilon"])])
        if not self.search._is_automatic():
            return Axis([-template.epsilon])
        return Axis.around(-self.inputs.spread, *EPSILON_POWERS)

    def _listed(self, name: str, rule: Rule) -> list[Any]:
        values = getattr(self.search, name)
        values = list(values) if np.iterable(values) and not isinstance(values, str) else []
        if not values:
            raise InvalidParameterError(f"The {name!r} parameter must be None or a list of values.")
        for value in values:
            check_parameter(self.search, name, value, rule)
        return values


def _configured(template: Any, kernel: Any, tol: float, candidate: Candidate) -> Any:
    """Return an unfitted estimator with the kernel and the candidate's parameters."""
    parameters: dict[str, Any] = {**candidate.parameters(), "kernel": kernel, "tol": tol}
    if isinstance(kernel, Kernel) and "gamma" in parameters:
        parameters["kernel"] = with_gamma(kernel, parameters.pop("gamma"))
    estimator = copy(template)
    vars(estimator).update(parameters)
    return estimator
