"""The migration of a table's preparation from format 1 of the model file."""

from typing import Any

from widemargin.tables.spelling import Spelling

# Format 1 put a year of two digits within fifty years of the day on which it was read, in 2027.
FIRST_YEAR = 1977


def from_version1(parts: dict[str, Any]) -> dict[str, Any]:
    """Return the plain `schema`, `encoder` and `target` that give a format 1 model's answers."""
    layout = parts["layout"]
    if "columns" in layout:
        columns = [_column(old, layout["decimal"]) for old in layout["columns"]]
        schema = {"type": "table", "columns": columns, "decimal": layout["decimal"]}
    else:
        schema = {"type": "matrix", **layout}
    vocabularies = [_vocabulary(old) for old in parts["encoder"]["vocabularies"]]
    encoder = parts["encoder"] | {"vocabularies": vocabularies}
    return {"schema": schema, "encoder": encoder, "target": _target(parts["target"])}


def _column(old: dict[str, Any], decimal: str | None) -> dict[str, Any]:
    words = {"placeholders": old["placeholders"]}
    formats = {
        "number": {"type": "number", "decimal": decimal, "unit": old["unit"], **words},
        "date": {"type": "date", "day_first": old["day_first"], "first_year": FIRST_YEAR, **words},
        "category": {"type": "spelling", "match_case": old["match_case"]},
    }
    kept = {name: old[name] for name in ("name", "kind", "note", "parts")}
    return kept | {"format": formats.get(old["kind"]), "declared": old["lenient"]}


def _vocabulary(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 spelled very small numbers in another way, so the levels get their keys again."""
    keys = [Spelling(match_case=True).key(term) or term for term in old["terms"]]
    return old if old["is_text"] or len(set(keys)) < len(keys) else old | {"terms": keys}


def _target(old: dict[str, Any]) -> dict[str, Any]:
    if old["task"] == "classification":
        form = {"type": "spelling", "match_case": old["match_case"]}
    else:
        form = {"type": "number", "decimal": old["decimal"], "unit": old["unit"]}
    kept = {name: old[name] for name in ("name", "task", "note", "classes", "mean", "scale")}
    return kept | {"format": form}
