"""The container of a model file: a ZIP archive of one JSON document and some .npy arrays.

Nothing is compressed, so whatever a file claims, reading it takes memory in proportion to its size.

`encode` and `decode` convert between Python values and that JSON. A value that JSON lacks is an
object with one key that starts with "$", such as ``{"$tuple": [1, 2]}``.
"""

from __future__ import annotations

import json
import math
import os
import zipfile
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any, BinaryIO

import msgspec
import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from widemargin import __version__
from widemargin.records import Record

FORMAT, VERSION = "widemargin", 3
DOCUMENT = "model.json"
# An array holds numbers, text or times. One of objects would need pickle.
ARRAY_KINDS = "biufUSMm"
# The header of a version 1.0 .npy file has ten fixed bytes and a 16-bit length.
MAX_HEADER_BYTES = 10 + 2**16

Arrays = dict[str, np.ndarray]
Build = Callable[[Any], Any]

# msgspec resolves a record's annotations at each call, and a table has a record for each column.
_declared_fields = cache(msgspec.structs.fields)


class ModelFileError(ValueError):
    """A file is not a model, is damaged, or is in a newer format."""


def write_archive(stream: BinaryIO, model: Any, arrays: Arrays) -> None:
    """Write the archive. It holds no date, so that the same model gives the same bytes."""
    document = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": model}
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_member(DOCUMENT), json.dumps(document, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(_member(name), "w", force_zip64=array.nbytes > 2**30) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o644 << 16
    return member


def read_archive(stream: BinaryIO) -> tuple[int, Any, Arrays]:
    """Return the version, the model's JSON value and the arrays. Damage may raise any error."""
    start = stream.read(8)
    if start[:2] != b"PK":
        hint = " Read it with widemargin.io.read_libsvm_model." if start == b"svm_type" else ""
        raise ModelFileError(f"is {'not a widemargin model file' if start else 'empty'}.{hint}")
    if not zipfile.is_zipfile(stream):
        raise ValueError("its end is missing, so it was probably cut short")
    size = stream.seek(0, os.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        if DOCUMENT not in archive.namelist():
            raise ModelFileError(f"is not a widemargin model file: it has no {DOCUMENT}.")
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("its members are compressed, which a model's never are")
        if sum(max(member.file_size, member.compress_size) for member in members) > size:
            raise ValueError("its members claim more bytes than it has")
        version, model = _open_document(archive.read(DOCUMENT))
        names = {member.filename for member in members} - {DOCUMENT}
        return version, model, {name: _read_array(name, archive.read(name)) for name in names}


def _open_document(text: bytes) -> tuple[int, Any]:
    document = json.loads(text)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelFileError("is not a widemargin model file.")
    version = document["version"]
    if type(version) is not int or version < 1:
        raise ValueError("its format version is not a number from 1")
    if version > VERSION:
        raise ModelFileError(
            f"is in a newer format, version {version}, and widemargin {__version__} reads up to "
            f"version {VERSION}. Upgrade widemargin."
        )
    return version, document["model"]


def _read_array(name: str, content: bytes) -> np.ndarray:
    """Read a .npy file. NumPy's own reader would allocate whatever shape the header claims."""
    header = BytesIO(content[:MAX_HEADER_BYTES])
    if npy.read_magic(header) != (1, 0):
        raise ValueError(f"{name!r} is not a version 1.0 .npy file")
    shape, fortran, dtype = npy.read_array_header_1_0(header)
    if dtype.kind not in ARRAY_KINDS or dtype.itemsize == 0:
        raise ValueError(f"{name!r} holds neither numbers nor text")
    if math.prod(shape) * dtype.itemsize != len(content) - header.tell():
        raise ValueError(f"{name!r} does not hold the {shape} values that it claims")
    values = np.frombuffer(content, dtype, offset=header.tell()).astype(dtype.newbyteorder("="))
    if dtype.kind == "U" and values.view(np.uint32).max(initial=0) > 0x10FFFF:
        raise ValueError(f"{name!r} holds text that is not Unicode")
    return values.reshape(shape, order="F" if fortran else "C")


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
    """Make a builder accept only a list. An empty array could claim any length to iterate over."""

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
