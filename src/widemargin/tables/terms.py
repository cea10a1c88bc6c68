"""Splitting a cell of text into the terms that become its features."""

import re
import unicodedata
from functools import cache

# Chinese is written without spaces, so each of its characters is a word.
_HAN = (
    "\u2e80-\u2fdf\u3005\u3007\u3021-\u3029\u3038-\u303b\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U000323af"
)
_ASCII_WORD = re.compile(r"\w{2,}")


def split_words(text: str) -> list[str]:
    """Return the words of two letters or more, in lower case."""
    pattern = _ASCII_WORD if text.isascii() else _any_word()
    return pattern.findall(text.lower())


@cache
def _any_word() -> re.Pattern[str]:
    # Python counts neither joiners nor marks as letters, though they are the vowels of Hindi.
    marks = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[{_HAN}]|(?:[^\W{_HAN}]|[{marks}\u200c\u200d]){{2,}}")
