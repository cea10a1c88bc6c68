"""The base of every structure that a model file holds.

A record's typed fields are the file format, and are checked as a file is read. A field has a name
in Python and a name in the file. To rename the first, keep the second with ``field(name=...)``.
"""

from typing import Any, Self

import msgspec


class Record(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    """A part of a saved model. It raises ValueError in `__post_init__` if its fields disagree."""


class Fit(Record, tag_field="kind"):
    """What an estimator learned. Each field is named after the attribute that holds it.

    A field whose default is `msgspec.UNSET` stands for an attribute that may be absent.
    """

    @classmethod
    def of(cls, model: Any) -> Self:
        """Collect the attributes of a fitted model."""
        names = [name for name in cls.__struct_fields__ if hasattr(model, name)]
        return cls(**{name: getattr(model, name) for name in names})

    def restore(self, model: Any) -> None:
        """Give the attributes to a new model."""
        for name, value in msgspec.structs.asdict(self).items():
            if value is not msgspec.UNSET:
                setattr(model, name, value)
