"""A frame as a person reads it: figures rounded, and columns that say nothing left off."""

import re
from typing import Any

import polars as pl

from funnel.results import Section

# Control characters in a customer's text could drive the terminal.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    return _CONTROL.sub(" ", text)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        if value == 0 or 0.001 <= abs(value) < 100:
            return f"{value:.4f}"
        return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.2e}"
    return "" if value is None else plain(str(value))


def readable(section: Section) -> tuple[list[tuple[str, bool]], list[list[str]]]:
    """Each column's name and whether it holds figures, and the rows as text."""
    frame = section.frame if section.shown is None else section.shown
    if frame is None or frame.is_empty():
        return [], []
    frame = pl.DataFrame([column for column in frame if column.null_count() < len(frame)])
    header = [(plain(column.name), column.dtype.is_numeric()) for column in frame]
    return header, [[_cell(value) for value in row] for row in frame.iter_rows()]
