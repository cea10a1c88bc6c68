"""The container of a model file: a ZIP archive of one JSON document and some .npy arrays.

Nothing is compressed, so whatever a file claims, reading it takes memory in proportion to its size.
"""

from __future__ import annotations

import json
import math
import os
import zipfile
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from widemargin import __version__

FORMAT, VERSION = "widemargin", 2
DOCUMENT = "model.json"
# An array holds numbers, text or times. One of objects would need pickle.
ARRAY_KINDS = "biufUSMm"
# The header of a version 1.0 .npy file has ten fixed bytes and a 16-bit length.
LONGEST_HEADER = 10 + 2**16

Arrays = dict[str, np.ndarray]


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
    """NumPy's own reader would allocate whatever shape the header claims."""
    header = BytesIO(content[:LONGEST_HEADER])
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
