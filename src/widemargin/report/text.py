"""Making users' text safe to show."""

import unicodedata
from typing import Any

# These reverse the direction of the text that follows them.
_DIRECTION_MARKS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def printable(value: Any, limit: int | None = None) -> str:
    """`value` as one line of at most `limit` characters, with control characters spelled out."""
    text = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in _DIRECTION_MARKS else c
        for c in str(value)
    )
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"
