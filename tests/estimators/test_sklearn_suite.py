"""scikit-learn's own tests of its SVMs, run from the installed package on our classes."""

import importlib.util
import re
import warnings
from unittest import mock

import pytest
import sklearn.svm

import widemargin as wm

OURS = {name: getattr(wm, name) for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")}
LIBLINEAR = re.compile("linearsv|liblinear|lsvc|linear_svm|dual_auto|crammer_singer")
DIFFERENT = {
    "test_svm_tweak_params": "private API: it assigns _dual_coef_",
    "test_svm_gamma_scale": "private API: it reads _gamma, which is gamma_ here",
    "test_svm_svc_raises_error_internal_representation": "private API: it corrupts _n_support",
    "test_svm_custom_kernel_not_array_input[SVC]": "on purpose: its kernel is wrong on blocks",
    "test_svm_custom_kernel_not_array_input[SVR]": "rounding: it compares scores with ==",
    "test_sparse_unsorted_indices": "rounding: it asks dense and sparse fits to agree to 1e-12",
    "test_svm_svr_errors": "on purpose: a kernel of the wrong shape is refused in fit, not later",
    "test_svm_bad_input": "on purpose: a model fitted on dense rows predicts sparse ones",
    "test_svm_n_iter_libsvm[4-NuSVC-ndarray]": "on purpose: a margin of zero is an error",
    "test_svm_probability_raises_futurewarning": "on purpose: probability is not deprecated",
    "test_svm_svc_nusvc_probA_probB_deprecated": "on purpose: probability is not deprecated",
}

# The suite was written for scikit-learn's warning filters, and fits toy data without scaling.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _our_classes(request):
    if reason := DIFFERENT.get(request.node.name) or DIFFERENT.get(request.node.originalname):
        # A test that fails on purpose must go on failing. One of rounding may pass on some CPUs.
        request.applymarker(
            pytest.mark.xfail(reason=reason, strict=not reason.startswith("rounding"))
        )
    with mock.patch.multiple(sklearn.svm, **OURS):
        yield


@pytest.fixture
def global_random_seed():
    return 42  # scikit-learn's default


def _tests_of(name):
    """Load a private copy of the module, whose parameter lists then hold our classes."""
    spec = importlib.util.find_spec(f"sklearn.svm.tests.{name}")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.multiple(sklearn.svm, **OURS), warnings.catch_warnings():
        warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
        spec.loader.exec_module(module)
    for title, test in vars(module).items():
        if title.startswith("test_") and callable(test) and not LIBLINEAR.search(title):
            yield f"{name}_{title.removeprefix('test_')}", test


globals().update(_tests_of("test_svm"))
globals().update(_tests_of("test_sparse"))
