"""Columns of categories, text and sequences as an ONNX graph.

Python folds a cell before it looks it up: it applies Unicode's NFKC and changes the letter case.
ONNX can do neither beyond ASCII, so the graph lists the spellings that fold to each character that
the model knows. For a category they form one regular expression for each level, in the syntax of
RE2. For a text they form a table, by which the graph rewrites the cell before it splits it.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial, reduce
from itertools import product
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
# A run of ASCII that ends in a space, or else one character with the marks that combine with it.
CHUNK = r"[\x00-\x7f]* |(?s:.)[\pM\x{1160}-\x{11ff}\x{ff9e}\x{ff9f}]*"
# The Thai and Lao vowel "am" folds to one of these marks and then a letter, like a ligature.
LEADING_MARKS = "\u0e4d\u0ecd"
# The spellings of a character with more combining marks than this are too many to list.
MAX_MARKS = 3
# So are those of a word with more sigmas than this.
MAX_SIGMAS = 8
# One character folds to at most this many, but for a few words in squares and Arabic phrases.
MAX_LIGATURE = 4
# A longer word is a code. Allowing for ⑪ in 1111… would make its pattern too large for RE2.
MAX_LIGATURE_WORD = 24
# Only characters below this one are folded. Those above, such as 𝐀, would triple each pattern.
END_OF_FOLDING = 0x10000

# One of str.lower and str.upper, or str to keep the case.
Case = Callable[[str], str]


def level_features(
    cells: Tensor, vocabulary: Vocabulary, spelling: Spelling, missing: list[str] | None
) -> Tensor:
    """Return a category's indicators, from its cells of shape (n_rows, 1)."""
    xp = cells.graph
    is_blanked = _matches(cells, _any_of(missing or [""]))
    keys = [key for key in vocabulary.terms if key]
    found = {key: _matches(cells, _level_pattern(key, spelling)) & ~is_blanked for key in keys}
    if spelling.literal:  # The version 3.10 is no spelling of 3.1.
        is_literal = _matches(cells, _any_of(spelling.literal))
        literal_keys = set(map(spelling.key, spelling.literal))
        found |= {key: found[key] & ~is_literal for key in keys if key not in literal_keys}
    is_known = xp.any(found.values()) if found else is_blanked & ~is_blanked
    found[""] = is_blanked | (_means_missing(cells) & ~is_known)
    features = [found[key] for key in vocabulary.terms]
    if vocabulary.marks_new:
        features.append(~(is_known | found[""]) if "" in vocabulary.terms else ~is_known)
    return xp.hstack(features).astype(np.float64)


def word_features(cells: Tensor, vocabulary: Vocabulary, missing: list[str] | None) -> Tensor:
    """Return a text's weighted words, from its cells of shape (n_rows, 1)."""
    known = {
        variant: position
        for position, term in enumerate(vocabulary.terms)
        for variant in _with_capital_sigmas(term)
    }
    words = _tokens(_folded(cells, vocabulary.terms, str.lower), WORD)
    return _weighted(words, known, vocabulary, _is_blank(cells, missing))


def _with_capital_sigmas(term: str) -> list[str]:
    """The lower case of Σ depends on its place in a word, so `_folded` leaves it to the look-up."""
    choices = [(letter, "Σ") if letter in "σς" else (letter,) for letter in term]
    if sum(map(len, choices)) - len(term) > MAX_SIGMAS:
        return [term]
    return [variant for variant in map("".join, product(*choices)) if variant.lower() == term]


def sequence_features(
    cells: Tensor, vocabulary: Vocabulary, form: SequenceFormat, missing: list[str] | None
) -> Tensor:
    """Return a sequence's weighted terms, as `SequenceFormat.split` finds them."""
    xp, length = cells.graph, form.piece_length

    def joined(*parts: Any) -> Tensor:
        return reduce(partial(xp.apply, "StringConcat"), parts)

    # With the padding, even an empty sequence has a piece.
    folded = _folded(cells, vocabulary.terms, str if form.match_case else str.upper)
    if not form.match_case:  # One space between two words counts as a letter.
        words = _tokens(joined(folded, np.array(PADDING)), r"\S+")
        folded = xp.join_strings(joined(words, np.array(" ")))
    pattern = r"\S" if form.match_case else rf" {PADDING}|\S| "
    letters = _tokens(joined(folded, np.array(PADDING * length)), pattern)
    shifted = [letters.columns(start, start - length) for start in range(length)]
    terms = [joined(*shifted[:size]) for size in form.lengths]
    if form.aligned:
        ones = _look_up(letters, {PADDING: 1}, default=1)
        positions = xp.apply("CumSum", ones, np.array(1)).astype(str)
        terms.append(joined(positions, np.array(":"), letters))
    known = {term: position for position, term in enumerate(vocabulary.terms)}
    return _weighted(xp.hstack(terms), known, vocabulary, _is_blank(cells, missing))


def _folded(cells: Tensor, terms: list[str], case: Case) -> Tensor:
    """Return the cells as a vector, folded as far as the characters of these terms need."""
    xp = cells.graph
    clusters = set(_clusters(" ".join(terms)))
    letters = set("".join(clusters))
    table = {form: cluster for cluster in clusters for form in _spellings(cluster, case)}
    for folded, characters in _characters_by_folding(case).items():
        if not letters.isdisjoint(folded):
            table |= dict.fromkeys(characters, folded)
    table = dict(sorted(table.items())) | {"Σ": "Σ"}
    chunks = _tokens(xp.apply("StringConcat", cells.reshape(-1), np.array(" ")), CHUNK, padding="")
    positions = _look_up(chunks, {form: at for at, form in enumerate(table)}, default=-1)
    replacements = xp.look_up(np.array(list(table.values())), positions)
    texts = xp.join_strings(xp.where(positions >= np.array(0), replacements, chunks))
    if case is str:
        return texts
    # Only the C locale is on every machine, and it changes the case of ASCII alone.
    return xp.apply("StringNormalizer", texts, case_change_action=case.__name__.upper(), locale="C")


