"""One sheet of an Excel workbook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from funnel.errors import DataError, OptionError, find, listed
from funnel.tables import layout
from funnel.tables.database import Connection, Stream, unique_name


def load(connection: Connection, path: Path, sheet: str | None) -> str:
    """Register the sheet with DuckDB. Returns what follows FROM."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [find(sheet, book.sheet_names, "sheet")] if sheet else book.sheet_names
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            used = [name for name in names if sheets[name].end is not None] or names[:1]
            if len(used) > 1:
                raise OptionError(f"{path} has several sheets: {listed(used)}. Choose one with --sheet.")
            rows = [row for row in sheets[used[0]].to_python() if any(cell != "" for cell in row)]
    except CalamineError as error:
        raise DataError(f"{path} is not a workbook that can be read: {error}") from error
    head = [[_text(cell) for cell in row] for row in rows[: layout.HEAD_ROWS]]
    position = layout.header_position(head)
    columns = [_column(cells[1:]) for cells in zip(*rows[position:])]
    stored = unique_name()
    connection.register(stored, Stream(pl.DataFrame({f"c{i}": column for i, column in enumerate(columns)})))
    return layout.tidy(connection, stored, head[position])


def _text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _column(cells: Sequence[Any]) -> pl.Series:
    values = [cell for cell in cells if cell != ""]
    if values and all(type(value) in (int, float) for value in values):
        whole = all(abs(value) < 2**53 and value == int(value) for value in values)
        return pl.Series([None if cell == "" else cell for cell in cells], dtype=pl.Float64).cast(
            int if whole else float
        )
    return pl.Series([_text(cell) or None for cell in cells], dtype=pl.String)
