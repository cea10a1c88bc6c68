"""One column of a table, with each cell in the type that its source gave it.

A number from a workbook stays a number, and a cell of a text file stays text until a schema reads
it. Whatever is worked out from a cell is worked out once for each distinct value, and kept.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from widemargin.messages import option

Mark = Literal[".", ","]
Result = TypeVar("Result")

# Up to this many cells, a dictionary finds the distinct ones sooner than sorting does.
MAX_UNSORTED_CELLS = 32
# These are what programs write for a missing number or date. `spelling` knows many more.
USUAL_GAPS = ("NA", "N/A", "#N/A", "NULL", "null", "?", "\\N")


@dataclass(frozen=True)
class Notation:
    """What the user says about how cells are written. None leaves it to the cells or the schema.

    Attributes
    ----------
    decimal : {".", ","} or None
        The decimal mark.
    day_first : bool or None
        Whether 03/04/2024 is in April.
    missing : sequence of str or None
        The spellings of a missing value, besides an empty cell.
    """

    decimal: Mark | None = None
    day_first: bool | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}.")
        if self.missing is not None:
            spellings = [self.missing] if np.isscalar(self.missing) else self.missing
            object.__setattr__(self, "missing", tuple(map(as_text, spellings)))

    def over(self, other: "Notation") -> "Notation":
        """Return this notation, with the other's choice wherever this one has none."""
        choices = {name: value for name, value in vars(self).items() if value is not None}
        return replace(other, **choices)


