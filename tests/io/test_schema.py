"""The manual lists every field of the file format, so that no change to it goes unnoticed."""

import re
from pathlib import Path

import msgspec
import pytest

from widemargin.io.model_file import objects
from widemargin.records import Record

MANUAL = Path(__file__).parents[2] / "docs" / "model-format.md"


def records_within(kind):
    """Yield the records among a field's types, and those within them."""
    if isinstance(kind, msgspec.inspect.StructType):
        assert issubclass(kind.cls, Record)
        yield kind
        parts = [field.type for field in kind.fields]
    else:
        parts = [getattr(kind, name, None) for name in ("item_type", "value_type")]
        parts += [*getattr(kind, "types", ()), *getattr(kind, "item_types", ())]
    for part in filter(None, parts):
        yield from records_within(part)


ROOTS = {objects.Object, *filter(None, map(objects.fit_record, objects.CLASSES))}
RECORDS = {
    record.cls.__name__: record
    for root in ROOTS
    for record in records_within(msgspec.inspect.type_info(root))
}


@pytest.mark.parametrize("name", sorted(RECORDS))
def test_every_field_is_in_the_manual(name):
    row = re.search(rf"^\| `{name}` \|(.*)", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    assert row, f"{MANUAL.name} has no row for {name}"
    assert {field.encode_name for field in RECORDS[name].fields} <= set(row[1].split("`"))
