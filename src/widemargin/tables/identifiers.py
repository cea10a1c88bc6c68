"""Telling whole numbers that name or count the rows from those that measure something.

A counter that is taken for a feature flatters the score of any sorted file, and a measurement that
is taken for an id is lost. So the values decide, and a name such as "No" only lowers the bar.
"""

import re
from datetime import date

import numpy as np

# Fewer values than this show no pattern.
FEWEST_VALUES = 11
# Measurements packed so closely that this many pairs should be equal do not all differ by chance.
# The chance is exp(-pairs), and an increasing order is evidence too.
EXPECTED_TIES = 7
EXPECTED_TIES_IN_ORDER = 3
# A counter may repeat a number by a slip, for every so many ties that measurements would have.
TIES_A_SLIP = 10
# A counter that starts again in each group goes up by one in at least this share of the rows.
STEPS_OF_ONE = 0.8
# Account numbers have a fixed number of digits, and at least this many.
CODE_DIGITS = 5

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)\W*$|^id[\W_])|[a-z](Id|ID)$")
# These are what pandas and R call the index that they save with a table.
_INDEX_NAME = re.compile(r"__index_level_\d+__|row\.?names?|unnamed\b.*", re.I)
# A number or an index is as often a measurement, as Reynolds' is, unless it is of such a record.
_RECORDS = (
    "account|booking|card|case|claim|client|contract|customer|employee|entry|invoice|item|line|loan"
    "|member|order|part|patient|phone|policy|receipt|record|ref|reference|roll|row|s|sample|serial"
    "|sl|sr|student|subject|ticket|transaction"
)
_COUNTER_NAME = re.compile(
    rf"((.*[\W_])?({_RECORDS})[\W_]*)?(no|nr|num|number|index|row|#)\W*|.*[\W_](no|nr)\.|", re.I
)


def is_named_id(name: str) -> bool:
    """Return whether a name says that its column holds identifiers, as `patient_id` does."""
    return bool(_ID_NAME.search(name))


def is_saved_index(name: str) -> bool:
    """Return whether it is the name that a program gives to a table's index."""
    return bool(_INDEX_NAME.fullmatch(name))


def has_fixed_digits(values: np.ndarray) -> bool:
    """Return whether the numbers are whole, long and all equally long, as codes are."""
    if values.min() < 10 ** (CODE_DIGITS - 1) or (values != values.round()).any():
        return False
    return bool(np.ptp(np.floor(np.log10(values))) == 0)


def numbers_the_rows(name: str, values: np.ndarray, first: bool) -> bool:
    """Return whether these whole numbers are a counter. `first` says if they open the table."""
    distinct = np.unique(values)
    if len(distinct) < FEWEST_VALUES:
        return False
    hinted = bool(_COUNTER_NAME.fullmatch(name))
    steps = np.diff(values)
    n_ties = len(values) - len(distinct)
    if hinted and len(distinct) > len(values) / 3 and np.mean(steps == 1) >= STEPS_OF_ONE:
        return True
    increasing = bool((steps >= 0).all())
    if hinted and not n_ties and (increasing or has_fixed_digits(values)):
        return True
    if not (hinted or first or increasing or (steps <= 0).all()) or are_times(values):
        return False
    if _are_on_a_grid(distinct):
        return False
    # This is the birthday problem. Twice the middle half's span is not swayed by a long tail.
    span = 2 * np.ptp(np.percentile(distinct, [25, 75]))
    ties = len(distinct) ** 2 / (2 * span)
    fewest = EXPECTED_TIES_IN_ORDER if increasing else EXPECTED_TIES
    return bool(ties >= fewest + TIES_A_SLIP * n_ties)


def _are_on_a_grid(distinct: np.ndarray) -> bool:
    """Return whether sorted numbers go in multiples of a step above 1, as settings do."""
    gaps = np.diff(distinct)
    return bool(gaps.min() > 1 and (gaps % gaps.min() == 0).all())


def are_times(values: np.ndarray) -> bool:
    """Return whether the numbers, gaps aside, could all be years or all be timestamps."""
    values = values[~np.isnan(values)]
    return len(values) > 0 and (are_years(values) or are_timestamps(values))


def are_years(values: np.ndarray) -> bool:
    """Return whether the numbers could all be years of modern times, with most of them past."""
    if values.min() < 1700 or values.max() > 2100 or (values != values.round()).any():
        return False
    return bool(np.percentile(values, 75) <= date.today().year + 1)


def are_timestamps(values: np.ndarray) -> bool:
    """Return whether the numbers are all like 20240301, or all times from 2001 to 2033.

    Programs count those from 1970, in seconds or in their thousandths, millionths or billionths.
    """
    least, greatest = values.min(), values.max()
    if least > 19_000_000 and greatest < 21_000_000:
        month, day = np.divmod(values % 10_000, 100)
        return bool((np.isin(month, range(1, 13)) & np.isin(day, range(1, 32))).all())
    return any(unit * 1e9 <= least and greatest < unit * 2e9 for unit in (1, 1e3, 1e6, 1e9))