@dataclass(eq=False, repr=False)
class Cells:
    """A named column. ``numpy.asarray(cells)`` and `to_list` give its values.

    Attributes
    ----------
    name : str
    data : ndarray or pyarrow.StringArray
        Numbers, truth values or times in an array of that type, text as a file had it, or any
        Python objects. An empty cell is None, NaN or NaT.
    categorical : bool
        Whether the source calls it a category.
    notation : Notation
    lines : ndarray of int or None
        The line of the file that each cell is on.
    """

    name: str
    data: Any
    categorical: bool = False
    notation: Notation = Notation()
    lines: np.ndarray | None = None
    _parsed: dict[Callable, Any] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"Cells({self.name!r}, {len(self):,} rows, starting {self[:3].to_list()})"

    def __len__(self) -> int:
        return len(self.data)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_list())

    def __getitem__(self, rows: Any) -> Any:
        """Return one cell, or the column at a slice, a mask or an array of positions."""
        rows = rows[0] if isinstance(rows, tuple) else rows  # scikit-learn asks for [rows, ...].
        if isinstance(rows, int | np.integer):
            return self[np.array([rows])].to_list()[0]
        if isinstance(rows, slice) or not self._is_arrow:
            data = self.data[rows]
        else:
            data = self.data.take(np.arange(len(self))[rows])
        return replace(self, data=data, lines=None if self.lines is None else self.lines[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.to_numpy(), dtype, copy=copy or None)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        import pyarrow as pa

        return pa.chunked_array([self.to_arrow()]).__arrow_c_stream__(requested_schema)

    def to_numpy(self) -> np.ndarray:
        """Return the cells as an array."""
        return self.data.to_numpy(zero_copy_only=False) if self._is_arrow else self.data

    def to_list(self) -> list[Any]:
        """Return the cells as Python objects."""
        return self.to_numpy().tolist()

    def to_arrow(self) -> Any:
        """Return the cells as an Arrow array, which is text if they are of several types."""
        import pyarrow as pa

        try:
            return pa.array(self.data, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
            return pa.array([as_text(cell) or None for cell in self])

    def text(self, position: int) -> str:
        """Return one cell as text, and "" if it is empty."""
        return as_text(self[position])

    def place(self, position: int) -> str:
        """Say where a cell is, for a message."""
        return f"row {position + 1}" if self.lines is None else f"line {self.lines[position]}"

    @property
    def dtype_kind(self) -> str:
        """NumPy's letter for the type of the cells, which is "O" for text and mixed types."""
        return "O" if self._is_arrow else self.data.dtype.kind

    @property
    def is_plain(self) -> bool:
        """Whether each cell is one plain value, rather than a list, a mapping or bytes."""
        nested = (list, tuple, set, dict, bytes, np.ndarray)
        return not any(issubclass(kind, nested) for kind in self._object_types())

    @property
    def holds_booleans(self) -> bool:
        """Whether the cells are typed as truth values."""
        if self._is_arrow or self.dtype_kind != "O":
            return self.dtype_kind == "b"
        first = next((cell for cell in self.data if cell is not None), None)
        return isinstance(first, bool | np.bool_)

    @cached_property
    def distinct(self) -> tuple[list[Any], np.ndarray]:
        """The different cells, and the position of each row's cell among them."""
        if self._is_arrow:
            encoded = self.data.dictionary_encode(null_encoding="encode")
            return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        if self.dtype_kind != "O" and len(self) > MAX_UNSORTED_CELLS:
            values, codes = np.unique(self.data, return_inverse=True)
            return values.tolist(), codes
        if not self.is_plain:
            raise ValueError(f"Column {self.name!r} has cells that are not plain values.")
        cells = self.data.tolist()
        if len(self._object_types() - {str, type(None)}) <= 1:
            return factorise(cells)
        # True and 1 are equal in Python, but their texts differ.
        typed, codes = factorise([(type(cell), cell) for cell in cells])
        return [cell for _, cell in typed], codes

    def parsed(self, parse: Callable[[Any], Result]) -> list[Result]:
        """Return what `parse` makes of each distinct cell. It runs once for a column."""
        if parse not in self._parsed:
            self._parsed[parse] = [parse(cell) for cell in self.distinct[0]]
        return self._parsed[parse]

    def spread(self, results: Any, dtype: Any = None) -> np.ndarray:
        """Turn one result for each distinct cell into one for each row."""
        return np.asarray(results, dtype)[self.distinct[1]]

    @cached_property
    def floats(self) -> np.ndarray | None:
        """The cells as floats if each is typed so or written as programs write, and else None."""
        if self.dtype_kind == "M":
            return None
        if self._is_arrow:
            return _cast(self.data, "float64")
        try:
            values = self.data.astype(np.float64, copy=False)
        except (ValueError, TypeError, OverflowError):
            return None
        # Python also accepts the code "12_1", and the digits of other scripts. Arrow does not.
        text = self._joined_text()
        return values if text.isascii() and "_" not in text else None

    @cached_property
    def comma_floats(self) -> np.ndarray | None:
        """As `floats`, for a file's text that has decimal commas and no other marks."""
        if not self._is_arrow or self.contains("."):
            return None
        import pyarrow.compute as pc

        return _cast(pc.replace_substring(self.data, ",", "."), "float64")

    @cached_property
    def times(self) -> np.ndarray | None:
        """The cells as times if each is typed so or is a file's text in ISO 8601, and else None."""
        if self._is_arrow:
            return _cast(self.data, "timestamp[us]")
        return self.data if self.dtype_kind == "M" else None

    def contains(self, character: str) -> bool:
        """Return whether the text of any cell has this character."""
        if self._is_arrow:
            import pyarrow.compute as pc

            return bool(pc.any(pc.match_substring(self.data, character)).as_py())
        return character in self._joined_text()

    def among(self, texts: Collection[str]) -> np.ndarray:
        """Return whether each cell is one of `texts`, where "" stands for an empty cell."""
        if self._is_arrow:
            import pyarrow as pa
            import pyarrow.compute as pc

            wanted = pa.array([*texts, None] if "" in texts else [*texts], self.data.type)
            return pc.is_in(self.data, wanted).to_numpy(zero_copy_only=False)
        return self.spread([text in texts for text in self.parsed(as_text)], bool)

    def blanked(self, spellings: Sequence[str] | None) -> "Cells":
        """Return the column with the cells emptied that are spelled in one of these ways."""
        if not spellings or not self.is_plain:
            return self
        gaps = {*spellings, *(f"{spelling}.0" for spelling in spellings)}
        pairs = zip(self.distinct[0], self.parsed(as_text), strict=True)
        kept = [None if text in gaps else cell for cell, text in pairs]
        return replace(self, data=self.spread(kept, object))

    @staticmethod
    def concatenate(parts: Sequence["Cells"]) -> "Cells":
        """Join consecutive parts of a column."""
        first = parts[0]
        if len(parts) == 1:
            return first
        if all(part._is_arrow for part in parts):
            import pyarrow as pa

            data = pa.concat_arrays([part.data.cast(pa.large_string()) for part in parts])
        else:
            data = np.concatenate([part.to_numpy() for part in parts])
        lines = [part.lines for part in parts if part.lines is not None]
        return replace(first, data=data, lines=np.concatenate(lines) if lines else None)

    @property
    def _is_arrow(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    def _object_types(self) -> set[type]:
        """Return the types of the cells if they are Python objects, and else nothing."""
        return set() if self._is_arrow or self.dtype_kind != "O" else set(map(type, self.data))

    def _joined_text(self) -> str:
        """Return all the strings of a NumPy column as one."""
        if self.data.dtype.kind != "O":
            return ""
        return "".join([cell for cell in self.data.tolist() if isinstance(cell, str)])


def _cast(texts: Any, kind: str) -> np.ndarray | None:
    """Let Arrow convert a column of text, a hundred times as fast as parsing it here would."""
    import pyarrow as pa
    import pyarrow.compute as pc

    with suppress(pa.ArrowInvalid):
        return texts.cast(kind).to_numpy(zero_copy_only=False)
    filled = pc.if_else(pc.is_in(texts, pa.array(USUAL_GAPS, texts.type)), None, texts)
    with suppress(pa.ArrowInvalid):
        return filled.cast(kind).to_numpy(zero_copy_only=False)
    return None


def factorise(values: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """Return the different values in order of appearance, and each value's position among them."""
    positions: dict[Any, int] = {}
    codes = [positions.setdefault(value, len(positions)) for value in values]
    return list(positions), np.array(codes, np.intp)


def as_text(cell: Any) -> str:
    """Return a cell as text with one spelling of accents and spaces, and "" if it is empty."""
    if isinstance(cell, str):
        if not cell.isascii():
            cell = unicodedata.normalize("NFKC", cell)
        return " ".join(cell.replace("\0", " ").split())
    if isinstance(cell, float | np.floating):
        return "" if cell != cell else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)
