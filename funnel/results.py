"""What all results share: they describe themselves once, as sections, and every view renders those."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Section:
    """`key` names the section in JSON. CSV shows the first frame marked `main`."""

    key: str
    title: str = ""
    frame: "pl.DataFrame | None" = None
    lines: tuple[str, ...] = ()
    main: bool = False
    shown: "pl.DataFrame | None" = None  # the part of the frame that a person sees, where that is not all
    code: tuple[str, ...] = ()  # lines to copy, which are never wrapped
    figures: dict[str, Any] | None = None  # for a program, what the lines say


class Result:
    __slots__ = ()

    def sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        from funnel.reporting.text import as_text

        return as_text(self.sections())

    def _repr_html_(self) -> str:
        from funnel.reporting.html import as_html

        return as_html(self.sections())
