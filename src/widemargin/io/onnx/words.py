"""Columns of categories, text and sequences in a graph.

ONNX cannot rewrite a string, so where Python brings a cell to its key, the graph holds a regular
expression for each key, which matches the spellings of it. They are in the syntax of RE2.
"""

from __future__ import annotations

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from widemargin.io.onnx.graph import Tensor
from widemargin.tables import spelling as spellings
from widemargin.tables.encoding import Vocabulary
from widemargin.tables.spelling import Spelling
from widemargin.tables.terms import SequenceFormat

# RE2's own \s leaves out the spaces beyond ASCII.
SPACE = r"[\s\pZ]"
# A Chinese character, or a run of other letters, digits and marks, as `tables.terms` finds them.
WORD = r"\p{Han}|(?:[^\P{L}\p{Han}]|[\pN\pM_\x{200c}\x{200d}]){2,}"
# No term holds this character.
PADDING = "\x01"
_DECIMAL = re.compile(r"(-?)(\d+)(?:\.(\d+))?")
_TO_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def level_features(
    cells: Tensor, vocabulary: Vocabulary, spelling: Spelling, missing: list[str] | None
) -> Tensor:
    """Return a category's indicators, from its cells of shape (n_rows, 1)."""
    xp = cells.graph
    is_blanked = _matches(cells, _any_of(missing or [""]))
    keys = [key for key in vocabulary.terms if key]
    found = {key: _matches(cells, _level_pattern(key, spelling)) & ~is_blanked for key in keys}
    is_known = xp.any(found.values()) if found else is_blanked & ~is_blanked
    found[""] = is_blanked | (_means_missing(cells) & ~is_known)
    features = [found[key] for key in vocabulary.terms]
    if vocabulary.marks_new:
        features.append(~(is_known | found[""]) if "" in vocabulary.terms else ~is_known)
    return xp.hstack(features).astype(np.float64)


def word_features(cells: Tensor, vocabulary: Vocabulary, missing: list[str] | None) -> Tensor:
    """Return a text's weighted words, from its cells of shape (n_rows, 1)."""
    known = {
        variant.translate(_TO_LOWER_ASCII): position
        for position, term in enumerate(vocabulary.terms)
        for variant in (term, term.capitalize(), term.upper())
        if variant.lower() == term
    }
    return _weighted(_tokens(cells, "LOWER", WORD), known, vocabulary, _is_blank(cells, missing))


def sequence_features(
    cells: Tensor, vocabulary: Vocabulary, form: SequenceFormat, missing: list[str] | None
) -> Tensor:
    """Return a sequence's weighted terms, as `SequenceFormat.split` finds them."""
    xp, length = cells.graph, form.piece_length

    def joined(*parts: Any) -> Tensor:
        return reduce(partial(xp.apply, "StringConcat"), parts)

    # With the padding, even an empty sequence has a piece.
    letters = _tokens(joined(cells, np.array(PADDING * length)), "UPPER", r"\S")
    terms = [joined(*(letters.columns(start, start - length) for start in range(length)))]
    if form.aligned:
        ones = _look_up(letters, {PADDING: 1}, default=1)
        positions = xp.apply("CumSum", ones, np.array(1)).astype(str)
        terms.append(joined(positions, np.array(":"), letters))
    known = {term: position for position, term in enumerate(vocabulary.terms)}
    return _weighted(xp.hstack(terms), known, vocabulary, _is_blank(cells, missing))


def _tokens(cells: Tensor, case: str, pattern: str) -> Tensor:
    """Return each cell's matches of `pattern`, in rows that are padded to one length.

    Only the C locale is on every machine, and it changes the case of ASCII alone.
    """
    xp = cells.graph
    texts = xp.apply("StringNormalizer", cells.reshape(-1), case_change_action=case, locale="C")
    options = {"tokenexp": pattern, "mark": 0, "mincharnum": 1, "pad_value": PADDING}
    return xp.apply("Tokenizer", texts, domain="com.microsoft", **options)


