"""Charts, drawn by Matplotlib as SVG for notebooks and pages alike."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator

from funnel.reporting.cells import plain
from funnel.results import Chart

_WIDTH = 5.2  # inches
_ROW = 0.235
_COLOURS = ["#1f6fb2", "#d9730d", "#2e8b57", "#8e5bb5", "#c43c4e", "#6b7280", "#0e9aa7", "#a68a00"]
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.axisbelow": True,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "font.family": ["DejaVu Sans", "sans-serif"],
    "font.size": 8.5,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "svg.hashsalt": "funnel",
    "text.parse_math": False,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture(Figure):
    """A Matplotlib figure that a notebook shows with no further set-up."""

    def _repr_svg_(self) -> str:
        with _styled():
            self.savefig(
                text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
            )
        return text.getvalue()[text.getvalue().index("<svg") :]


def picture(charts: Sequence[Chart]) -> Picture:
    """The charts, one under the other."""
    panels = [_panels(chart) for chart in charts]
    heights = [[_height(chart, frame) for frame in own.values()] for chart, own in zip(charts, panels)]
    totals = [sum(own) + 0.35 for own in heights]
    with _styled():
        figure = Picture((_WIDTH, sum(totals)), layout="constrained")
        for part, chart, own, sizes in zip(
            figure.subfigures(len(charts), squeeze=False, height_ratios=totals)[:, 0], charts, panels, heights
        ):
            _draw(part, chart, own, sizes)
    return figure


def as_svg(chart: Chart, number: int) -> str:
    """For a page. `number` keeps its ids apart from those of the page's other charts."""
    text = picture([chart])._repr_svg_()
    text = re.sub(r"<[^>]*>", lambda tag: re.sub(r'( id="|href="#|url\(#)', rf"\1c{number}-", tag[0]), text)
    text = re.sub(r"<style.*?</style>| xmlns(:\w+)?=\"http://www.w3.org/[\w/]*\"", "", text, flags=re.DOTALL)
    return text.replace("<svg", f'<svg role="img" aria-label="{escape(plain(chart.title))}"', 1)


def _short(label: object, most: int = 34) -> str:
    """Both ends of a long name, since its level is at the end."""
    text = plain(str(label))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _groups(frame: pl.DataFrame, column: str | None) -> dict[str, pl.DataFrame]:
    if column is None:
        return {"": frame}
    return {str(key): own for (key,), own in frame.group_by(column, maintain_order=True)}


def _panels(chart: Chart) -> dict[str, pl.DataFrame]:
    return _groups(chart.frame, chart.panel)


def _height(chart: Chart, frame: pl.DataFrame) -> float:
    return 2.5 if chart.kind == "lines" else 0.75 + _ROW * frame[chart.y].n_unique()


def _number(percent: bool) -> FuncFormatter:
    return FuncFormatter(
        lambda value, _: f"{100 * value:.4g}%" if percent else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    )


def _draw(figure: FigureBase, chart: Chart, panels: dict[str, pl.DataFrame], heights: list[float]) -> None:
    figure.suptitle(textwrap.fill(plain(chart.title), 62), x=0.01, ha="left", fontsize=10, weight="bold")
    shared: Any = {"sharey" if chart.kind == "lines" else "sharex": chart.same_scale}
    for axes, (name, frame) in zip(
        figure.subplots(len(panels), squeeze=False, height_ratios=heights, **shared)[:, 0], panels.items()
    ):
        axes.set_title(_short(name, 50))
        {"lines": _lines, "bars": _bars, "intervals": _intervals, "map": _map}[chart.kind](axes, chart, frame)


