"""Finding the entity or the time that would flatter a random split.

If one patient's visits lie on both sides of a split, a model can score by recognising the patient.
If yesterday and tomorrow teach today, it can score by interpolating. The next rows allow neither.
So each column that could be such an entity or time is put to a test: a quick model is validated on
splits that respect the column, and on like splits that do not (Roberts et al., 2017,
"Cross-validation strategies for data with temporal, spatial, hierarchical, or phylogenetic
structure").
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators import SVC, SVR, KernelWarning
from widemargin.messages import muted
from widemargin.recipe.problem import Problem
from widemargin.recipe.rule import balanced_costs
from widemargin.recipe.splits import Split
from widemargin.recipe.suspects import Suspect
from widemargin.tables import Matrix
from widemargin.tables.scaling import variances

# The quick model sees so many rows, which keeps the test of a column to a tenth of a second.
PROBE_ROWS = 1_200
PROBE_FOLDS = 3
PROBE_C = 8.0
# In units of 1 / total variance: a smooth model, and two that can memorise ever finer detail.
PROBE_GAMMAS = (0.25, 2.0, 16.0)
# A split scores clearly worse if the loss grows by this share of a constant prediction's loss, ...
LEAST_GAP = 0.08
# ... and by this many standard errors.
LEAST_ERRORS = 2.5


@dataclass(frozen=True)
class Gap:
    """The quick model's loss with and without regard to a column, as shares of a constant's."""

    suspect: Suspect
    respected: float
    ignored: float
    error: float

    @property
    def is_clear(self) -> bool:
        return self.respected - self.ignored > max(LEAST_GAP, LEAST_ERRORS * self.error)


def find_dependence(problem: Problem, suspects: list[Suspect]) -> Suspect | None:
    """The suspect whose neglect flatters the score most, if any clearly does."""
    gaps = [gap for suspect in suspects if (gap := _gap(problem, suspect)) and gap.is_clear]
    return max(gaps, key=lambda gap: gap.respected - gap.ignored).suspect if gaps else None


def trend_holds(problem: Problem, time: Suspect) -> bool:
    """Whether the time itself helps to predict later rows, as a trend does and a random walk not.

    It must clearly beat the other features alone, and also each later stretch's own mean.
    """
    sample = problem.splitter.sample(np.arange(len(problem.y)), PROBE_ROWS)
    folds = replace(problem.splitter, times=time.values).folds(sample, PROBE_FOLDS)
    y = problem.y[sample]
    features, sources = _features(problem, sample)
    if sources == [time.name] or time.name not in sources:
        return time.name in sources  # There is no choice.
    # A date's first feature is the time itself, and its cycles follow.
    others = np.delete(np.arange(len(sources)), sources.index(time.name))
    with_time = np.nanmean(_least_losses(problem, features, y, folds))
    without = np.nanmean(_least_losses(problem, features[:, others], y, folds))
    own_means = 1 if problem.target.classes else np.mean([y[t].var() for _, t in folds]) / y.var()
    return bool(with_time < min(without - LEAST_GAP, own_means))


def _gap(problem: Problem, suspect: Suspect) -> Gap | None:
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
    folds = [each.folds(sample, PROBE_FOLDS) for each in (splitter, control)]
    y = problem.y[sample]
    if not all(folds) or np.ptp(y) == 0:
        return None
    features, _ = _features(problem, sample)
    losses = np.array([_least_losses(problem, features, y, each) for each in folds])
    losses = losses[:, ~np.isnan(losses).any(axis=0)]
    if losses.shape[1] < 2:
        return None
    error = np.std(losses[0] - losses[1], ddof=1) / np.sqrt(losses.shape[1])
    return Gap(suspect, losses[0].mean(), losses[1].mean(), error)


def _features(problem: Problem, sample: np.ndarray) -> tuple[Matrix, list[str]]:
    """The quick model's features, and the column of each."""
    encoder = problem.encoder(sample, "standard", use_text=not problem.text_is_optional)
    return encoder.apply(problem.rows[sample]), encoder.sources(problem.schema)


def _whole_groups(turns: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """A sample that takes entities in turn, and as many rows of each as leaves room for thirty."""
    shuffled = np.random.default_rng(0).permutation(len(turns))
    rows = shuffled[np.lexsort((entities[shuffled], turns[shuffled]))]
    starts = np.flatnonzero(np.diff(entities[rows], prepend=np.nan) != 0)
    place_in_entity = np.arange(len(rows)) - starts.repeat(np.diff(starts, append=len(rows)))
    return np.sort(rows[place_in_entity < PROBE_ROWS / min(len(starts), 30)][:PROBE_ROWS])


def _least_losses(
    problem: Problem, features: Matrix, y: np.ndarray, folds: list[Split]
) -> np.ndarray:
    """Each row's loss at the best gamma, NaN if it is in no fold. A constant's mean loss is 1."""
    has_classes = bool(problem.target.classes)
    if has_classes:
        totals = np.bincount(y)
        costs = balanced_costs(totals)[y] / (1 - 1 / np.count_nonzero(totals))
    else:
        y = (y - y.mean()) / y.std()
    unit = 1 / (float(variances(features).sum()) or 1.0)
    losses = np.full((len(PROBE_GAMMAS), len(y)), np.nan)
    model = SVC(class_weight="balanced") if has_classes else SVR()
    for found, gamma in zip(losses, PROBE_GAMMAS, strict=True):
        model.set_params(C=PROBE_C, gamma=gamma * unit, n_jobs=problem.options.n_jobs)
        for train, test in folds:
            with muted(KernelWarning, ConvergenceWarning):
                errors = model.fit(features[train], y[train]).predict(features[test]) - y[test]
            found[test] = costs[test] * (errors != 0) if has_classes else errors**2
    return losses[np.nanmean(losses, axis=1).argmin()]
