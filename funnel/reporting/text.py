"""Sections for a terminal."""

import shutil
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from funnel.reporting.cells import plain, readable
from funnel.results import Section


def _table(header: list[tuple[str, bool]], rows: list[list[str]], width: int) -> list[str]:
    """Figures and ids are never cut. Only a last column of prose wraps, and a wide table runs past the edge."""
    names = [name for name, _ in header]
    widths = [max(map(cell_len, column)) for column in zip(names, *rows)]
    indent = sum(widths[:-1]) + 2 * len(widths) - 2
    if not header[-1][1] and len(header) > 1:
        widths[-1] = min(widths[-1], max(24, width - indent))
    lines = []
    for row in (names, ["-" * size for size in widths], *rows):
        last, *rest = textwrap.wrap(row[-1], widths[-1]) if cell_len(row[-1]) > widths[-1] else [row[-1]]
        cells = [
            " " * (size - cell_len(cell)) + cell if is_figure else cell + " " * (size - cell_len(cell))
            for cell, size, (_, is_figure) in zip([*row[:-1], last], widths, header)
        ]
        lines += ["  ".join(cells).rstrip(), *(" " * indent + line for line in rest)]
    return lines


def as_text(sections: Sequence[Section]) -> str:
    width = min(shutil.get_terminal_size().columns, 120)
    parts = []
    for section in sections:
        header, rows = readable(section)
        lines = _table(header, rows, width) if rows else []
        bullet = "- " if section.title and not rows else ""
        for line in section.lines:
            lines += textwrap.wrap(
                plain(line), width, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
            )
        lines += section.code
        if lines:
            parts.append("\n".join([plain(section.title), *lines] if section.title else lines))
    return "\n\n".join(parts)
