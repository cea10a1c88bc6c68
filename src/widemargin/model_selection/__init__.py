"""Cross-validated searches, and scikit-learn's cross-validation functions for many small fits.

To follow a search, start at `estimators.py`; to follow the functions, at `cross_validation.py`.
Both fit their folds with `fold_models.py`, and score them with `scoring.py`.
"""

from widemargin.model_selection.estimators import SVCCV, SVRCV
from widemargin.model_selection.scales import KernelLearner

__all__ = ["SVCCV", "SVRCV", "KernelLearner"]