def _tokens(texts: Tensor, pattern: str, padding: str = PADDING) -> Tensor:
    """Return each text's matches of `pattern`, in rows that are padded to one length."""
    options = {"tokenexp": pattern, "mark": 0, "mincharnum": 1, "pad_value": padding}
    return texts.graph.apply("Tokenizer", texts, domain="com.microsoft", **options)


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
    def respell(match: re.Match[str]) -> str:  # An escape such as \w stays as it is.
        return _text(match[1], str.lower) if match[1] else match[0]

    pattern = f"{spellings.MISSING.pattern}|{spellings.VAGUE.pattern}"
    return _matches(cells, re.sub(r"\\.|([a-z/])", respell, pattern))


def _level_pattern(key: str, spelling: Spelling) -> str:
    """Return the pattern of the cells to which `Spelling.key` gives this key."""
    if literal := [text for text in spelling.literal if spelling.key(text) == key]:
        return _any_of(literal)
    synonyms = [key]
    if spelling.truth and key in spelling.truth:
        is_true = key == spelling.truth[1]
        synonyms = sorted(spellings.TRUE_WORDS if is_true else spellings.FALSE_WORDS)
    case: Case = str if spelling.match_case else str.lower
    patterns = []
    for synonym in synonyms:
        number = None if spelling.match_digits else _DECIMAL.fullmatch(synonym)
        pattern = _number(*number.groups()) if number else _text(synonym, case)
        patterns.append(pattern + (f"{_text('.')}*" if re.match(r"\w", synonym[-1]) else ""))
    return "|".join(patterns)


def _number(minus: str, whole: str, fraction: str | None) -> str:
    """Match a number with any zeros before and after it, and a decimal point or comma."""
    zero, point, comma, plus = map(_text, "0.,+")
    start = f"{_text(minus) or plus + '?'}{zero}*"
    if fraction is None:
        return f"{start}{_text(whole)}(?:{point}{zero}*|{comma}{zero}{{1,2}})?"
    digits = _text(fraction)
    with_comma = f"|{comma}{digits}{zero}{{0,{2 - len(fraction)}}}" if len(fraction) <= 2 else ""
    return f"{start}{_text(whole.lstrip('0'))}(?:{point}{digits}{zero}*{with_comma})"


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(_text, texts))


def _text(text: str, case: Case = str) -> str:
    """Match whatever folds to this text, with any spacing."""
    return f"{SPACE}+".join(_word(_clusters(word), case) for word in text.split(" "))


def _word(clusters: list[str], case: Case) -> str:
    """Match a word as its two halves, or around a character such as ﬁ that spans their border."""
    if not 2 <= len(clusters) <= MAX_LIGATURE_WORD:
        return "".join(_one_of(_spellings(cluster, case)) for cluster in clusters)
    middle, table = len(clusters) // 2, _characters_by_folding(case)
    options = [_word(clusters[:middle], case) + _word(clusters[middle:], case)]
    for start in range(max(middle - MAX_LIGATURE + 1, 0), middle):
        for stop in range(middle + 1, min(start + MAX_LIGATURE, len(clusters)) + 1):
            if ligatures := table.get("".join(clusters[start:stop])):
                before, after = _word(clusters[:start], case), _word(clusters[stop:], case)
                options.append(before + _one_of(ligatures) + after)
    return options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"


def _one_of(forms: Iterable[str]) -> str:
    escaped = [re.sub(r"[^\w\x80-\U0010ffff]", _escape, form) for form in sorted(forms)]
    return f"(?:{'|'.join(escaped)})"


def _escape(match: re.Match[str]) -> str:
    return rf"\x{ord(match[0]):02x}"


def _clusters(text: str) -> list[str]:
    """Split a text into characters, each with the combining marks that follow it."""
    clusters: list[str] = []
    for character in text:
        is_mark = unicodedata.category(character)[0] == "M" and character not in LEADING_MARKS
        clusters.append(clusters.pop() + character if clusters and is_mark else character)
    return clusters


@cache
def _spellings(cluster: str, case: Case) -> frozenset[str]:
    """Return what folds to a cluster: for é, also É, and e or Ｅ followed by an accent."""
    table, parts = _characters_by_folding(case), unicodedata.normalize("NFD", cluster)
    forms = {cluster, *table.get(cluster, ())}
    for at in range(1, len(parts) if len(parts) <= MAX_MARKS + 1 else 0):
        rest = unicodedata.normalize("NFC", parts[:at] + parts[at + 1 :])
        marks = [parts[at], *table.get(parts[at], ())]
        joined = map("".join, product(_spellings(rest, case), marks))
        forms.update(form for form in joined if _fold(form, case) == cluster)
    return frozenset(forms)


@cache
def _characters_by_folding(case: Case) -> dict[str, list[str]]:
    """For each folded text, list the other characters that fold to it, as ² does to 2."""
    table = defaultdict(list, {"ς": ["Σ"]} if case is str.lower else {})
    for character in map(chr, range(END_OF_FOLDING)):
        if (folded := _fold(character, case)) != character:
            table[folded].append(character)
    return dict(table)


def _fold(text: str, case: Case) -> str:
    return case(unicodedata.normalize("NFKC", text)).replace("’", "'")
