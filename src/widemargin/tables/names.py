"""The names of columns: matching them, making them up, and quoting them in messages."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

# Gene expression tables, the widest that people bring, have about 60,000 columns.
MAX_COLUMNS = 65_536

_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?")


def unnamed(count: int) -> list[str]:
    """Return the names given to columns that have none."""
    return [f"column{number}" for number in range(1, count + 1)]


def fold(name: str) -> str:
    """Return the name without what matching overlooks: case, spaces, underscores and dots.

    A name that is a number is matched by its value: 900.0 is 900, and 1.2 is not 12.
    """
    if _NUMBER.fullmatch(name):
        whole, _, decimals = name.replace(",", ".").partition(".")
        return f"{whole}.{decimals.rstrip('0')}"
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the name in `names` of each wanted column. Raises ValueError if one is absent."""
    found = match_columns(wanted, names)
    if len(found) == len(set(wanted)):
        return [found[name] for name in wanted]
    missing = [name for name in wanted if name not in found]
    taken = set(found.values())
    near = difflib.get_close_matches(missing[0], [name for name in names if name not in taken], 1)
    raise ValueError(
        f"There is no column {listed(missing)}. "
        + (f"Is it {near[0]!r}? " if near else "")
        + f"The columns are {listed(names, 20)}."
    )


def match_columns(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Map each wanted column that `names` has to its name there. An exact match comes first."""
    exact = set(wanted) & set(names)
    found = {name: name for name in exact}
    if len(exact) == len(wanted):
        return found
    loose: dict[str, list[str]] = {}
    for name in names:
        if name not in exact:
            loose.setdefault(fold(name), []).append(name)
    for name in wanted:
        if name not in exact and len(hits := loose.get(fold(name), [])) == 1:
            found[name] = hits[0]
    return found


def repeated(names: Iterable[str]) -> list[str]:
    """Return the names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def check_width(n_columns: int) -> None:
    """Refuse a table of more columns than the limit."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Wider data "
            "can come as a matrix or a LIBSVM file."
        )


def quoted(value: Any) -> str:
    """Quote a name or a cell for a message, cut short if it is long."""
    if isinstance(value, str) and len(value) > 80:
        return repr(value[:77] + "...")
    return repr(value)


def listed(values: Sequence[Any], limit: int = 5) -> str:
    """Quote the first few values for a message."""
    shown = ", ".join(map(quoted, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"
