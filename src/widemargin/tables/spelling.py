"""Which spellings mean the same category or class, and which mean that a value is missing."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

import numpy as np

from widemargin.records import Record
from widemargin.tables.cells import Cells, as_text, factorise

TRUE_WORDS = frozenset({"true", "t", "yes", "y", "1"})
FALSE_WORDS = frozenset({"false", "f", "no", "n", "0"})

MISSING = re.compile(
    r"(|na|n/a|n\.a|[-+]?nan(\(\w*\))?|nat|null|<na>|\\n|\?+"
    r"|#(n/a|div/0|value|ref|name|num|null)[!?]?)\.?",
    re.I,
)
# These can be classes or categories ("+" against "-"), but anywhere else they are missing.
VAGUE = re.compile(r"(none|nil|missing|unknown|[-–—.]+)\.?", re.I)
# Among labels mostly of its shape, each of these is a label: North America, sodium, Nauruan.
_SHAPES = {"NA": r"[A-Z]{2,5}", "Na": r"[A-Z][a-z]?", "na": r"[a-z]{2}"}
# The first digits are never given back, or a long cell of digits would take quadratic time.
_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]++\.?[0-9]*|\.[0-9]+|[0-9]*,[0-9]{1,2})([eE][-+]?[0-9]+)?")
_FULL_STOP = re.compile(r"(?<=\w)\.+$")


def is_missing(text: str) -> bool:
    """Return whether a cell's text means that there is no number, date or text."""
    return bool(MISSING.fullmatch(text) or VAGUE.fullmatch(text))


def is_vague(text: str) -> bool:
    """Return whether it is a word like "none", which is a category only if training had it."""
    return bool(VAGUE.fullmatch(text))


class Spelling(Record, tag="spelling"):
    """How the cells of a category or of the classes are brought to one key for each value.

    By default "Yes" and "yes." have one key, and so have "1" and "1.0". A missing cell has "".

    Attributes
    ----------
    match_case : bool
        Whether letter case tells values apart, as in the genotypes AA, Aa and aa.
    match_digits : bool
        Whether every spelling of a number is a value of its own.
    literal : list of str
        Texts that are values as they stand: "NA" among regions, or the version 3.10 beside 3.1.
    truth : tuple of (str, str) or None
        For a column of two truth values, the keys of false and true. Their synonyms get them too.
    """

    match_case: bool = False
    match_digits: bool = False
    literal: list[str] = []  # noqa: RUF012 (A record copies an empty default.)
    truth: tuple[str, str] | None = None

    @classmethod
    def infer(cls, cells: Cells) -> "Spelling":
        """Learn from a column's cells which differences of spelling matter."""
        texts = set(cells.parsed(as_text)) - {""}
        doubtful = {text for text in texts if MISSING.fullmatch(text)}
        labels = texts - doubtful
        if cells.notation.missing is None:
            doubtful = {text for text in doubtful if _is_shaped_like(text, labels)}
        spelling = cls(_case_matters(labels), literal=sorted(doubtful | numbers_as_codes(labels)))
        keys = set(map(spelling.key, texts)) - {""}
        if keys <= TRUE_WORDS | FALSE_WORDS and keys & TRUE_WORDS and keys & FALSE_WORDS:
            spelling.truth = (max(keys & FALSE_WORDS), max(keys & TRUE_WORDS))
        return spelling

    @cached_property
    def _literal_set(self) -> frozenset[str]:
        return frozenset(self.literal)

    def key(self, text: str) -> str:
        """Return the one spelling of the value that a cell's text stands for."""
        if MISSING.fullmatch(text) and text not in self._literal_set:
            return ""
        key = text if self.match_case else text.lower()
        key = _FULL_STOP.sub("", key).replace("’", "'")
        if not (self.match_digits or text in self._literal_set):
            key = _plain_number(key) or key
        if self.truth and (key in TRUE_WORDS or key in FALSE_WORDS):
            return self.truth[key in TRUE_WORDS]
        return key

    def read(self, cells: Cells) -> tuple[list[str], np.ndarray]:
        """Return the different keys of a column, and the position of each row's among them."""
        keys, codes = factorise([self.key(text) for text in cells.parsed(as_text)])
        return keys, cells.spread(codes)


def _plain_number(text: str) -> str | None:
    if not _PLAIN_NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    # A longer code would lose its last digits in a float.
    return as_text(value) if abs(value) < 2**53 else None


def _is_shaped_like(text: str, labels: Collection[str]) -> bool:
    if text not in _SHAPES or not labels:
        return False
    if {label.lower() for label in labels} <= TRUE_WORDS | FALSE_WORDS | {"m"}:
        return False
    return 2 * sum(bool(re.fullmatch(_SHAPES[text], label)) for label in labels) > len(labels)


def _case_matters(labels: Collection[str]) -> bool:
    """Return whether the labels are codes of one or two letters, some equal but for their case."""
    if any(len(label) > 2 for label in labels):
        return False
    folded = {label.lower() for label in labels}
    return len(folded) < len(labels) and folded not in ({"y", "n"}, {"t", "f"}, {"m", "f"})


def numbers_as_codes(labels: Collection[str]) -> set[str]:
    """Return the labels that equal another as numbers, but are different values.

    Such are 3.10 beside 3.1, and 007 beside 7 where other labels are not numbers. A program that
    turns 2 into 2.0, or 2.5 into 2,5, does not make it another label.
    """
    numbers = {label: _plain_number(label) for label in labels if not is_vague(label)}
    has_words = None in numbers.values()
    spellings = defaultdict(set)
    for label, number in numbers.items():
        if number and (has_words or "." in number) and "," not in label:
            spellings[number].add(label)
    codes = set()
    for number, found in spellings.items():
        usual = {number, f"+{number}", f"{number}.0", number.replace("0.", ".", 1)}
        if len(found) > 1:
            codes |= found - usual
    return codes
