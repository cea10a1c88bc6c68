"""Weka's ARFF: declarations of the columns, and then their cells with commas or tabs between."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from widemargin.tables.files.delimited import Dialect, split_blocks
from widemargin.tables.files.header import Header
from widemargin.tables.files.text import split_lines
from widemargin.tables.table import Table

_RELATION = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\b", re.I)
_DATA = re.compile(r"^[ \t]*@data[ \t]*\n", re.I | re.M)
_ATTRIBUTE = re.compile(r"""^[ \t]*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(\{)?""", re.I | re.M)


def looks_like_arff(text: str) -> bool:
    """Return whether a file starts, after any comments, as ARFF does."""
    return _RELATION.match(text) is not None


def arff_batches(blocks: Iterator[str]) -> Iterator[Table]:
    """Yield the rows in batches. A column that is declared by its levels is a category."""
    text = ""
    while not (data := _DATA.search(text)):
        if not (block := next(blocks, "")):
            raise ValueError("The ARFF file has no line @data.")
        text += block
    attributes = _ATTRIBUTE.findall(text, 0, data.start())
    if not attributes:
        raise ValueError("The ARFF file declares no @attribute.")
    first_line = text.count("\n", 0, data.end()) + 1
    header = Header(dict(enumerate(name.strip("'\"") for name, _ in attributes)), first_line, 0)
    body = text[data.end() :]
    if re.search(r"^\s*\{", body, re.M):
        raise ValueError("Sparse ARFF cannot be read. Save it as plain ARFF or in LIBSVM's format.")
    quote = '"' if body.count('"') > body.count("'") else "'"
    first_row = next((row for row in body.split("\n") if row.strip()[:1] not in ("", "%")), "")
    separator = "\t" if "\t" in first_row.strip() and "," not in first_row else ","
    rows = map(_without_comments, chain([body], blocks))
    for table in split_blocks(rows, first_line, Dialect(separator, quote, "\\"), header):
        pairs = zip(table.cells, attributes, strict=True)
        yield Table(replace(cells, categorical=bool(brace)) for cells, (_, brace) in pairs)


def _without_comments(block: str) -> str:
    """Blank lines stand in for the comments, so that the other lines keep their numbers."""
    return "".join("\n" if line.lstrip()[:1] == "%" else line for line in split_lines(block))
