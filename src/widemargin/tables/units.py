"""The units that can share a column, or one cell, as in 1h 5m."""

import re

_PREFIXES = {"": 1.0, "k": 1e3, "c": 1e-2, "m": 1e-3, "μ": 1e-6}
_TIMES: dict[str, float] = {"sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_TIMES |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "week": 604_800}
# Counts and money are shortened in these ways, as in 950, 1.2K and $3M.
_MAGNITUDES = [
    {sign: 1.0, sign + "k": 1e3, sign + "K": 1e3, sign + "M": 1e6} for sign in ("", "$", "€", "£")
]


def _metric(base: str) -> dict[str, float]:
    return {prefix + base: size for prefix, size in _PREFIXES.items()}


# Each measure gives the sizes of its units, and starts with the one of size 1.
_MEASURES: list[dict[str, float]] = [
    *map(_metric, ("m", "l", "L", "W", "Wh", "Hz")),
    _metric("g") | {"t": 1e6},
    _metric("s") | _TIMES,
    {"month": 1, "mo": 1, "year": 12, "yr": 12},
    {"in": 1, '"': 1, "ft": 12, "'": 12},
    {"oz": 1, "lb": 16, "st": 224},
    {"kB": 1, "KB": 1, "MB": 1e3, "GB": 1e6, "TB": 1e9},
    *_MAGNITUDES,
]
_PART = re.compile(r"""([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]{1,7}|['"]),? ?""")
# This is how Python and pandas print a duration of days.
_DAYS = re.compile(r"([0-9]{1,9}) days?,? ([0-9]{1,2}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")


def ratio(unit: str, to: str) -> float | None:
    """Return how many of `to` make one `unit`, or None if they measure different things."""
    if _plain(unit) == _plain(to):
        return 1.0
    sizes = _sizes([unit, to])
    return None if sizes is None else sizes[1][0] / sizes[1][1]


def unshortened(units: list[str]) -> str | None:
    """Return the sign, or "", of numbers that are shortened in several ways, and else None."""
    found = (sizes for sizes in _MAGNITUDES if len(units) > 1 and set(units) <= set(sizes))
    return next((next(iter(sizes)) for sizes in found), None)


def parse_compound(text: str) -> tuple[float, str] | None:
    """Return the value and the unit of a quantity in falling units, such as 5 ft 8 in."""
    if days := _DAYS.fullmatch(text):
        text = "{}d{}h{}m{}s".format(*days.groups())
    if not text[:1].isdigit() or _PART.sub("", text, count=4):
        return None
    numbers, units = zip(*_PART.findall(text), strict=True)
    found = _sizes(list(units))
    if found is None or found[1] != sorted(set(found[1]), reverse=True):
        return None
    base, sizes = found
    return sum(float(number) * size for number, size in zip(numbers, sizes, strict=True)), base


def _sizes(units: list[str]) -> tuple[str, list[float]] | None:
    """Return the base unit of the measure that has all these units, and their sizes in it."""
    for measure in _MEASURES:
        names = [unit if unit in measure else _plain(unit) for unit in units]
        if all(name in measure for name in names):
            return next(iter(measure)), [measure[name] for name in names]
    return None


def _plain(unit: str) -> str:
    """Return a unit without a plural or capitals. An M is mega, so it keeps its case."""
    unit = unit if unit.startswith("M") or len(unit) == 1 else unit.lower()
    return unit.removesuffix("s") if len(unit) > 2 else unit
