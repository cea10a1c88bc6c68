"""scikit-learn's estimator checks, including those on weights that its own SVMs fail."""

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import widemargin as wm

FAMILY = [wm.SVC(), wm.NuSVC(), wm.SVR(), wm.NuSVR(), wm.OneClassSVM()]
VARIANTS = [wm.SVC(kernel="linear"), wm.SVC(kernel="precomputed"), wm.SVR(kernel="precomputed")]


def expected_failures(estimator):
    reason = "class weights of 1000 and 0.0001 make any nu above 2e-7 infeasible"
    return {"check_class_weight_classifiers": reason} if isinstance(estimator, wm.NuSVC) else {}


# The checks fit unscaled columns and random labels.
@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
@parametrize_with_checks(FAMILY + VARIANTS, expected_failed_checks=expected_failures)
def test_estimator_check(estimator, check):
    if isinstance(estimator, wm.NuSVC) and "weight_equivalence" in check.func.__name__:
        estimator = wm.NuSVC(nu=0.3)  # the check's repeated rows allow nu up to 0.35
    check(estimator)


@pytest.mark.parametrize("estimator", FAMILY, ids=repr)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
