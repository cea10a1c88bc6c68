"""The signatures that the build compiles, which are read from the loops' annotations.

A *signature* is the tuple of Numba types of a loop's arguments. An argument may be annotated as

- ``int``, ``float``, ``bool`` or a NumPy scalar type;
- ``Array1D[np.intp]``, ``Array2D[np.float64]`` and the like, for a C-contiguous array;
- ``Strided1D[...]`` or ``Strided2D[...]``, for an array of any layout, which is slower to read;
- a tuple or a `NamedTuple` of these.

`Real` stands for the working precision. It is float32 or float64 throughout one call, so a loop
that mentions it has two signatures.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types

_Item = TypeVar("_Item", bound=np.generic)
Array1D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 1, "C"]
Array2D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 2, "C"]
Array3D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 3, "C"]
Strided1D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 1, "A"]
Strided2D: TypeAlias = Annotated[np.ndarray[Any, np.dtype[_Item]], 2, "A"]
Real: TypeAlias = np.floating

Signature: TypeAlias = tuple[Any, ...]

# If this variable names a file, each call that fits no declared signature is described there.
UNLISTED_LOG = "WIDEMARGIN_UNLISTED_LOG"


class _InexactError(TypeError):
    """An annotation, such as a bare `np.ndarray`, does not say which type to compile for."""


def declared(function: Any, precisions: Sequence[type]) -> list[Signature]:
    """Return the signatures that the annotations declare: none, unless all of them are exact."""
    hints = get_type_hints(function, include_extras=True)
    annotations = [hints.get(name) for name in _argument_names(function)]
    try:
        found = [tuple(_numba_type(hint, real) for hint in annotations) for real in precisions]
    except _InexactError:
        return []
    return list(dict.fromkeys(found))


def _argument_names(function: Any) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _numba_type(annotation: Any, real: type) -> Any:
    """Return the Numba type that an annotation stands for, when `Real` is `real`."""
    if annotation is Real:
        annotation = real
    if get_origin(annotation) is Annotated:
        array, n_dimensions, layout = get_args(annotation)
        _, dtype = get_args(array)
        (item,) = get_args(dtype)
        return types.Array(_numba_type(item, real), n_dimensions, layout)
    if get_origin(annotation) is tuple:
        return types.Tuple([_numba_type(member, real) for member in get_args(annotation)])
    if hasattr(annotation, "_fields"):
        fields = get_type_hints(annotation, include_extras=True).values()
        members = [_numba_type(field, real) for field in fields]
        return types.BaseTuple.from_types(members, annotation)
    if annotation in (int, float, bool) or annotation in np.sctypeDict.values():
        return numba.from_dtype(np.dtype(annotation))
    raise _InexactError


def mismatches(function: Any, signature: Signature, given: Signature) -> list[str]:
    """Describe each argument of the `given` types that the code for `signature` cannot take."""
    arguments = zip(_argument_names(function), signature, given, strict=True)
    return [mismatch for argument in arguments for mismatch in _mismatches(*argument)]


def _mismatches(name: str, wanted: Any, given: Any) -> Iterator[str]:
    if _are_alike_tuples(wanted, given):
        fields = getattr(wanted, "fields", range(len(wanted)))
        for field, wanted_member, given_member in zip(fields, wanted, given, strict=True):
            yield from _mismatches(f"{name}.{field}", wanted_member, given_member)
    elif not _accepts(wanted, given):
        yield f"{name} is declared as {_spelling(wanted)}, but was {_spelling(given)}"


def _are_alike_tuples(a: Any, b: Any) -> bool:
    if not (isinstance(a, types.BaseTuple) and isinstance(b, types.BaseTuple)):
        return False
    return len(a) == len(b) and getattr(a, "fields", None) == getattr(b, "fields", None)


def _accepts(wanted: Any, given: Any) -> bool:
    """Whether code for an array or a number of type `wanted` is right for one of type `given`."""
    if isinstance(wanted, types.Array) and isinstance(given, types.Array):
        # A read-only array passes, since the loops write only to arrays that we made for them.
        same_items = (wanted.dtype, wanted.ndim) == (given.dtype, given.ndim)
        return same_items and wanted.layout in (given.layout, "A")
    if isinstance(wanted, types.Number) and isinstance(given, types.Number | types.Boolean):
        return np.can_cast(given.name, wanted.name)
    return wanted == given


def _spelling(kind: Any) -> str:
    """Return the annotation that declares a Numba type."""
    if isinstance(kind, types.Array):
        family = "Array" if kind.layout == "C" else "Strided"
        return f"{family}{kind.ndim}D[np.{kind.dtype}]"
    return str(kind)


def log_unlisted(function: Any, signatures: list[Signature], given: Signature) -> None:
    """Record a call that fits none of `signatures`, if the tests have asked for that."""
    if signatures and UNLISTED_LOG in os.environ:
        nearest = min((mismatches(function, signature, given) for signature in signatures), key=len)
        with open(os.environ[UNLISTED_LOG], "a", encoding="utf-8") as log:
            print(f"{function.__module__}.{function.__name__}:", "; ".join(nearest), file=log)
