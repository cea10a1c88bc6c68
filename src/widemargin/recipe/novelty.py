"""Finding rows that are unlike the training rows as a whole, though each cell is in its range.

No one measure finds them all, so there are two. The Mahalanobis distance under a probabilistic PCA
(Tipping and Bishop, 1999) finds a broken relation between columns, such as a spike in a spectrum.
The distance to the nearest support vector finds a row of an unknown kind, such as a molecule of
another family. Each has a limit that hardly any row passed when it was held out.
"""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from widemargin.arrays import to_dense
from widemargin.recipe.dataset import Dataset
from widemargin.recipe.probe import squared_distances
from widemargin.records import Record
from widemargin.runtime import single_threaded_blas
from widemargin.solver.sampling import golden_keys
from widemargin.tables import Matrix, TableTransformer
from widemargin.tables.scaling import is_fingerprint

# Each limit is passed by this fraction of the held-out rows. A quantile of few rows is too low as
# often as not, so the limit moves out by this factor, over the rows' square root, of its distance
# from the median. That margin shrinks to nothing as the rows beyond the quantile reach TAIL_ROWS.
FALSE_MARKS = 0.005
CAUTION = 6.0
TAIL_ROWS = 5
# Any collection of molecules has a few that resemble no other, and those would set the limit of the
# distance between sets. So this many times as many rows may pass it.
SET_FACTOR = 2
# The components and the limits come from this many rows, and fewer than the second give none.
SAMPLE_ROWS = 3_000
MIN_ROWS = 10
MAX_COMPONENTS = 20
# No direction has less than this fraction of the mean variance, or rounding would be unfamiliar.
MIN_VARIANCE = 1e-4
# Most rows find a near support vector among the first few, so those are searched in blocks.
FIRST_BLOCK = 32
BLOCK_VALUES = 1 << 22


