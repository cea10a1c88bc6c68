"""Finding the entity or the time that would flatter a random split.

If one patient's visits lie on both sides of a split, a model can score by recognising the patient.
If yesterday and tomorrow teach today, it can score by interpolating. The next rows allow neither.
So each column that could be such an entity or time is put to a test: quick models are validated on
splits that respect the column, and on like splits that do not (Roberts et al., 2017,
"Cross-validation strategies for data with temporal, spatial, hierarchical, or phylogenetic
structure").
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators import SVC, SVR, KernelWarning
from widemargin.messages import muted
from widemargin.recipe.problem import Problem
from widemargin.recipe.rule import balanced_costs
from widemargin.recipe.splits import Split
from widemargin.recipe.suspects import Suspect
from widemargin.tables import Matrix
from widemargin.tables.scaling import variances

# The quick models see so many rows, which keeps the test of a column to a fraction of a second.
PROBE_ROWS = 1_200
PROBE_FOLDS = 3
PROBE_C = 4.0
# They stand for the models that a search could choose. Each has a gamma, in units of 1 / total
# variance, and a factor for the suspect's own features: smooth without them, fine enough to know
# an entity by its other columns, and then leaning on them more and more.
PROBES = ((0.2, 0.0), (2.0, 0.0), (16.0, 0.0), (0.2, 1.0), (0.2, 6.0), (0.2, 50.0))
# A split scores clearly worse if the loss grows by this share of a constant prediction's loss, ...
LEAST_GAP = 0.08
# ... and by this many standard errors.
LEAST_ERRORS = 2.5
# A trend holds if it leaves no more than this share of the variation within each later stretch.
TREND_LOSS = 0.8
# A sample of entities has at least this many, even if that takes only some rows of each.
LEAST_SAMPLED = 30


@dataclass(frozen=True)
class Dependence:
    """A column that flatters a random split.

    Attributes
    ----------
    suspect : Suspect
    gap : float
        How much the loss grows if splits respect the column, as a share of a constant's loss.
    trend_holds : bool
        Whether a time helps to predict later rows, as it does for a trend but not a random walk.
    """

    suspect: Suspect
    gap: float
    trend_holds: bool


def find_dependence(problem: Problem, suspects: list[Suspect]) -> Dependence | None:
    """The suspect whose neglect flatters the score most, if any clearly does."""
    found = [each for suspect in suspects if (each := _test(problem, suspect))]
    return max(found, key=lambda each: each.gap, default=None)


def _test(problem: Problem, suspect: Suspect) -> Dependence | None:
    sample, folds, control_folds = _folds(problem, suspect)
    y = problem.y[sample]
    if not (folds and control_folds) or np.ptp(y) == 0:
        return None
    encoder = problem.encoder(sample, "standard", use_text=not problem.text_is_optional)
    features = encoder.apply(problem.rows[sample])
    is_own = np.equal(encoder.sources(problem.schema), suspect.name)
    if suspect.is_time:  # A date's first feature is the time itself, and its cycles follow.
        is_own &= is_own.cumsum() == 1
    ignored = _losses(problem, features, is_own, y, control_folds)
    means = np.nanmean(ignored, axis=1)
    respected = _losses(problem, features, is_own, y, folds)
    respected_means = np.nanmean(respected, axis=1)

    growth = respected[respected_means.argmin()] - ignored[means.argmin()]
    growth = growth[~np.isnan(growth)]
    if len(growth) < 2:
        return None
    error = growth.std(ddof=1) / np.sqrt(len(growth))
    if growth.mean() <= max(LEAST_GAP, LEAST_ERRORS * error):
        return None
    # A trend must clearly beat the other features alone, and each later stretch's own mean too.
    without = min(
        mean for mean, (_, factor) in zip(respected_means, PROBES, strict=True) if not factor
    )
    own_means = 1 if problem.target.classes else np.mean([y[t].var() for _, t in folds]) / y.var()
    trend_holds = respected_means.min() < min(without - LEAST_GAP, TREND_LOSS * own_means)
    return Dependence(suspect, float(growth.mean()), suspect.is_time and bool(trend_holds))


def _folds(problem: Problem, suspect: Suspect) -> tuple[np.ndarray, list[Split], list[Split]]:
    """A sample of the rows, folds of it that respect the suspect, and like ones that do not."""
    random = np.random.default_rng(problem.options.random_state)
    splitter = control = problem.splitter
    if suspect.is_time:
        sample = splitter.sample(np.arange(len(problem.y)), PROBE_ROWS)
        splitter = replace(splitter, times=suspect.values)
        # Folds in time train on fewer rows, so the control follows a random order likewise.
        control = replace(splitter, times=random.permutation(suspect.values))
    else:
        splitter = replace(splitter, groups=problem.with_duplicates(suspect.values))
        turns = random.permutation(splitter.groups.max() + 1)[splitter.groups]
        sample = _whole_groups(turns, suspect.values)
    return sample, splitter.folds(sample, PROBE_FOLDS), control.folds(sample, PROBE_FOLDS)


def _whole_groups(turns: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """A sample that takes entities in turn, each with all the rows that there is room for."""
    shuffled = np.random.default_rng(0).permutation(len(turns))
    rows = shuffled[np.lexsort((entities[shuffled], turns[shuffled]))]
    starts = np.flatnonzero(np.diff(entities[rows], prepend=np.nan) != 0)
    place_in_entity = np.arange(len(rows)) - starts.repeat(np.diff(starts, append=len(rows)))
    return np.sort(
        rows[place_in_entity < PROBE_ROWS / min(len(starts), LEAST_SAMPLED)][:PROBE_ROWS]
    )


def _losses(
    problem: Problem, features: Matrix, is_own: np.ndarray, y: np.ndarray, folds: list[Split]
) -> np.ndarray:
    """Each probe's loss on each row, NaN if that is in no fold. A constant's mean loss is 1."""
    has_classes = bool(problem.target.classes)
    if has_classes:
        totals = np.bincount(y)
        costs = balanced_costs(totals)[y] / (1 - 1 / np.count_nonzero(totals))
    else:
        y = (y - y.mean()) / y.std()
    unit = 1 / (float(variances(features).sum()) or 1.0)
    losses = np.full((len(PROBES), len(y)), np.nan)
    model = SVC(class_weight="balanced") if has_classes else SVR()
    for found, (gamma, factor) in zip(losses, PROBES, strict=True):
        if factor and not is_own.any():  # The suspect has no features to lean on.
            found[:] = losses[0]
            continue
        stretched = features @ sparse.diags_array(np.where(is_own, factor, 1.0))
        model.set_params(C=PROBE_C, gamma=gamma * unit, n_jobs=problem.options.n_jobs)
        for train, test in folds:
            with muted(KernelWarning, ConvergenceWarning):
                errors = model.fit(stretched[train], y[train]).predict(stretched[test]) - y[test]
            found[test] = costs[test] * (errors != 0) if has_classes else errors**2
    return losses
