"""Splitting a cell into the terms that become its features: words, or pieces of a sequence."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache
from statistics import median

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
# Sequences are aligned if this fraction of them have one length, and that is at most the second.
ALIGNED_FRACTION = 0.9
MAX_ALIGNED_LENGTH = 2_000
# A column is of a kind if this fraction of its cells are.
KIND_FRACTION = 0.9
# Other strings are no names if they typically have this many characters, and are either written in
# a script without spaces or use at most so many characters in effect. SMILES use about 10, while
# names, addresses, paths and random keys use 16 or more.
MIN_STRING_LENGTH = 10
MAX_ALPHABET = 14
# Codes such as "KL-12" must differ in their letters in more than this many ways.
FEW_PREFIXES = 20

# Letter case means nothing in these: codes, proteins, and DNA with its repeats in lower case.
_CASELESS = re.compile(r"[A-Z0-9*._-]{5,}|[a-z*._-]{20,}|[ACGTUNacgtun-]{8,}")
_SERIAL_NUMBER = re.compile(r"[0-9]{3}")
# These are Chinese, Japanese, Thai, Lao, Burmese and Khmer.
_UNSPACED = re.compile(f"[{_HAN}\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")


class SequenceFormat(Record, tag="sequence"):
    """How a string without spaces is split: DNA, a code, SMILES or Chinese.

    Its terms are its character n-grams, or pieces, wherever they stand: the spectrum kernel of
    Leslie, Eskin and Noble (2002). Aligned sequences also have a term for each position, as "30:G".

    Attributes
    ----------
    piece_length : int
    aligned : bool
    match_case : bool
        If so, spaces are dropped. If not, the terms are in upper case.
    shorter_pieces : bool
        Whether the pieces of every smaller length are terms too.
    """

    piece_length: int
    aligned: bool
    match_case: bool = False
    shorter_pieces: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.piece_length <= MAX_PIECE_LENGTH:
            raise ValueError(f"A sequence's pieces have 1 to {MAX_PIECE_LENGTH} characters.")

    @classmethod
    def infer(cls, texts: Collection[str]) -> "SequenceFormat":
        """Choose the terms for a column's different cells."""
        lengths = Counter(map(len, texts))
        usual, count = lengths.most_common(1)[0] if texts else (0, 0)
        aligned = count >= ALIGNED_FRACTION * len(texts) and usual <= MAX_ALIGNED_LENGTH
        is_caseless = _fraction(texts, _CASELESS.fullmatch) >= KIND_FRACTION
        letters = "".join(texts)
        entropy = _entropy(letters.upper() if is_caseless else letters)
        length = min(int(math.log(MAX_PIECES) / entropy), MAX_PIECE_LENGTH)
        if is_caseless:
            return cls(max(min(length, usual // 3), 1), aligned)
        # In a language or a formula, single characters have a meaning, and most words have two.
        return cls(max(length, 2), aligned, match_case=True, shorter_pieces=True)

    @property
    def lengths(self) -> range:
        """The lengths of the pieces."""
        return range(1 if self.shorter_pieces else self.piece_length, self.piece_length + 1)

    def split(self, text: str) -> list[str]:
        """Return the terms of a sequence."""
        text = text.replace(" ", "") if self.match_case else text.upper()
        terms = [
            text[at : at + size] for size in self.lengths for at in range(len(text) - size + 1)
        ]
        if self.aligned:
            terms += [f"{position}:{letter}" for position, letter in enumerate(text, 1)]
        return terms


def are_sequences(texts: list[str]) -> bool:
    """Return whether these different strings are made of meaningful pieces, and so are no ids.

    A serial number, a hash and a name are ids. In a sorted file they would give the target away.
    """
    if len({re.sub("[0-9]", "", text) for text in texts}) <= FEW_PREFIXES:
        return False
    has_no_serial = 1 - _fraction(texts, _SERIAL_NUMBER.search)
    if _fraction(texts, _CASELESS.fullmatch) >= KIND_FRACTION:
        return has_no_serial == 1
    if median(map(len, texts)) < MIN_STRING_LENGTH:
        return False
    letters = "".join(texts)
    if _fraction(letters, _UNSPACED.match) > 0.5:
        return True
    return has_no_serial >= KIND_FRACTION and _entropy(letters) <= math.log(MAX_ALPHABET)


def _fraction(texts: Collection[str], test: Callable[[str], object]) -> float:
    return sum(bool(test(text)) for text in texts) / max(len(texts), 1)


def _entropy(letters: str) -> float:
    """Its exponential counts the letters in use, whatever rare ones such as N stand beside."""
    shares = [count / len(letters) for count in Counter(letters).values()]
    return max(-sum(share * math.log(share) for share in shares), math.log(2))


def split_words(text: str) -> list[str]:
    """Return the words of two letters or more, in lower case."""
    pattern = _ASCII_WORD if text.isascii() else _any_word()
    return pattern.findall(text.lower())


@cache
def _any_word() -> re.Pattern[str]:
    # Python counts neither joiners nor marks as letters, though they are the vowels of Hindi.
    marks = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
    return re.compile(rf"[{_HAN}]|(?:[^\W{_HAN}]|[{marks}\u200c\u200d]){{2,}}")