class Ellipsoid(Record):
    """A probabilistic PCA of some features.

    Attributes
    ----------
    features : ndarray of int, of shape (n_used,)
    mean : ndarray of shape (n_used,)
    components : ndarray of shape (n_used, n_components)
    variances : ndarray of shape (n_components + 1,)
        Along each component, and then along every other direction.
    """

    features: np.ndarray
    mean: np.ndarray
    components: np.ndarray
    variances: np.ndarray

    def __post_init__(self) -> None:
        shape = (len(self.features), len(self.variances) - 1)
        fits = (
            self.components.shape == shape and self.mean.shape == self.features.shape == shape[:1]
        )
        if not (fits and self.features.dtype.kind == "i" and (self.variances > 0).all()):
            raise ValueError("The principal components of the training rows are damaged.")

    @classmethod
    def fit(cls, X: Matrix, features: np.ndarray) -> "Ellipsoid":
        values = to_dense(X[:, features])
        mean = values.mean(axis=0)
        values = values - mean
        n_rows, width = values.shape
        n_components = min(MAX_COMPONENTS, width, n_rows // 4)
        components, variances = np.zeros((0, width)), np.zeros(0)
        if n_components:
            with single_threaded_blas():
                _, singular, components = randomized_svd(
                    values, n_components, n_iter=2, random_state=0
                )
            variances = singular**2 / n_rows
        total = np.square(values).sum() / n_rows
        rest = (total - variances.sum()) / max(width - n_components, 1)
        floor = MIN_VARIANCE * (total / width if total else 1.0)
        return cls(features, mean, components.T, np.append(variances, rest).clip(min=floor))

    def distances(self, X: Matrix) -> np.ndarray:
        """Return each row's Mahalanobis distance from the mean."""
        values = to_dense(X[:, self.features]) - self.mean
        with single_threaded_blas():
            along = np.square(values @ self.components)
        across = (np.einsum("ij,ij->i", values, values) - along.sum(axis=1)).clip(min=0)
        return np.sqrt((along / self.variances[:-1]).sum(axis=1) + across / self.variances[-1])


class Novelty(Record):
    """What it takes to tell an unfamiliar row.

    Attributes
    ----------
    ellipsoid : Ellipsoid
        Of the features that are numbers.
    limits : tuple of two floats
        Of the Mahalanobis distance, and of the distance to the nearest support vector.
    times : list of int
        The features that neither distance counts, since later times are expected.
    as_sets : bool
        Whether the second distance is Tanimoto's, between the sets of positive features.
    exceptions : ndarray
        The sorted checksums of the training rows that are past a limit. They count as familiar.
    """

    ellipsoid: Ellipsoid
    limits: tuple[float, float]
    times: list[int]
    as_sets: bool
    exceptions: np.ndarray

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        transformer: TableTransformer,
        X: Matrix,
        support: np.ndarray,
        rate: float = FALSE_MARKS,
    ) -> "Novelty | None":
        """Learn from the features `X` of a model's training rows, or return None for too few."""
        rows = np.setdiff1d(
            dataset.splitter.sample(SAMPLE_ROWS), np.flatnonzero(dataset.is_outlier)
        )
        folds = dataset.splitter[rows].folds(5)
        if len(rows) < MIN_ROWS or not folds or not len(support):
            return None
        schema, numbers = transformer.schema_, dataset.rows.numbers[rows]
        times = [schema.number_names.index(one.name) for one in schema.columns if one.has_trend]
        used = np.setdiff1d(np.arange(0 if sparse.issparse(numbers) else schema.width), times)
        found = cls(
            Ellipsoid.fit(X[rows], used), (0.0, 0.0), times, is_fingerprint(numbers), np.empty(0)
        )
        held_out = [
            found._held_out_distances(dataset, transformer, rows[train], rows[test], support)
            for train, test in folds
        ]
        mahalanobis, nearest = np.concatenate(held_out, axis=1)
        nearest_rate = SET_FACTOR * rate if found.as_sets else rate
        found.limits = (_limit(mahalanobis, rate), _limit(nearest, nearest_rate))
        found.exceptions = np.sort(_checksums(X[found.is_unfamiliar(X, X[support])]))
        return found

    def is_unfamiliar(self, X: Matrix, centres: Matrix) -> np.ndarray:
        """Return whether each row of features is past a limit, and is not a training row."""
        is_past = self.ellipsoid.distances(X) > self.limits[0]
        is_past |= self._nearest(X, centres, enough=self.limits[1]) > self.limits[1]
        if len(self.exceptions) and is_past.any():
            sums = _checksums(X[is_past])
            slack = 1e-10 * np.abs(sums)
            first, last = (
                np.searchsorted(self.exceptions, sums + each) for each in (-slack, slack + 1e-300)
            )
            is_past[is_past] = first == last
        return is_past

    def _held_out_distances(
        self,
        dataset: Dataset,
        transformer: TableTransformer,
        train: np.ndarray,
        test: np.ndarray,
        support: np.ndarray,
    ) -> list[np.ndarray]:
        """Return both distances of the `test` rows, as if they were new.

        The scaling is fitted again too. A row that helped to set it looks too ordinary.
        """
        groups, times = dataset.splitter.groups, dataset.splitter.times
        is_unrelated = ~np.isin(groups[support], groups[test])
        if times is not None:
            is_unrelated &= times[support] < times[test].min()
        use_text = any(words.is_text for words in transformer.encoder_.vocabularies)
        encode = dataset[train].fit_transformer(transformer.scale, use_text).encode
        known, new, centres = (
            encode(dataset.rows[rows])
            for rows in (train, test, support[is_unrelated][:SAMPLE_ROWS])
        )
        ellipsoid = Ellipsoid.fit(known, self.ellipsoid.features)
        return [ellipsoid.distances(new), self._nearest(new, centres)]

    def _nearest(self, X: Matrix, centres: Matrix, enough: float = -1.0) -> np.ndarray:
        """Return each row's distance to the nearest centre, or to any that is near `enough`."""
        nearest = np.full(X.shape[0], np.inf)
        far, start = np.arange(X.shape[0]), 0
        centres = centres[
            np.argsort(golden_keys(np.arange(centres.shape[0])))
        ]  # They come by class.
        X, centres = self._comparable(X), self._comparable(centres)
        while len(far) and start < centres.shape[0]:
            stop = start + max(min(3 * start, BLOCK_VALUES // len(far)), FIRST_BLOCK)
            rows, block = X[far], centres[start:stop]
            distances = squared_distances(rows, block)
            if self.as_sets:  # The union of two sets is half of their sizes and their distance.
                distances /= (rows.sum(axis=1)[:, None] + block.sum(axis=1) + distances + 1e-9) / 2
            nearest[far] = np.minimum(nearest[far], np.sqrt(distances.min(axis=1)))
            far, start = far[nearest[far] > enough], stop
        return nearest

    def _comparable(self, X: Matrix) -> Matrix:
        if self.times:
            X = X[:, np.setdiff1d(np.arange(X.shape[1]), self.times)]
        return sparse.csr_array(X > 0, dtype=float) if self.as_sets else X


def _limit(distances: np.ndarray, rate: float) -> float:
    distances = distances[np.isfinite(distances)]
    if len(distances) < MIN_ROWS:
        return np.inf
    median, quantile = np.quantile(distances, [0.5, 1 - rate])
    caution = CAUTION / np.sqrt(len(distances)) * max(1 - rate * len(distances) / TAIL_ROWS, 0)
    return float(quantile + caution * (quantile - median)) + 1e-6


def _checksums(X: Matrix) -> np.ndarray:
    """Return a number for each row that tells it from others, but does not give its values away."""
    return (abs(X) * (1 + golden_keys(np.arange(X.shape[1])))).sum(axis=1)
