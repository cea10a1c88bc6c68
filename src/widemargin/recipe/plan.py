"""What training has decided."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widemargin.model_selection import KernelLearner
from widemargin.tables.scaling import Method

# These are LIBSVM's defaults. They would swamp an unscaled target that varies little, so they are
# multiplied by a plan's `spread`.
EPSILON = 0.1
TOLERANCE = 1e-3


@dataclass
class OutOfFold:
    """What models said of rows that they were not fitted to.

    Attributes
    ----------
    rows : ndarray of shape (n_validated,)
        Positions among the problem's rows. A row can come more than once.
    values : ndarray of shape (n_validated, n_outputs)
        As the estimator's `expansion_` gives them: a decision value for each pair of the classes
        that the planning rows have, or the standardised quantity.
    """

    rows: np.ndarray
    values: np.ndarray


@dataclass
class Plan:
    """Everything that is needed to fit the model to any of the rows.

    Attributes
    ----------
    metric : str
        The headline.
    costs : ndarray of shape (n_classes,)
        What a mistake on each class costs. They set the decision rule.
    class_weights : ndarray of shape (n_classes,)
        What the fits weigh the classes by. The rule undoes any difference from the costs.
    y_mean, y_scale : float
        The estimator sees a quantity as (y - y_mean) / y_scale.
    spread : float
        The standard deviation of a quantity as the estimator sees it, where that is small.
    method, use_text
        How the encoder scales numbers, and whether it keeps free text.
    kernel : str or Kernel
        A kernel object holds its own gamma, but not the scales of the features.
    kernel_learner : KernelLearner or None
        How each fit learns those scales from its own rows, if it does.
    scaling_scores, parameters, tuned, validation_score, relevance, landmarks
        As in `Summary`.
    search : SVCCV, SVRCV or None
    out_of_fold : OutOfFold or None
        Of the chosen parameters, if the search has them at hand.
    """

    metric: str
    costs: np.ndarray = field(default_factory=lambda: np.empty(0))
    class_weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    y_mean: float = 0.0
    y_scale: float = 1.0
    spread: float = 1.0
    method: Method = "standard"
    use_text: bool = True
    kernel: Any = "rbf"
    kernel_learner: KernelLearner | None = None
    relevance: dict[str, float] = field(default_factory=dict)
    scaling_scores: dict[str, float] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)
    tuned: list[str] = field(default_factory=list)
    validation_score: float | None = None
    search: Any = None
    landmarks: bool = False
    out_of_fold: OutOfFold | None = None

    @property
    def kernel_name(self) -> str:
        """The kernel in words, such as "rbf + laplacian"."""
        if isinstance(self.kernel, str):
            return self.kernel
        return " + ".join(type(leaf).__name__.lower() for leaf in self.kernel.leaves())

    def class_weight_for(self, y: np.ndarray) -> dict[int, float] | None:
        """The `class_weight` of an estimator that is fitted to `y`."""
        if (self.class_weights == 1).all():
            return None
        return {label: float(self.class_weights[label]) for label in np.unique(y).tolist()}

    def targets(self, y: np.ndarray) -> np.ndarray:
        """`y` as the estimator sees it."""
        return y if len(self.costs) else (y - self.y_mean) / self.y_scale
