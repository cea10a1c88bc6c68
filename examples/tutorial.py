"""Support vector machines from the start, on a drug that cures only at middle doses.

    python examples/tutorial.py [FOLDER]

Prints each lesson's numbers and saves its picture in FOLDER (default: tutorial). docs/tutorial.md
tells the story. The drug and its patients are generated here: nothing is medical data.
"""

import math
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm

OUTCOMES = np.array(["ill", "well"])

# A small trial without luck: doses from 4 to 6.2 mg cure, and lower and higher ones do not.
DOSES = np.array([[0.4, 0.9, 1.3, 1.9, 2.5, 4.0, 4.5, 5.1, 5.6, 6.2, 7.7, 8.3, 8.8, 9.5]]).T
OUTCOME = OUTCOMES[[0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0]]
LOW = DOSES[:, 0] < 7


def large_trial(n_patients=300):
    """Dose, weight and age. What counts is the dose for each kilogram, and a little luck."""
    random = np.random.default_rng(0)
    X = random.uniform([0, 45, 20], [10, 105, 80], (n_patients, 3)).round(1)
    felt = X[:, 0] * 75 / X[:, 1] + random.normal(0, 0.5, n_patients)
    return X, OUTCOMES[(abs(felt - 5) < 1.8).astype(int)]


def row_of(count, height=3.0):
    return plt.subplots(1, count, figsize=(11, height), layout="constrained")[1]


def show(model, X, y, ax, title):
    wm.plot.boundary(model, X, y, ax=ax)
    ax.title.set_text(title)
    ax.set_xlabel("dose (mg)")


def thresholds():
    """One threshold cannot have the cured in the middle."""
    cuts = np.linspace(0, 10, 501)
    above = ((cuts < DOSES) == (OUTCOME == "well")[:, None]).sum(axis=0)
    right = np.maximum(above, len(DOSES) - above)
    ax = row_of(1, height=2.6)
    ax.plot(cuts, right, color="grey", label="with the threshold at this dose")
    for outcome, marker, colour in zip(OUTCOMES, "o^", ["#0072B2", "#D55E00"], strict=True):
        doses = DOSES[outcome == OUTCOME, 0]
        ax.plot(doses, np.full(len(doses), 5), marker, color=colour, label=outcome)
    ax.set(xlabel="dose (mg)", ylabel="patients right, of 14", ylim=(4, 14))
    ax.legend(ncols=3, frameon=False, loc="upper center")
    return {"most patients right": int(right.max())}


def margin():
    """Among the lower doses a threshold works. The widest margin needs only two patients."""
    X, y = DOSES[LOW], OUTCOME[LOW]
    model = wm.SVC(kernel="linear", C=np.inf).fit(X, y)
    kept = model.support_
    alone = wm.SVC(kernel="linear", C=np.inf).fit(X[kept], y[kept])
    left, right = row_of(2)
    show(model, X, y, left, "Ten patients")
    show(alone, X, y, right, "Fitted to the two support vectors alone")
    return {"threshold": threshold(model), "from two": threshold(alone), "margin": model.margin_}


def threshold(model):
    return -model.intercept_[0] / model.coef_[0, 0]


def soft_margin():
    """One patient stays ill at 3.9 mg. A high C bends to that patient, and a low C does not."""
    X, y = np.r_[DOSES[LOW], [[3.9]]], np.r_[OUTCOME[LOW], ["ill"]]
    found = {}
    for C, ax in zip([1000, 1], row_of(2), strict=True):
        model = wm.SVC(kernel="linear", C=C).fit(X, y)
        show(model, X, y, ax, f"C = {C}")
        ax.set_ylim(-3, 3)
        found |= {f"threshold at C={C}": threshold(model), f"margin at C={C}": model.margin_}
    return found


def lifting():
    """With the dose's square as a second feature, a straight line separates all fourteen."""
    for by, ax in zip(["polynomial", "rbf"], row_of(2, height=4.2), strict=True):
        wm.plot.lift(DOSES, OUTCOME, by=by, ax=ax)
        ax.set_xlabel("dose x (mg)")
    lifted = np.c_[DOSES, DOSES**2]
    model = wm.SVC(kernel="linear", C=np.inf).fit(lifted, OUTCOME)
    return {"accuracy": model.score(lifted, OUTCOME)}


def kernels():
    """A kernel gives the lifted model without making the lifted features."""
    polynomial = wm.SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=100).fit(DOSES, OUTCOME)
    features = wm.features.PolynomialMap(degree=2, gamma=1, coef0=1)
    explicit = make_pipeline(features, wm.SVC(kernel="linear", C=100)).fit(DOSES, OUTCOME)
    left, right = row_of(2)
    show(polynomial, DOSES, OUTCOME, left, "Polynomial kernel, degree 2")
    show(wm.SVC(gamma=0.1, C=100).fit(DOSES, OUTCOME), DOSES, OUTCOME, right, "RBF kernel")
    return {"gap between kernel and map": gap(polynomial, explicit, DOSES)}


