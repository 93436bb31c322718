"""Sections for a notebook."""

from collections.abc import Sequence
from html import escape

from funnel.reporting.cells import readable
from funnel.results import Section


def html_table(section: Section) -> str:
    header, rows = readable(section)
    sides = ["right" if is_figure else "left" for _, is_figure in header]
    lines = [
        "<tr>"
        + "".join(f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>' for cell, side in zip(row, sides))
        + "</tr>"
        for tag, row in (("th", [name for name, _ in header]), *(("td", row) for row in rows))
    ]
    return f"<table><thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>" if rows else ""


def as_html(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        table = html_table(section)
        if section.title and (table or section.lines or section.code):
            parts.append(f"<h4>{escape(section.title)}</h4>")
        parts += [table, *(f"<p>{escape(line)}</p>" for line in section.lines)]
        parts += [f"<pre>{escape(line)}</pre>" for line in section.code]
    return f"<div>{''.join(parts)}</div>"
