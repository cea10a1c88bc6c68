"""Splitting a cell into the terms that become its features: words, or pieces of a sequence."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cache

from widemargin.records import Record

# Chinese is written without spaces, so each of its characters is a word.
_HAN = (
    "\u2e80-\u2fdf\u3005\u3007\u3021-\u3029\u3038-\u303b\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U000323af"
)
_ASCII_WORD = re.compile(r"\w{2,}")

# The pieces of a sequence are as long as they can be while no more than this many are possible,
# so that each recurs: six bases of DNA, or three residues of a protein.
MAX_PIECES = 10_000
MAX_PIECE_LENGTH = 6
# Sequences are aligned if this share of them have one length, and that is at most the second.
ALIGNED_FRACTION = 0.9
MAX_ALIGNED_LENGTH = 2_000


class SequenceFormat(Record, tag="sequence"):
    """How a sequence such as DNA, or a code, is split. Letter case is overlooked.

    Its terms are its pieces of one length, wherever they stand: the spectrum kernel of Leslie,
    Eskin and Noble (2002). Aligned sequences also have a term for each position, such as "30:G".

    Attributes
    ----------
    piece_length : int
    aligned : bool
    """

    piece_length: int
    aligned: bool

    def __post_init__(self) -> None:
        if not 1 <= self.piece_length <= MAX_PIECE_LENGTH:
            raise ValueError(f"A sequence's pieces have 1 to {MAX_PIECE_LENGTH} characters.")

    @classmethod
    def infer(cls, texts: Collection[str]) -> "SequenceFormat":
        """Choose the terms for a column's different cells."""
        lengths = Counter(map(len, texts))
        usual, count = lengths.most_common(1)[0] if texts else (0, 0)
        letters = Counter("".join(texts).upper())
        # The entropy counts the letters that are in use, whatever rare ones such as N stand beside.
        shares = [n / letters.total() for n in letters.values()]
        entropy = max(-sum(share * math.log(share) for share in shares), math.log(2))
        length = min(int(math.log(MAX_PIECES) / entropy), MAX_PIECE_LENGTH, usual // 3)
        return cls(
            max(length, 1), count >= ALIGNED_FRACTION * len(texts) and usual <= MAX_ALIGNED_LENGTH
        )

    def split(self, text: str) -> list[str]:
        """Return the terms of a sequence."""
        text = text.upper()
        starts = range(len(text) - self.piece_length + 1)
        terms = [text[start : start + self.piece_length] for start in starts]
        if self.aligned:
            terms += [f"{position}:{letter}" for position, letter in enumerate(text, 1)]
        return terms


def split_words(text: str) -> list[str]:
    """Return the words of two letters or more, in lower case."""
    pattern = _ASCII_WORD if text.isascii() else _any_word()
    return pattern.findall(text.lower())


@cache
def _any_word() -> re.Pattern[str]:
    # Python counts neither joiners nor marks as letters, though they are the vowels of Hindi.
    marks = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[{_HAN}]|(?:[^\W{_HAN}]|[{marks}\u200c\u200d]){{2,}}")
