import importlib
import pickle
import sys

import pytest
from sklearn import svm

import widemargin as wm
from tests.io.problems import NAMES, assert_same_answers, problem

REAL = [getattr(svm, name) for name in NAMES]


@pytest.fixture(autouse=True)
def restore(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    yield
    wm.unpatch_sklearn()


@pytest.fixture
def library(tmp_path):
    names = []

    def library(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield library
    for name in names:
        del sys.modules[name]


def test_all_of_sklearn_svm_is_offered():
    assert set(svm.__all__) <= set(wm.__all__)
    assert wm.LinearSVC is svm.LinearSVC


def test_patching_reaches_libraries_whenever_they_are_imported(library):
    early = library("early", "from sklearn.svm import SVC  # widemargin may replace this")
    wm.patch_sklearn()
    wm.patch_sklearn()
    late = library("late", "from sklearn.svm import SVC")
    by_choice = library("by_choice", "from widemargin import SVC")
    assert [getattr(svm, name) for name in NAMES] == [getattr(wm, name) for name in NAMES]
    assert early.SVC is late.SVC is wm.SVC
    wm.unpatch_sklearn()
    assert [getattr(svm, name) for name in NAMES] == REAL
    assert early.SVC is REAL[0]
    assert by_choice.SVC is wm.SVC is not REAL[0]


def test_conversions_and_pickles_keep_the_real_classes():
    X, y, new = problem()
    wm.patch_sklearn()
    model = svm.SVC().fit(X, y)
    real = pickle.loads(pickle.dumps(wm.io.to_sklearn(model)))
    assert type(real) is REAL[0]
    assert type(wm.io.from_sklearn(real)) is wm.SVC
    assert_same_answers(model, real, new, atol=1e-9)
