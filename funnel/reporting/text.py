"""Sections for a terminal."""

import itertools
import re
import shutil
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells

from funnel.reporting.cells import plain, readable
from funnel.results import Section

_NARROWEST = 18
_LONGEST_ID = 40


def _table(header: list[tuple[str, bool]], rows: list[list[str]], width: int) -> list[str]:
    """Long text wraps, but no figure does, nor an id in the first column. What is still too wide goes on below."""
    cells = list(zip([name for name, _ in header], *rows))
    widths = [max(map(cell_len, column)) for column in cells]
    least = [size if is_figure else min(size, _NARROWEST) for size, (_, is_figure) in zip(widths, header)]
    least[0] = max(least[0], min(_LONGEST_ID, max(cell_len(word) for cell in cells[0] for word in [*cell.split(), ""])))
    blocks = [[0]]
    for column in range(1, len(cells)):
        if sum(least[one] + 2 for one in blocks[-1]) + least[column] > width:
            blocks.append([0] * (least[0] + 2 + least[column] <= width))
        blocks[-1].append(column)
    lines = []
    for block in blocks:
        own = {one: widths[one] for one in block}
        for _ in range(sum(own.values()) + 2 * len(own) - 2 - width):
            own[max(block, key=lambda one: own[one] - least[one])] -= 1
        wrapped = [
            [_wrapped(cell, size) for cell in (cells[one][0], "-" * size, *cells[one][1:])] for one, size in own.items()
        ]
        for row in zip(*wrapped):
            for parts in itertools.zip_longest(*row, fillvalue=""):
                gaps = [" " * (size - cell_len(part)) for part, size in zip(parts, own.values())]
                padded = (gap + part if header[one][1] else part + gap for one, part, gap in zip(block, parts, gaps))
                lines.append("  ".join(padded).rstrip())
        lines.append("")
    return lines[:-1]


def _wrapped(cell: str, size: int) -> list[str]:
    if cell_len(cell) <= size:
        return [cell]
    lines = [""]
    words = (
        part
        for word in re.split(r"(?<= )", cell)
        for part in (re.split(r"(?<=[_(:])", word) if cell_len(word.rstrip()) > size else [word])
    )
    for part in (
        piece for word in words for piece in ([word] if cell_len(word.rstrip()) <= size else chop_cells(word, size))
    ):
        lines += [""] * (cell_len((lines[-1] + part).rstrip()) > size)
        lines[-1] += part
    return [line.rstrip() for line in lines]


def as_text(sections: Sequence[Section]) -> str:
    width = max(_LONGEST_ID, min(shutil.get_terminal_size().columns, 120))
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
