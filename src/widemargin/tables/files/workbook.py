"""Excel and OpenDocument workbooks, whose cells keep their types."""

import re
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from widemargin.messages import option, warn
from widemargin.tables.cells import Cells, as_text
from widemargin.tables.files.header import HEAD_ROWS, Expected, Header, Row, find_header
from widemargin.tables.files.text import MAX_BYTES, too_large
from widemargin.tables.names import listed
from widemargin.tables.table import Table

# A cell of a sheet's XML that has a formula, with its address, its type and its saved result.
_FORMULA = re.compile(
    rb'<c r="([A-Z]+([0-9]+))"([^>]*)><f\b[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>)?'
)


def read_workbook(
    path: Path, sheet: str | None, header: bool | None, expected: Expected | None
) -> tuple[Header, Table]:
    """Return the header and the rows of the named sheet, or of the one that holds the data."""
    sheets = _sheets(path, sheet)
    chosen = sheets[0] if len(sheets) == 1 else _choose(sheets, expected)
    top = chosen.start[0]
    rows = [Row(line, cells) for line, cells in enumerate(chosen.to_python(), top + 1)]
    _fill_merged_cells(chosen, rows, 0, across=False)
    found = find_header(rows[:HEAD_ROWS], header, expected)
    _fill_merged_cells(chosen, rows, found.start, across=True)
    _check_formulas(path, chosen.name, top + 1 + found.start)
    rows = rows[found.start :]
    lines = np.array([row.line for row in rows], int)
    columns = []
    for at in range(chosen.width):
        cells = np.array([_typed(row.cells[at]) for row in rows], object)
        if at in found.names:
            columns.append(Cells(found.names[at], cells, lines=lines))
        else:
            found.check_unnamed(at, any(cell is not None for cell in cells))
    return found, Table(columns, found.units)


def _sheets(path: Path, sheet: str | None) -> list[Any]:
    """Return the named sheet, or else all that are visible and not empty."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise too_large()
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            names = workbook.sheet_names
            if sheet is not None and sheet not in names:
                raise ValueError(f"There is no sheet {sheet!r}. The sheets are {listed(names)}.")
            visible = [
                about.name
                for about in workbook.sheets_metadata
                if about.visible == SheetVisibleEnum.Visible
            ]
            sheets = [_load(workbook, name) for name in ([sheet] if sheet else visible)]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"This is not a workbook that can be read: {error}.") from None
    if not any(one.height for one in sheets):
        raise ValueError("The sheet is empty." if sheet else "Every visible sheet is empty.")
    return [one for one in sheets if one.height]


def _load(workbook: Any, name: str) -> Any:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _fill_merged_cells(sheet: Any, rows: list[Row], first_row: int, across: bool) -> None:
    """Copy each merged cell's value down its rows, and with `across` to its other columns too.

    A cell that is merged across from the first column is a heading, and is not copied across.
    """
    try:
        ranges = np.array(sheet.merged_cell_ranges, int).reshape(-1, 2, 2) - sheet.start
    except MergedCellsNotSupported:
        return
    for (top, left), (bottom, right) in ranges.tolist():
        if first_row <= top < len(rows) and 0 <= left < sheet.width:
            stop = min(right + 1, sheet.width) if across and left else left + 1
            for row in rows[top : bottom + 1]:
                row.cells[left:stop] = [rows[top].cells[left]] * (stop - left)


def _check_formulas(path: Path, sheet: str, first_line: int) -> None:
    """Refuse formulas that a program wrote and no spreadsheet has computed.

    Such a program saves no result, or saves 0 and asks for all formulas to be computed on opening.
    calamine gives only the results, so this looks at the XML.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            (entry,) = (one for one in book.iterfind(".//{*}sheet") if one.get("name") == sheet)
            key = next(value for name, value in entry.items() if name.endswith("}id"))
            target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
            xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, KeyError):  # It is not an .xlsx file.
        return
    formulas = _FORMULA.findall(xml) if b"</f>" in xml else []
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    is_stale = is_stale and all(result == b"0" for *_, result in formulas)
    for address, line, attributes, result in formulas:
        if int(line) >= first_line and (is_stale or not (result or b't="str"' in attributes)):
            raise ValueError(
                f"Cell {address.decode()} has a formula that was never computed. Open the workbook "
                "in a spreadsheet program, recalculate it, and save it again."
            )


def _choose(sheets: list[Any], expected: Expected | None) -> Any:
    """Choose the largest sheet to train on, or the only one with a model's columns to score."""
    if expected is None:
        chosen = max(sheets, key=lambda one: one.height * one.width)
        reason = "the largest"
    else:
        counts = [_count_names(one, expected) for one in sheets]
        # The training sheet has the model's columns too, and perhaps more of them than new rows.
        fitting = [
            one for one, count in zip(sheets, counts, strict=True) if 2 * count >= max(counts)
        ]
        if len(fitting) > 1:
            raise ValueError(
                f"The sheets {listed([one.name for one in fitting])} could each hold the rows. "
                f"Choose one with {option('sheet')}."
            )
        chosen = fitting[0]
        reason = "which has the model's columns"
    others = listed([one.name for one in sheets if one is not chosen])
    warn(f"Reading the sheet {chosen.name!r}, {reason}, and not {others}. See {option('sheet')}.")
    return chosen


def _count_names(sheet: Any, expected: Expected) -> int:
    rows = [list(map(as_text, row)) for row in islice(sheet.iter_rows(), HEAD_ROWS)]
    return max(expected.count_names(rows))


def _typed(cell: Any) -> Any:
    """A workbook stores every number as a float, but an id or a label should not gain a ".0"."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell
