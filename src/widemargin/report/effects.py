"""Which columns move the predictions most, and which way each of them pushes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from widemargin.recipe.reasons import Contributions, is_input_column
from widemargin.report.evidence import Evidence
from widemargin.report.text import printable
from widemargin.report.wording import class_name, number
from widemargin.tables import Rows, Words, dates

# Rows × centres × columns that the shares may cost, which is about a second, within these rows.
WORK = 2e7
FEWEST_ROWS, MOST_ROWS = 10, 300
# A level or a word is named only if this many of those rows have it.
FEWEST_OF_A_GROUP = 3
# A column has a direction only if its groups' mean pushes are this share of its importance.
CLEAR_SHARE = 0.3
NAMED_GROUPS = 3
# A column with less than this share of the leading one's importance pushes by chance.
MIN_SHARE = 0.01
# With more classes than this, a range of a number favours several, and naming one would mislead.
MAX_CLASSES = 5

_ENDS = {"regression": ["higher", "lower"], "anomaly": ["more normal", "more unusual"]}


@dataclass
class Effects:
    """The columns' shares of the decision values of a sample of the scored rows."""

    evidence: Evidence
    sample: np.ndarray
    shares: Contributions

    @classmethod
    def of(cls, evidence: Evidence) -> "Effects":
        explainer = evidence.model.explainer()
        cost = max(len(explainer.model.support), 1) * min(evidence.features.shape[1], 200)
        size = int(np.clip(WORK / cost, FEWEST_ROWS, MOST_ROWS))
        sample = np.random.default_rng(0).permutation(len(evidence.test.rows))[:size]
        return cls(evidence, sample, explainer.contributions(evidence.features[sample]))

    @cached_property
    def importance(self) -> dict[str, float]:
        """Each column's fraction of the mean absolute contributions, as the summary has it."""
        if (summary := self.evidence.final.summary) and summary.relevance:
            return summary.relevance
        sizes = np.abs(self.shares.values).mean(axis=0)
        sizes /= sizes.sum() or 1
        order = np.argsort(-sizes, kind="stable")
        return {self.shares.columns[at]: float(sizes[at]) for at in order}

    def direction(self, column: str) -> str:
        """Say which of a column's values push toward what."""
        model = self.evidence.model
        if column not in self.shares.columns or not is_input_column(model.schema, column):
            return ""
        if any(one.name == column and one.kind == "vector" for one in model.schema.columns):
            return ""
        rows = self.evidence.test.rows[self.sample]
        words = rows.words.get(column)
        if words is None and len(model.target.classes) > MAX_CLASSES:
            return ""
        if self.importance[column] < MIN_SHARE * max(self.importance.values()):
            return "Almost no effect"
        outcomes, pushes = self._pushes(column)
        clear = CLEAR_SHARE * np.abs(pushes).max(axis=1).mean()
        if words is None:
            named = self._ranges(column, rows, pushes, clear)
        else:
            groups = self._words(column) if words.texts else self._levels(column, words)
            # The groups that push most in all are named first.
            order = sorted(groups, key=lambda name: -pushes[groups[name]].sum(axis=0).max())
            named = [(name, _outcome(pushes[groups[name]], clear)) for name in order]
        toward: dict[int, list[str]] = {}
        for name, outcome in named:
            if outcome is not None:
                toward.setdefault(outcome, []).append(name)
        said = [
            f"{' or '.join(names[:NAMED_GROUPS])} → {outcomes[outcome]}"
            for outcome, names in list(toward.items())[:NAMED_GROUPS]
        ]
        return "; ".join(said) or "No clear direction"

    def _shares_of(self, column: str) -> np.ndarray:
        return self.shares.values[:, self.shares.columns.index(column)]

    def _pushes(self, column: str) -> tuple[list[str], np.ndarray]:
        """Return the outcomes, and how far the column pushes each row toward each of them."""
        values, model = self._shares_of(column), self.evidence.model
        if self.shares.pairs is None:
            return _ENDS.get(model.target.task, _ENDS["anomaly"]), np.column_stack(
                [values, -values]
            )
        winners, rivals = (
            labels[:, None] == np.array(model.target.classes) for labels in self.shares.pairs.T
        )
        outcomes = [class_name(model, label) for label in model.target.classes]
        return outcomes, values[:, None] * (1.0 * winners - rivals)

    def _words(self, column: str) -> dict[str, np.ndarray]:
        """Return the rows in which each word is among those that tell."""
        features = self.evidence.features[self.sample]
        signs = np.sign(self._shares_of(column))
        explainer = self.evidence.model.explainer()
        told = explainer.leading_words(features, column, self.shares.pairs, signs)
        every = dict.fromkeys(word for words in told for word in words)
        return {repr(word): np.array([word in words for words in told]) for word in every}

    def _levels(self, column: str, words: Words) -> dict[str, np.ndarray]:
        """Return the rows that have each level."""
        codes, firsts = np.unique(words.codes, return_index=True)
        cells = self.evidence.cells(column, self.sample[firsts])
        return {
            printable(cell, 24) if words.levels[code] else "missing": words.codes == code
            for code, cell in zip(codes, cells, strict=True)
        }

    def _ranges(
        self, column: str, rows: Rows, pushes: np.ndarray, clear: float
    ) -> list[tuple[str, int | None]]:
        """Name the thirds of a column with their outcomes, as one where neighbours agree."""
        schema = self.evidence.model.schema
        if any(
            one.name == column and one.parts and "time" not in one.parts for one in schema.columns
        ):
            return []  # Only the cycles of this date are features.
        values = rows.numbers[:, [schema.number_names.index(column)]]
        values = (values.toarray() if sparse.issparse(values) else values)[:, 0]
        present = np.flatnonzero(~np.isnan(values))
        # Equal values share their mean rank, so they stay together.
        thirds = (3 * rankdata(values[present]) // (len(present) + 1)).astype(int)
        parts = [present[thirds == third] for third in np.unique(thirds)]
        is_date = any(one.name == column and one.kind == "date" for one in schema.columns)
        named = []
        for outcome, run in groupby(parts, lambda part: _outcome(pushes[part], clear)):
            within = values[np.concatenate(list(run))]
            ends = dict.fromkeys(_spell(end, is_date) for end in (within.min(), within.max()))
            named.append((" to ".join(ends), outcome))
        named = named if len(named) > 1 else []  # All the values cannot push one way.
        return [*named, ("missing", _outcome(pushes[np.isnan(values)], clear))]


def _outcome(pushes: np.ndarray, clear: float) -> int | None:
    """Return what a group of rows is pushed toward, unless it is too small or too mixed to say."""
    if len(pushes) < FEWEST_OF_A_GROUP or pushes.mean(axis=0).max() <= clear:
        return None
    return int(pushes.mean(axis=0).argmax())


def _spell(value: float, is_date: bool) -> str:
    if is_date:
        return dates.show(np.floor(value))
    return number(value) if abs(value) >= 1e4 else number(value).replace(",", "")  # As for a year.