def _weighted(
    terms: Tensor, known: dict[str, int], vocabulary: Vocabulary, is_blank: Tensor
) -> Tensor:
    """Return the weights of the terms that each row has, scaled to length 1."""
    xp, n_terms = terms.graph, len(vocabulary.terms)
    # The padding and the unknown terms go to one more column, which is then dropped.
    positions = _look_up(terms, known, default=n_terms)
    counts = (~is_blank).astype(np.float64)
    marks = positions.astype(np.float64) * 0 + counts
    present = xp.apply("ScatterElements", counts * np.zeros(n_terms + 1), positions, marks, axis=1)
    weighted = present.columns(0, n_terms) * vocabulary.weights
    lengths = xp.sqrt((weighted * weighted).sum(1, keepdims=True))
    return weighted / xp.where(lengths > 0, lengths, 1)


def _look_up(strings: Tensor, table: dict[str, int], default: int) -> Tensor:
    options = {"keys_strings": list(table), "values_int64s": list(table.values())}
    return strings.graph.apply(
        "LabelEncoder", strings, domain="ai.onnx.ml", default_int64=default, **options
    )


def _is_blank(cells: Tensor, missing: list[str] | None) -> Tensor:
    return _means_missing(cells) | _matches(cells, _any_of(missing or [""]))


def _matches(cells: Tensor, pattern: str) -> Tensor:
    return cells.graph.apply("RegexFullMatch", cells, pattern=f"{SPACE}*(?:{pattern}){SPACE}*")


def _means_missing(cells: Tensor) -> Tensor:
    return _matches(cells, f"(?i){spellings.MISSING.pattern}|{spellings.VAGUE.pattern}")


def _level_pattern(key: str, spelling: Spelling) -> str:
    """Return the pattern of the cells to which `Spelling.key` gives this key."""
    if literal := [text for text in spelling.literal if spelling.key(text) == key]:
        return _any_of(literal)
    synonyms = [key]
    if spelling.truth and key in spelling.truth:
        is_true = key == spelling.truth[1]
        synonyms = sorted(spellings.TRUE_WORDS if is_true else spellings.FALSE_WORDS)
    patterns = []
    for synonym in synonyms:
        number = None if spelling.match_digits else _DECIMAL.fullmatch(synonym)
        full_stops = r"\.*" if re.match(r"\w", synonym[-1]) else ""
        patterns.append((_number(*number.groups()) if number else _text(synonym)) + full_stops)
    return ("" if spelling.match_case else "(?i)") + "|".join(patterns)


def _number(minus: str, whole: str, fraction: str | None) -> str:
    """Match a number with any zeros before and after it."""
    sign = minus or r"\+?"
    if fraction is None:
        return rf"{sign}0*{whole}(?:\.0*|,00?)?"
    with_comma = f"|,{fraction}0{{0,{2 - len(fraction)}}}" if len(fraction) <= 2 else ""
    return rf"{sign}0*{whole.lstrip('0')}(?:\.{fraction}0*{with_comma})"


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(_text, texts))


def _text(text: str) -> str:
    """Match a text, with any spacing and in any of Unicode's ways to write each character."""
    return f"{SPACE}+".join("".join(map(_character, word)) for word in text.split(" "))


def _character(character: str) -> str:
    forms = {character, unicodedata.normalize("NFD", character), *_variants()[character]}
    escaped = ["".join(rf"\x{{{ord(part):x}}}" for part in form) for form in sorted(forms)]
    return f"(?:{'|'.join(escaped)})"


@cache
def _variants() -> defaultdict[str, list[str]]:
    """For each character, the others that a cell's text is cleaned to it from, as ² is to 2."""
    variants = defaultdict(list, {"'": ["’"]})
    for character in map(chr, range(0x80, 0x10000)):
        if (plain := unicodedata.normalize("NFKC", character)) != character:
            variants[plain].append(character)
    return variants
