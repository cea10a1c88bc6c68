"""The preparation of a table as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np
from msgspec import field
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.records import Fit
from widemargin.tables.cells import Mark, Notation
from widemargin.tables.drift import DriftMonitor, Profile
from widemargin.tables.encoding import Encoder
from widemargin.tables.inputs import Matrix, as_data
from widemargin.tables.names import listed
from widemargin.tables.rows import Rows
from widemargin.tables.scaling import Method
from widemargin.tables.schema import AnySchema, infer_schema
from widemargin.tables.table import Table


class TransformerFit(Fit, tag="table_transformer"):
    """What a model file holds of a `TableTransformer`."""

    schema_: AnySchema = field(name="schema")
    encoder_: Encoder = field(name="encoder")
    profile_: Profile | None = field(name="profile")

    def __post_init__(self) -> None:
        schema, encoder, profile = self.schema_, self.encoder_, self.profile_
        kinds = {column.name: column.kind for column in schema.columns}
        has_its_words = all(
            kinds.get(words.column) in (("text", "sequence") if words.is_text else ("category",))
            for words in encoder.vocabularies
        )
        has_its_profile = profile is None or profile.fits(encoder)
        if not (schema.width == len(encoder.fill) and has_its_words and has_its_profile):
            raise ValueError("The transformer's schema, encoder and profile are of other columns.")


class TableTransformer(TransformerMixin, BaseEstimator):
    """Transformer from a raw table to numeric features, as used by `widemargin.train`.

    Numbers are scaled, and their gaps filled and flagged. Categories become indicators, dates the
    time and its cycles, vectors their numbers, and free text and sequences tf-idf weights. Ids and
    constant columns are left out.

    Parameters
    ----------
    columns : dict, default=None
        The kind of some columns: "number", "category", "date", "text", "sequence", "vector",
        "id" or "ignore".
    scale : str, default="standard"
        How numbers are scaled: "standard", "log", "range" (to [-1, 1]), "shared" or "none"; for
        fingerprints, "counts"; for spectra, "snv", "derivative1", "derivative2", "snv-derivative1"
        or "snv-derivative2".
    decimal : {".", ","}, default=None
        The decimal mark of numbers written as text, where they do not show it.
    day_first : bool, default=None
        Whether 03/04/2024 is in April, where the other dates do not show it.
    missing : list of str, default=None
        The spellings of a missing value, in place of "NA", "null" and the like.
    check_input : bool, default=True
        Whether `transform` refuses rows in which most of a column is unreadable, newly missing or
        wrong by an order of magnitude.

    Attributes
    ----------
    schema_ : Schema or MatrixSchema
        What each column is, in ``schema_.columns``, and how its cells are read.
    encoder_ : Encoder
        The scales, the imputed values, the levels and the words.
    profile_ : Profile
        The training values that later rows are compared with.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_columns,)
        The names of a table's columns.
    """

    def __init__(
        self,
        columns: Mapping[str, str] | None = None,
        *,
        scale: Method = "standard",
        decimal: Mark | None = None,
        day_first: bool | None = None,
        missing: Sequence[str] | None = None,
        check_input: bool = True,
    ) -> None:
        self.columns = columns
        self.scale = scale
        self.decimal = decimal
        self.day_first = day_first
        self.missing = missing
        self.check_input = check_input

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what the columns of `X` are, and their scales, levels and words."""
        if self.scale not in get_args(Method):
            choices = listed(get_args(Method), len(get_args(Method)))
            raise ValueError(f"scale must be one of {choices}, not {self.scale!r}.")
        data = self.as_data(X)
        if 0 in data.shape:
            raise ValueError(f"X must have rows and columns, but its shape is {data.shape}.")
        schema = infer_schema(data, self.columns)
        rows = schema.read(data, strict=True)
        return self.fit_encoder(schema, rows).fit_profile(rows)

    def fit_encoder(self, schema: AnySchema, rows: Rows, **options: Any) -> Self:
        """Fit to rows that `schema` has read, but learn no profile. See `Encoder.fit`."""
        self.encoder_ = Encoder.fit(schema, rows, self.scale, **options)
        self.schema_ = schema
        self.profile_: Profile | None = None
        return self

    def fit_profile(self, rows: Rows, groups: str = "") -> Self:
        """Learn what the training rows are like. The column `groups` is to have new levels."""
        self.profile_ = Profile.fit(self.schema_, rows, self.encoder_, groups)
        return self

    def transform(self, X: Any) -> Matrix:
        """Return the features, of shape (n_rows, n_features_out).

        They are sparse if `X` is, or if there are over 200 levels and words.
        """
        rows = self.read(X)
        if self.check_input:
            monitor = self.monitor()
            monitor.add(rows)
            monitor.check()
            monitor.warn()
        return self.encode(rows)

    def as_data(self, X: Any) -> Any:
        """Return `X` as a table or a matrix. A table carries the notation of the parameters."""
        data = as_data(X)
        notation = Notation(self.decimal, self.day_first, self.missing)
        return data.written_in(notation) if isinstance(data, Table) else data

    def read(self, X: Any) -> Rows:
        """Return the values of the cells, which is the first half of `transform`."""
        if not hasattr(self, "schema_"):
            check_is_fitted(self)
        return self.schema_.read(self.as_data(X))

    def encode(self, rows: Rows) -> Matrix:
        """Return the features of rows that have been read, which is the second half."""
        return self.encoder_.apply(rows)

    def monitor(self) -> DriftMonitor:
        """Return a new monitor, which compares rows with the training data."""
        return DriftMonitor(self.profile_, self.encoder_.vocabularies)

    @property
    def feature_sources(self) -> list[str]:
        """The input column that each feature comes from."""
        return self.encoder_.sources(self.schema_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each feature, such as "age", "age missing" or "ward=north"."""
        check_is_fitted(self)
        return np.array(self.encoder_.names(self.schema_), dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.columns) or self.schema_.n_columns  # type: ignore[union-attr]

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.schema_.columns:
            raise AttributeError("A matrix has no names for its columns.")
        return np.array([column.name for column in self.schema_.columns], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags
