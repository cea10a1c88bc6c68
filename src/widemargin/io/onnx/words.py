"""Columns of categories and of text in a graph.

ONNX cannot rewrite a string, so where Python brings a cell to its key, the graph holds a regular
expression for each key, which matches the spellings of it. They are in the syntax of RE2.
"""

from __future__ import annotations

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np

from widemargin.io.onnx.graph import Tensor
from widemargin.tables import spelling as spellings
from widemargin.tables.encoding import Vocabulary
from widemargin.tables.spelling import Spelling

# RE2's own \s leaves out the spaces beyond ASCII.
SPACE = r"[\s\pZ]"
# A Chinese character, or a run of other letters, digits and marks, as `tables.terms` finds them.
WORD = r"\p{Han}|(?:[^\P{L}\p{Han}]|[\pN\pM_\x{200c}\x{200d}]){2,}"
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
    xp, n_terms = cells.graph, len(vocabulary.terms)
    # Only the C locale is on every machine. It lowers only ASCII, so other capitals are looked up.
    lowered = xp.apply(
        "StringNormalizer", cells.reshape(-1), case_change_action="LOWER", locale="C"
    )
    options = {"tokenexp": WORD, "mark": 0, "mincharnum": 1, "pad_value": "#"}
    tokens = xp.apply("Tokenizer", lowered, domain="com.microsoft", **options)
    known = {
        variant.translate(_TO_LOWER_ASCII): position
        for position, term in enumerate(vocabulary.terms)
        for variant in (term, term.capitalize(), term.upper())
        if variant.lower() == term
    }
    table = {"keys_strings": list(known), "values_int64s": list(known.values())}
    # The padding and the unknown words go to one more column, which is then dropped.
    positions = xp.apply(
        "LabelEncoder", tokens, domain="ai.onnx.ml", default_int64=n_terms, **table
    )
    has_text = ~(_means_missing(cells) | _matches(cells, _any_of(missing or [""])))
    marks = positions.astype(np.float64) * 0 + has_text.astype(np.float64)
    zeros = has_text.astype(np.float64) * np.zeros(n_terms + 1)
    present = xp.apply("ScatterElements", zeros, positions, marks, axis=1)
    weighted = present.take(np.arange(n_terms)) * vocabulary.weights
    lengths = xp.sqrt((weighted * weighted).sum(1, keepdims=True))
    return weighted / xp.where(lengths > 0, lengths, 1)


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
