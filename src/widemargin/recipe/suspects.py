"""The columns that may name an entity or give the time, and are worth the test in `dependence`.

Values cannot tell a patient, who will be new next time, from a town, which will not. So this goes
by what is usual: entities are many, have few rows each, and are called by codes.
"""

import re
from dataclasses import dataclass

import numpy as np

from widemargin.tables.identifiers import are_times, are_timestamps

# With fewer levels, or with more rows to a level than levels, a column is a store or a region:
# the next rows will have the same values.
LEAST_ENTITIES = 30
# A name like `device_id` makes up for some of that, unless it is of something that recurs.
LEAST_NAMED = 21
# A study of people can be this small, and the next rows still come from other people.
LEAST_PEOPLE = 8
# Levels that are words are entities only if they have no more rows than this, on average.
MOST_ROWS_A_NAME = 10
# With a smaller share of rows in entities that repeat, a random split has little to gain.
LEAST_REPEATED = 0.1
# Counts and ages are shorter than this, and account numbers are not.
LONG_CODE = 10_000
# Codes are spread evenly, so their quartiles are within this factor. Towns' populations are not.
CODE_SPREAD = 4
# A file is in runs, or in order, if this share of its steps from row to row say so.
MOSTLY = 0.8
# Every fold in time needs a moment of its own.
LEAST_MOMENTS = 6
# Each test takes some tenths of a second, so only the likeliest columns of each sort get one.
MOST_TESTS = 3

_PEOPLE = {"patient", "subject", "subj", "participant", "person", "user", "customer", "client"}
_PEOPLE |= {"speaker", "student", "employee", "animal", "individual", "donor", "volunteer"}
_PEOPLE |= {"child", "player", "athlete", "driver", "mouse", "rat", "cow", "respondent", "proband"}
_PEOPLE |= {"kunde", "kunden", "patienten", "paciente", "paziente", "cliente", "sujet", "usuario"}
_CODES = {"id", "key", "code", "no", "nr", "uuid", "guid", "account", "serial", "unit", "device"}
_NUMBERS = {"id", "key", "code", "no", "nr", "num", "number", "nummer"}
_PLACES = {"zip", "zipcode", "postcode", "postal", "city", "town", "county", "state", "country"}
_RECURRING = {"store", "shop", "branch", "region", "product", "item", "category", "type", "brand"}
_TIMES = {"time", "timestamp", "date", "t", "year", "month", "week", "day", "period", "step"}
_TIMES |= {"quarter", "epoch", "zeit", "jahr", "monat", "woche", "tag", "année", "mois", "semaine"}
_TIMES |= {"jour", "temps", "año", "ano", "anno", "mes", "semana", "día", "dia", "tiempo", "tempo"}
_BIRTHS = {"birth", "birthday", "birthdate", "born", "dob", "built"}


@dataclass(frozen=True)
class Suspect:
    """A column, and for each row its time or the number of its entity."""

    name: str
    values: np.ndarray
    is_time: bool


def may_be_entity(
    name: str, kind: str, codes: np.ndarray, *, has_digits: bool, acts_as_label: bool
) -> bool:
    """Whether a column of ids, categories or whole numbers may name an entity.

    `codes` numbers its values, with -1 for none. `has_digits` says whether they all hold a digit.
    """
    n_rows, codes = len(codes), codes[codes >= 0]
    sizes = np.unique(codes, return_counts=True)[1]
    if sizes[sizes > 1].sum() < LEAST_REPEATED * n_rows or 2 * sizes.max() > len(codes):
        return False
    words = _words(name)
    if words & _PEOPLE and words <= _PEOPLE | _CODES | _NUMBERS | {"name"}:
        return len(sizes) >= LEAST_PEOPLE
    if words & _PLACES:
        return False
    # `account_no` is a code, but `account_length` and `unit_price` are measurements.
    names_a_code = bool(words & _CODES)
    if kind == "number":
        names_a_code &= len(words) == 1 or bool(words & _NUMBERS)
    if names_a_code and not words & _RECURRING:
        return len(sizes) >= max(LEAST_NAMED, np.sqrt(n_rows) / 2)
    if len(sizes) < max(LEAST_ENTITIES, np.sqrt(n_rows)):
        return False
    if kind == "id" or names_a_code:
        return True
    if kind == "number":  # Unlike those of an age or a count, equal values may come in one run.
        in_runs = np.count_nonzero(np.diff(codes) == 0) >= MOSTLY * (len(codes) - len(sizes))
        return bool(in_runs) or acts_as_label
    return has_digits or sizes.mean() <= MOST_ROWS_A_NAME


def is_label_like(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether whole numbers are long codes, or short ones of which only equals share a target."""
    if _are_long_codes(values):
        return True
    order = np.argsort(values)
    steps, changes = np.diff(values[order]), np.abs(np.diff(y[order]))
    # Each step to the next number is compared with the step before it, within one number.
    (borders,) = np.nonzero((steps[:-1] == 0) & (steps[1:] == 1))
    if 2 * len(borders) < np.count_nonzero(steps > 0):
        return False
    return bool(changes[borders].sum() < changes[borders + 1].sum() / 2)


def _are_long_codes(values: np.ndarray) -> bool:
    """Whether numbers of about one length mostly repeat, as amounts do only if they are round."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(distinct) or np.median(distinct) < LONG_CODE or np.mean(counts > 1) < 0.5:
        return False
    lower, upper = np.percentile(distinct, [25, 75])
    are_alike = upper < CODE_SPREAD * lower and np.median(np.diff(distinct)) > 1
    return bool(are_alike and np.mean(distinct % 5 == 0) < 0.5)


def looks_like_time(name: str, values: np.ndarray | None) -> bool:
    """Whether a column of numbers could be a time at all, by its name or its values."""
    return bool(_words(name) & _TIMES) or (values is not None and are_times(values))


def may_be_time(name: str, kind: str, times: np.ndarray) -> bool:
    """Whether a column of dates, or of numbers named like times, may say when each row happened."""
    words = _words(name)
    if words & _BIRTHS or np.isnan(times).mean() > LEAST_REPEATED:
        return False
    known = times[~np.isnan(times)]
    if len(np.unique(known)) < LEAST_MOMENTS:
        return False
    if kind == "date" or "timestamp" in words or are_timestamps(known):
        return True
    # A duration or a car's year has such a name too, but the file is not in its order.
    steps = np.diff(known)
    rising = np.mean(steps[steps != 0] > 0)
    return bool(max(rising, 1 - rising) >= MOSTLY)


def likeliest(suspects: list[Suspect]) -> list[Suspect]:
    """The first few times, and the few entities with the most telling names."""
    times = [suspect for suspect in suspects if suspect.is_time]
    entities = [suspect for suspect in suspects if not suspect.is_time]
    entities.sort(key=lambda suspect: not _words(suspect.name) & (_PEOPLE | _CODES))
    return entities[:MOST_TESTS] + times[:MOST_TESTS]


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=[a-z]{4})(?=(id|nr|nummer)$))", " ", name)
    return set(re.findall(r"[^\W\d_]+", spaced.casefold()))
