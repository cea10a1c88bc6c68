"""The record of a training run: what was decided, why, and how good the result is."""

import numpy as np
from msgspec import field, structs

from widemargin.recipe.scores import Scores
from widemargin.records import Record
from widemargin.tables import Column, MatrixSchema, Rows, TableTransformer

_DATE_PARTS = {"time": "time", "year": "season", "week": "weekday", "day": "time of day"}


class ColumnUse(Record):
    """What was done with one column."""

    name: str
    kind: str
    action: str


class Summary(Record, kw_only=True):
    """What `widemargin.train` did.

    Attributes
    ----------
    n_rows, n_features : int
        The size of the model's training data, once prepared.
    columns : list of ColumnUse
        What was done with each column of a table.
    kernel : str
        Its name, or "rbf + laplacian" for the sum of the two, whose gamma is then the RBF part's.
    parameters : dict of float
        C, and gamma and epsilon where they apply, for the prepared features and target.
    tuned : list of str
        Those of the parameters that a search chose.
    metric : str
        What the search aimed at.
    validation_score : float or None
        The search's best score. Being the best of many, it is too high, and is no result.
    scaling_scores : dict of float
        The validation score of each scaling that was tried.
    n_centres : int
        The number of support vectors, or of landmarks.
    landmarks : bool
        Whether the model is a landmark approximation.
    trivial : float
        What the baseline predicts: the position of the cheapest class to predict, or the mean. For
        anomalies, the share of false alarms that was asked for.
    scores : Scores or None
        The scores on rows that neither the preparation nor the search saw, if there were enough.
    scores_by_split : dict of Scores
        Those scores, and the scores under each other split that gives a different result. The keys
        are "random", "new" and a column's name, "later rows", "new samples", "consecutive rows"
        or "test rows". The first is the headline.
    scored_on : str
        Which rows the headline comes from.
    p_value : float or None
        If `n_permutations` was given, the probability of a fit this good if no column were related
        to the target.
    notes : list of str
        Other decisions that the user should know of.
    learned_scales : bool
        Whether the kernel has a scale of its own for each feature.
    relevance : dict of float
        The columns that move the predictions most, first, with their fractions of the total mean
        absolute Shapley value.
    """

    n_rows: int
    n_features: int
    columns: list[ColumnUse]
    kernel: str
    parameters: dict[str, float]
    tuned: list[str] = field(default_factory=list)
    metric: str
    validation_score: float | None = None
    scaling_scores: dict[str, float] = field(default_factory=dict)
    n_centres: int
    landmarks: bool = False
    trivial: float
    scores: Scores | None = None
    scores_by_split: dict[str, Scores] = field(default_factory=dict)
    scored_on: str = ""
    p_value: float | None = None
    notes: list[str] = field(default_factory=list)
    learned_scales: bool = False
    relevance: dict[str, float] = field(default_factory=dict)

    def with_scores(self, by_split: dict[str, Scores], scored_on: str) -> "Summary":
        """Return the summary with these scores, of which the first are the headline."""
        headline = next(iter(by_split.values()))
        return structs.replace(self, scores=headline, scores_by_split=by_split, scored_on=scored_on)


def column_uses(transformer: TableTransformer, rows: Rows) -> list[ColumnUse]:
    """Say in words what became of each column of a table."""
    schema, encoder = transformer.schema_, transformer.encoder_
    capped = {schema.number_names[at] for at, _ in encoder.latest}
    if isinstance(schema, MatrixSchema):
        return []
    gaps = dict(zip(schema.number_names, np.isnan(rows.numbers).sum(axis=0), strict=True))
    terms = {words.column: words.terms for words in encoder.vocabularies}
    uses = []
    for column in schema.columns:
        said = [_action(column, terms.get(column.name)), column.note]
        said += ["later times are treated as the last training time"] * (column.name in capped)
        if gaps.get(column.name):
            said.append(f"{gaps[column.name]:,} missing, set to the median and flagged")
        uses.append(ColumnUse(column.name, column.kind, "; ".join(filter(None, said))))
    return uses


def _action(column: Column, terms: list[str] | None) -> str:
    if column.kind == "number":
        return f"used, in {column.unit}" if column.unit else "used"
    if column.kind == "vector":
        return f"used as {column.width:,} numbers"
    if column.kind == "date":
        parts = ", ".join(_DATE_PARTS[part] for part in column.parts)
        return f"used as {parts}" if parts else "not used"
    if column.kind == "id":
        return "not used, but copied to predictions"
    if column.kind == "ignore":
        return "not used"
    pieces = "words" if column.kind == "text" else "pieces"
    if terms is None:
        return f"not used: its {pieces} did not help in validation"
    if column.has_terms:
        return f"used as {len(terms):,} weighted {pieces}"
    return f"used as {len(terms):,} indicator{'s' * (len(terms) != 1)}" + (
        ", one for missing" if "" in terms else ""
    )
