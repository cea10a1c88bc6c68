"""Quick models that tell what a table is like, before any model is tuned.

They are kernel ridge regressions of the classes' indicators, or of the quantity's ranks, on the
standardised features. Those need no tuning, and a mistyped target does not sway them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import fdtrc
from scipy.stats import rankdata

from widemargin.arrays import has_unit_rows, to_dense
from widemargin.model_selection.splitters import Split
from widemargin.recipe.dataset import Dataset, correlation
from widemargin.runtime import single_threaded_blas
from widemargin.tables import Matrix
from widemargin.tables.scaling import variances

# A quick model is fitted to at most this many rows, which takes some tens of milliseconds.
PROBE_ROWS = 1_000
RIDGE = 0.3
# Residuals are computed for at most this many rows, in runs of this length that keep neighbours.
RESIDUAL_ROWS = 20_000
RUN_ROWS = 40
# The gammas, in units of 1 / total variance, range from a smooth model to one that memorises.
SMOOTH = 0.2
GAMMAS = (SMOOTH, 2.0, 16.0)
# A model that learns scales can rely on one column. These factors on its features imitate that.
EMPHASES = (1.0, 6.0, 50.0)
# A category with this many levels may be the groups, so the quick models do without it by default.
MIN_GROUPS = 8
# Related rows share errors if the covariance is this large, and is this many standard errors.
MIN_SHARED = 0.02
MIN_Z = 2.0
# A column follows the target if the means of its bins differ at this level of significance.
SIGNIFICANCE = 0.003
BINS = (3, 12)
# Classes come in runs if they change at most this fraction as often as they would in random order.
FEW_CHANGES = 0.2


@dataclass(frozen=True)
class Probe:
    """The quick models of a dataset.

    Attributes
    ----------
    dataset : Dataset
    features : ndarray or sparse matrix of shape (n_rows, n_features)
        They have a total variance of 1.
    sources : ndarray of shape (n_features,)
        The column that each feature comes from.
    is_basic : ndarray of shape (n_features,)
        Whether every quick model sees the feature.
    """

    dataset: Dataset
    features: Matrix
    sources: np.ndarray
    is_basic: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, without: list[str] | None = None) -> "Probe":
        """Return the quick models, which see neither the columns `without` nor possible groups."""
        is_scaled = has_unit_rows(dataset.rows.numbers)
        transformer = dataset.sample(RESIDUAL_ROWS).fit_transformer(
            "none" if is_scaled else "standard", use_text=not dataset.text_is_optional
        )
        features = dataset.features(transformer)
        features = features / np.sqrt(variances(features[~dataset.is_outlier]).sum() or 1.0)
        groups = [
            words.column
            for words in transformer.encoder_.vocabularies
            if not words.is_text and len(words.terms) >= MIN_GROUPS
        ]
        sources = np.array(transformer.feature_sources)
        return cls(dataset, features, sources, ~np.isin(sources, groups + (without or [])))

    def without(self, column: str | None) -> "Probe":
        """Return the quick models that do not see one more column."""
        return replace(self, is_basic=self.is_basic & (self.sources != column))

    @cached_property
    def basic_features(self) -> Matrix:
        return self.features if self.is_basic.all() else self.features[:, self.is_basic]

    @cached_property
    def targets(self) -> np.ndarray:
        """The classes' indicators or the ranks, centred and with a total variance of 1."""
        y = self.dataset.y
        columns = (
            y[:, None] == np.unique(y) if self.dataset.target.classes else rankdata(y)[:, None]
        )
        return (columns - columns.mean(axis=0)) / np.sqrt(columns.var(axis=0).sum())

    @cached_property
    def residuals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some rows, the half that each is in, and its error under the other half's model."""
        random = np.random.default_rng(self.dataset.options.seed)
        rows = sample_runs(np.arange(len(self.dataset)), RESIDUAL_ROWS, random)
        halves = random.permutation(len(rows)) % 2
        errors = self.targets[rows]
        for half in (0, 1):
            train = random.permutation(rows[halves != half])[: PROBE_ROWS // 2]
            both = np.append(train, rows[halves == half])
            distances = squared_distances(self.basic_features[both], self.basic_features[train])
            kernel = np.exp(-SMOOTH * distances)
            errors[halves == half] -= kernel_ridge(
                kernel[: len(train)], self.targets[train], kernel[len(train) :]
            )
            errors[halves == half] -= errors[halves == half].mean(axis=0)
        return rows, halves, errors

    @property
    def explained(self) -> float:
        """The fraction of the targets' variance that the smooth model explains."""
        return 1 - float(np.square(self.residuals[2]).sum(axis=1).mean())

    def follows_target(self, values: np.ndarray) -> bool:
        """Return whether the errors depend on a column of numbers, by an analysis of variance."""
        rows, _, errors = self.residuals
        ranks = (rankdata(np.nan_to_num(values[rows])) - 1) / len(rows)
        n_outputs, total = max(errors.shape[1] - 1, 1), np.square(errors).sum()
        for n_bins in BINS:
            sums, counts = _sums_by(ranks * n_bins // 1, errors)
            between = (np.square(sums).sum(axis=1) / counts).sum()
            freedom = n_outputs * np.array([len(counts) - 1, len(rows) - len(counts)])
            if freedom.min() > 0:
                ratio = between * freedom[1] / (max(total - between, 1e-12) * freedom[0])
                if fdtrc(*freedom, ratio) < SIGNIFICANCE:
                    return True
        return False

    def trend(self, values: np.ndarray) -> float:
        """Return the size of the correlation of a quantity's errors with a column, or else 0."""
        rows, _, errors = self.residuals
        return abs(correlation(values[rows], errors[:, 0])) if errors.shape[1] == 1 else 0.0

    def shared_error(self, groups: np.ndarray, min_z: float = MIN_Z) -> float:
        """Return the covariance of errors within a group, or 0 if it is small or uncertain."""
        rows, halves, errors = self.residuals
        squares = np.square(errors).sum(axis=1)
        # Rows of different halves have seen each other, so only pairs within a half are counted.
        sums, counts = _sums_by(2 * groups[rows] + halves, np.column_stack([squares, errors]))
        products = np.square(sums[:, 1:]).sum() - squares.sum()
        variance = 2 * (np.square(sums[:, 0]).sum() - np.square(squares).sum())
        variance *= np.square(errors.T @ errors).sum() / (
            squares.sum() ** 2 or 1
        )  # for many outputs
        covariance = float(products / max(counts @ (counts - 1), 1))
        return covariance if covariance > MIN_SHARED and products**2 > min_z**2 * variance else 0.0

    def losses(
        self, rows: np.ndarray, splits: list[list[Split]], column: str | None, relative: bool
    ) -> list[np.ndarray]:
        """Return for each list of folds its best quick model's loss on each of `rows`.

        The models may also use `column`. A constant prediction has a mean loss of 1, and a row that
        is in no fold has NaN. With few groups, even the mean of the training rows errs more than
        under a random split, so a `relative` loss is measured from that mean's.
        """
        features, targets = self.features[rows], self.targets[rows]
        basic, own = features[:, self.without(column).is_basic], features[:, self.sources == column]
        distances = squared_distances(basic, basic)
        exponents = [0 * distances] + [gamma * distances for gamma in GAMMAS]
        if own.shape[1]:
            own_distances = squared_distances(own, own)
            exponents += [SMOOTH * (distances + factor**2 * own_distances) for factor in EMPHASES]
        found = np.full((len(splits), len(exponents), *targets.shape), np.nan)
        for at, exponent in enumerate(exponents):
            kernel = np.exp(-np.minimum(exponent, 16), dtype=np.float32)  # Less would be denormal.
            for predicted, folds in zip(found[:, at], splits, strict=True):
                for train, test in folds:
                    columns = kernel[:, train]
                    predicted[test] = kernel_ridge(columns[train], targets[train], columns[test])
        losses = np.square(found - targets).sum(axis=-1)
        if self.dataset.target.classes:
            y, priors = targets.argmax(axis=1), (self.targets > 0).mean(axis=0)
            is_wrong = (found / priors).argmax(axis=-1) != y
            losses = np.where(np.isnan(losses), np.nan, is_wrong / priors[y] / (len(priors) - 1))
        elif relative:
            losses = losses - losses[:, :1]
        return [each[np.nanmean(each, axis=1).argmin()] for each in losses]


def comes_in_runs(classes: np.ndarray) -> bool:
    """Return whether the classes follow one another in long runs, rather than being mixed."""
    counts = np.bincount(classes)
    if_mixed = len(classes) - counts @ counts / len(classes)
    return bool(np.count_nonzero(np.diff(classes)) < max(FEW_CHANGES * if_mixed, len(counts)))


def sample_runs(order: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Return at most `size` rows, in random runs of consecutive items of `order`."""
    if len(order) <= size:
        return np.sort(order)
    runs = np.arange(len(order)) // RUN_ROWS
    return np.sort(order[random.permutation(runs[-1] + 1)[runs] < size // RUN_ROWS])


def squared_distances(rows: Matrix, others: Matrix) -> np.ndarray:
    """Return the squared Euclidean distances, of shape (len(rows), len(others))."""
    if sparse.issparse(rows) or sparse.issparse(others):
        rows, others = sparse.csr_array(rows), sparse.csr_array(others)
    else:
        centre = np.median(others[:: 1 + len(others) // 9], axis=0)  # An offset would cost digits.
        rows, others = rows - centre, others - centre
    with single_threaded_blas():
        distances = to_dense(rows @ (-2 * others.T))
        distances += (rows * rows).sum(axis=1)[:, None]
        distances += (others * others).sum(axis=1)
    return distances.clip(min=0, out=distances)


def kernel_ridge(gram: np.ndarray, targets: np.ndarray, test_kernel: np.ndarray) -> np.ndarray:
    """Return the predictions for some test rows, from their kernel values."""
    mean = targets.mean(axis=0)
    with single_threaded_blas():
        gram = gram + np.diag(np.full(len(gram), RIDGE, gram.dtype))
        factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
        centred = (targets - mean).astype(gram.dtype)
        return mean + test_kernel @ linalg.cho_solve(factor, centred, check_finite=False)


def _sums_by(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of the rows of `values` for each distinct key, and their number."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return members @ values, counts
