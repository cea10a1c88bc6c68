"""A newcomer's first script, which touches every estimator and the main features on small data.

It imports nothing else from this folder, so it also checks an installed wheel:

    python -P benchmarks/tour.py      # fails if anything had to be compiled
"""

import sys

import scipy.sparse as sp
from numba.core.event import install_recorder
from sklearn.datasets import load_diabetes, load_digits, load_iris

import widemargin as wm


def tour() -> None:
    flowers, species = load_iris(return_X_y=True)
    pixels, digits = load_digits(return_X_y=True)
    patients, progress = load_diabetes(return_X_y=True)
    progress = progress / progress.std()

    for classifier in wm.SVC(probability=True), wm.NuSVC(), wm.LandmarkSVC(), wm.SVCCV():
        assert classifier.fit(flowers, species).score(flowers, species) > 0.9
    for regressor in wm.SVR(), wm.NuSVR(), wm.LandmarkSVR(), wm.SVRCV():
        assert regressor.fit(patients, progress).score(patients, progress) > 0.4
    wm.OneClassSVM().fit(patients).predict(patients)
    wm.train(flowers, species).predict(flowers)

    for X in pixels, sp.csr_array(pixels):
        for kernel in "rbf", "linear", "poly", wm.kernels.Matern(gamma=0.02):
            assert wm.SVC(kernel=kernel).fit(X, digits).score(X, digits) > 0.9

    model = wm.SVC().fit(flowers, species)
    wm.explain.shapley(model, flowers[:5], background=flowers[::3])
    wm.explain.influence(model, flowers[:5])


if __name__ == "__main__":
    with install_recorder("numba:compile") as compilations:
        tour()
    if compilations.buffer:
        sys.exit("Some loops had to be compiled.")
