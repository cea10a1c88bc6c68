"""Making users' text safe to show."""

import unicodedata
from typing import Any

# These reverse the direction of the text that follows them.
_DIRECTION_MARKS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs") or character in _DIRECTION_MARKS


def printable(value: Any, limit: int | None = None) -> str:
    """`value` as one line of at most `limit` characters, with control characters spelled out."""
    text = str(value)
    if not text.isprintable():
        text = "".join(ascii(c)[1:-1] if _is_control(c) else c for c in text)
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"