def gap(first, second, X):
    return np.abs(first.decision_function(X) - second.decision_function(X)).max()


def widths():
    """Gamma sets how far a patient's say reaches."""
    X, y = large_trial()
    X, found = X[:, :2], {}
    for gamma, ax in zip([0.01, 0.5, 50], row_of(3, height=4), strict=True):
        kernel = wm.kernels.RBF(gamma)
        model = make_pipeline(StandardScaler(), wm.SVC(kernel=kernel, C=3)).fit(X, y)
        show(model, X, y, ax, f"gamma = {gamma}, sigma = {kernel.sigma:.2g}")
        ax.set_ylabel("weight (kg)")
        found[f"training accuracy at gamma={gamma}"] = model.score(X, y)
    return found


def taylor():
    """The RBF kernel is a lift to every power at once. Cut short, it converges as powers join."""
    X, line = DOSES - 5, np.linspace(-5, 5, 200)[:, None]  # the series is taken about zero
    exact = wm.SVC(gamma=0.1, C=100).fit(X, OUTCOME)
    degrees = [1, 2, 4, 6, 8, 12, 16, 20, 24]
    models = {
        degree: make_pipeline(
            wm.features.TaylorMap(gamma=0.1, degree=degree), wm.SVC(kernel="linear", C=100)
        ).fit(X, OUTCOME)
        for degree in degrees
    }
    gaps = [gap(exact, model, line) for model in models.values()]
    curves, errors, costs = row_of(3, height=3.3)
    curves.plot(line + 5, exact.decision_function(line), color="#cccccc", lw=5, label="RBF")
    styles = [("#0072B2", ":"), ("#D55E00", "--"), ("#222222", "-")]
    for degree, n_columns, (colour, dashes) in zip([1, 4, 12], [1, 10, 100], styles, strict=True):
        values = models[degree].decision_function(line)
        curves.plot(line + 5, values, dashes, color=colour, label=f"degree {degree}")
        counts = [float(math.comb(n_columns + cut, cut)) for cut in degrees]
        costs.semilogy(degrees, counts, dashes, color=colour, label=f"{n_columns} to start with")
    errors.semilogy(degrees, gaps, "o-", color="#222222")
    curves.set(xlabel="dose (mg)", title="Decision value")
    errors.set(xlabel="degree", title="Largest gap to the RBF model")
    costs.set(xlabel="degree", title="Features that the map makes")
    curves.legend(frameon=False)
    costs.legend(frameon=False)
    return {f"gap at degree {degree}": gaps[degrees.index(degree)] for degree in (1, 4, 12, 24)}


def validation():
    """Patients whom the model has not seen choose gamma and C."""
    X, y = large_trial()
    grid = {"Cs": [0.3, 1, 3, 10, 30], "gammas": [0.03, 0.1, 0.3, 1, 3, 10, 30, 100]}
    search = wm.SVCCV(**grid, preprocess=StandardScaler(), return_train_score=True)
    search.fit(X[:, :2], y)
    wm.plot.validation(search)
    return {**search.best_params_, "validation accuracy": search.best_score_}


def patient():
    """Why should 6.5 mg fail a patient of 55 kg?"""
    X, y = large_trial()
    model = make_pipeline(StandardScaler(), wm.SVC(C=3, gamma=0.3)).fit(X, y)
    person, names = np.array([[6.5, 55.0, 41.0]]), ["dose", "weight", "age"]
    shares = wm.explain.shapley(model, person, X[:100], groups=names)
    layout = [["map", "rows"], ["map", "features"]]
    shape = {"width_ratios": [1.5, 1], "height_ratios": [8, 4]}
    _, axes = plt.subplot_mosaic(layout, figsize=(11, 5.2), layout="constrained", **shape)

    wm.plot.boundary(model, X, y, features=[0, 1], at=person, ax=axes["map"])
    axes["map"].plot(*person[0, :2], "*", color="gold", mec="black", markersize=20, zorder=5)
    axes["map"].set(xlabel="dose (mg)", ylabel="weight (kg)")
    axes["map"].title.set_text("The model at age 41, and one new patient (star)")
    wm.plot.influence(wm.explain.influence(model, person), top=6, ax=axes["rows"])
    axes["rows"].set_title("Which patients decide")
    wm.plot.shapley(shares, ax=axes["features"])
    axes["features"].set_title("Which features decide")
    return {"decision": shares.decision[0], **dict(zip(names, shares.values[0], strict=True))}


LESSONS = [thresholds, margin, soft_margin, lifting, kernels, widths, taylor, validation, patient]


def main(folder="tutorial"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    results = {}
    for lesson in LESSONS:
        results[lesson.__name__] = lesson()
        path = Path(folder, f"{lesson.__name__}.png")
        plt.savefig(path, dpi=100)
        plt.close()
        with Image.open(path) as picture:  # a palette makes the file a third of the size
            picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)
        print(f"\n{lesson.__doc__}  ({path})")
        for name, value in results[lesson.__name__].items():
            print(f"    {name}: {value:.3g}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:2])
