"""Python values as JSON and arrays, and back.

What JSON lacks is an object with one key that starts with "$", such as ``{"$tuple": [1, 2]}``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import numpy as np
import scipy.sparse as sp

from widemargin.io.model_file.archive import ARRAY_KINDS, Arrays
from widemargin.records import Record

Build = Callable[[Any], Any]

# msgspec resolves a record's annotations anew at each call, and a table has a record a column.
_declared_fields = cache(msgspec.structs.fields)


def encode(value: Any, arrays: Arrays, describe: Callable[[Any], tuple[str, Any]]) -> Any:
    """Return a JSON value, and add its arrays to `arrays`.

    For any other object, `describe` gives a tag and the values that stand for it.
    """

    def walk(value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = float(value) if value.dtype.kind == "f" else value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$float": repr(value)}
        if isinstance(value, Record):
            return walk(_fields(value))
        if isinstance(value, list | range):
            return [walk(item) for item in value]
        if hasattr(value, "to_numpy"):  # A parameter may be given as a series or a data frame.
            return walk(value.to_numpy())
        if isinstance(value, dict) and all(isinstance(k, str) and k[:1] != "$" for k in value):
            return {key: walk(item) for key, item in value.items()}
        tag, content = _describe(value, arrays) or describe(value)
        return {tag: walk(content)}

    return walk(value)


def _fields(record: Record) -> dict[str, Any]:
    """Return a record's fields under their names in the file."""
    config = record.__struct_config__
    plain: dict[str, Any] = {config.tag_field: config.tag} if config.tag_field else {}
    for field in _declared_fields(type(record)):
        value = getattr(record, field.name)
        if value is not msgspec.UNSET:
            # The field's type says that it is a tuple, so the file need not.
            plain[field.encode_name] = list(value) if isinstance(value, tuple) else value
    return plain


def _describe(value: Any, arrays: Arrays) -> tuple[str, Any] | None:
    if isinstance(value, tuple):
        return "$tuple", list(value)
    if isinstance(value, dict):
        return "$dict", [[key, item] for key, item in value.items()]
    if isinstance(value, np.ma.MaskedArray):
        return "$masked", [value.data, np.ma.getmaskarray(value)]
    if isinstance(value, np.generic) and value.dtype.kind in ARRAY_KINDS:
        return "$scalar", np.array([value])
    if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
        name = f"{len(arrays)}.npy"
        arrays[name] = np.asarray(value)
        return "$array", name
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return "$objects", value.tolist()
    if sp.issparse(value) and value.format in ("csr", "csc"):
        return f"${value.format}", [value.data, value.indices, value.indptr, list(value.shape)]
    return None


def decode(plain: Any, arrays: Arrays, builders: dict[str, Build]) -> Any:
    """The inverse of `encode`. `builders` makes the objects of the tags that `describe` gave."""
    unused = dict(arrays)

    def array(name: str) -> np.ndarray:
        if name not in unused:  # If one could serve twice, a small file could fill memory.
            raise ValueError(f"its array {name!r} is missing or used twice")
        return unused.pop(name)

    builders = {**_BUILDERS, "$array": array, **builders}

    def walk(plain: Any) -> Any:
        if isinstance(plain, list):
            return [walk(item) for item in plain]
        if not isinstance(plain, dict):
            return plain
        if len(plain) == 1 and (tag := next(iter(plain))).startswith("$"):
            if tag not in builders:
                raise ValueError(f"it holds a value of the unknown kind {tag!r}")
            return builders[tag](walk(plain[tag]))
        return {key: walk(item) for key, item in plain.items()}

    return walk(plain)


def _sparse(kind: Any, content: list[Any]) -> Any:
    data, indices, starts, (n_rows, n_columns) = content
    if data.dtype.kind != "f" or indices.dtype.kind != "i" or starts.dtype.kind != "i":
        raise ValueError("the parts of a sparse matrix have the wrong types")
    matrix = kind((data, indices, starts), shape=(n_rows, n_columns))
    matrix.check_format(full_check=True)
    # SciPy lets this pass when there are no entries, and a difference could overflow.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("the index pointers of a sparse matrix are out of order")
    return matrix


def _listed(build: Build) -> Build:
    """Only a list is iterated: an empty array may claim any length."""

    def checked(content: Any) -> Any:
        if not isinstance(content, list):
            raise ValueError(f"it has a {type(content).__name__} where a list belongs")
        return build(content)

    return checked


_BUILDERS: dict[str, Build] = {
    "$float": float,
    "$scalar": lambda array: array[0],
    "$tuple": _listed(tuple),
    "$dict": _listed(lambda pairs: dict(_listed(tuple)(pair) for pair in pairs)),
    "$masked": _listed(lambda parts: np.ma.MaskedArray(parts[0], parts[1])),
    "$objects": _listed(lambda items: np.fromiter(items, object, len(items))),
    "$csr": _listed(lambda parts: _sparse(sp.csr_array, parts)),
    "$csc": _listed(lambda parts: _sparse(sp.csc_array, parts)),
}