def _lines(axes: Any, chart: Chart, frame: pl.DataFrame) -> None:
    lines, groups = [], _groups(frame, chart.series)
    for own in groups.values():
        along, few = own[chart.x].to_numpy(), len(own) <= 15
        lines += axes.plot(
            along,
            own[chart.y].to_numpy(),
            marker="o" if few else "",
            markersize=3.5,
            linewidth=1.6 if len(own) < 200 else 0.6,
        )
        if "lower" in own.columns:
            axes.fill_between(along, *own.select("lower", "upper").to_numpy().T, alpha=0.15, linewidth=0)
    if chart.diagonal:
        ends = [frame[chart.x].min(), frame[chart.x].max()]
        axes.plot(ends, ends, color="#9ca3af", linestyle="--", linewidth=1, zorder=0)
    if chart.mark:
        x, y, words = chart.mark
        axes.axvline(x, color=_COLOURS[1], linewidth=1)
        right = x > np.mean(axes.get_xlim())
        axes.annotate(
            words,
            (x, 0.06),
            xycoords=("data", "axes fraction"),
            xytext=(-5 if right else 5, 0),
            textcoords="offset points",
            ha="right" if right else "left",
            color=_COLOURS[1],
        )
        axes.plot([x], [y], "o", color=_COLOURS[1])
    if chart.series:
        axes.legend(lines, [_short(name) for name in groups], ncols=1 + (len(groups) > 4))
    for axis, column, label in ((axes.xaxis, chart.x, chart.x_label), (axes.yaxis, chart.y, chart.y_label)):
        axis.set_major_formatter(_number(column in chart.percent))
        axis.set_label_text(_short(column.replace("_", " ") if label is None else label, 48))
    axes.grid(axis="y")


def _rows(axes: Any, chart: Chart, labels: Sequence[object]) -> None:
    axes.set_yticks(range(len(labels)), map(_short, labels))
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params("y", length=0)
    if chart.kind != "map":
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(_number(chart.x in chart.percent))
        axes.set_xlabel(_short(chart.x.replace("_", " ") if chart.x_label is None else chart.x_label, 44))
        axes.grid(axis="x")


def _bars(axes: Any, chart: Chart, frame: pl.DataFrame) -> None:
    bars = axes.barh(range(len(frame)), frame[chart.x].fill_null(0).to_numpy(), 0.7)
    if "words" in frame.columns:
        axes.bar_label(bars, frame["words"].to_list(), padding=3)
        axes.margins(x=0.1 + 0.035 * max(map(len, frame["words"])))
    _rows(axes, chart, frame[chart.y].to_list())


def _intervals(axes: Any, chart: Chart, frame: pl.DataFrame) -> None:
    middle, lower, upper = frame.select(chart.x, "lower", "upper").cast(pl.Float64).to_numpy().T
    colours = np.where((lower <= 0) & (upper >= 0), "#9ca3af", np.where(middle > 0, *_COLOURS[:2]))
    axes.hlines(range(len(frame)), lower, upper, colours, linewidth=2)
    axes.scatter(middle, range(len(frame)), 18, colours, zorder=3)
    if chart.zero:
        axes.axvline(0, color="#6b7280", linewidth=0.8)
    _rows(axes, chart, frame[chart.y].to_list())


def _map(axes: Any, chart: Chart, frame: pl.DataFrame) -> None:
    """Shares from 0 to 1, in the column `value`."""
    across, down = (frame[one].unique(maintain_order=True).to_list() for one in (chart.x, chart.y))
    values = np.full((len(down), len(across)), np.nan)
    for x, y, value in frame.select(chart.x, chart.y, "value").rows():
        values[down.index(y), across.index(x)] = value
        axes.text(
            across.index(x),
            down.index(y),
            f"{value:.0%}",
            ha="center",
            va="center",
            color="white" if value > 0.6 else "#111827",
        )
    axes.pcolormesh(
        np.arange(len(across) + 1) - 0.5,
        np.arange(len(down) + 1) - 0.5,
        values,
        cmap="Blues",
        vmin=0,
        vmax=1.15,
        edgecolors="white",
    )
    axes.set_xticks(range(len(across)), [textwrap.fill(_short(one, 24), max(6, 34 // len(across))) for one in across])
    axes.tick_params("x", top=False, labeltop=True, labelbottom=False, length=0)
    axes.spines[:].set_visible(False)
    _rows(axes, chart, down)
