"""A query built as a chain of SELECTs, in which a value that is used twice is computed once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from funnel.errors import OptionError
from funnel.tables import sql

_NAME = re.compile(r"\bv\d+\b")
_TEXT = re.compile(r"""'[^']*'|"[^"]*\"""")
_MOST_COLUMNS = 1_600  # PostgreSQL's limit is 1,664
_MOST_CHARACTERS = 4_000_000


def _reads(expression: str) -> list[str]:
    return _NAME.findall(_TEXT.sub("", expression))


@dataclass
class Layers:
    """Values are called v1, v2 and so on. Those at level 0 read the table, and each later level the one before."""

    values: dict[str, str] = field(default_factory=dict)
    levels: dict[str, int] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    joins: dict[int, list[tuple[list[str], str]]] = field(
        default_factory=dict
    )  # by level: further tables, and the JOIN
    size: int = 0

    def let(self, expression: str, level: int | None = None) -> str:
        if _NAME.fullmatch(expression):
            return expression
        if expression not in self.names:
            name = self.names[expression] = f"v{len(self.names) + 1}"
            self.values[name], self.levels[name] = expression, self.after(expression) if level is None else level
            self.grow(len(expression))
        return self.names[expression]

    def after(self, expression: str) -> int:
        return 1 + max((self.levels[name] for name in _reads(expression)), default=0)

    def join(self, value: str, tables: Sequence[str], clause: str) -> str:
        """A value from a JOIN. In `tables`, PREVIOUS is the level that it joins."""
        level = self.after(clause)
        self.joins.setdefault(level, []).append(
            ([one.replace(" PREVIOUS ", f" funnel_{level - 1} ") for one in tables], clause)
        )
        self.grow(sum(map(len, tables)))
        return self.let(value, level)

    def grow(self, characters: int) -> None:
        self.size += characters
        if self.size > _MOST_CHARACTERS:
            raise too_large(f"it would take over {_MOST_CHARACTERS:,} characters")

    def query(self, table: str, outputs: Mapping[str, str]) -> str:
        needed = {name for value in outputs.values() for name in _reads(value)}
        last, steps = max(map(self.levels.__getitem__, needed), default=0), list[str]()
        for level in range(last, -1, -1):
            own = [name for name in self.values if name in needed]
            if len(own) > _MOST_COLUMNS:
                raise too_large(f"one step needs {len(own):,} columns, and databases allow about {_MOST_COLUMNS:,}")
            selected = [f"{self.values[name]} AS {name}" if self.levels[name] == level else name for name in own]
            joins = self.joins.get(level, [])
            source = " ".join(
                [f"funnel_{level - 1}" if level else f"{table} AS funnel_source", *(clause for _, clause in joins)]
            )
            steps[:0] = [
                *(one for tables, _ in joins for one in tables),
                f"funnel_{level} AS (SELECT {', '.join(selected) or '1 AS v0'} FROM {source})",
            ]
            reads = [self.values[name] if self.levels[name] == level else name for name in own] + [
                clause for _, clause in joins
            ]
            needed = {name for one in reads for name in _reads(one)}
        return f"WITH {', '.join(steps)} SELECT {sql.aliased(outputs)} FROM funnel_{last}"


def too_large(reason: str) -> OptionError:
    return OptionError(
        f"The model is too large to export as SQL: {reason}. Stop at an earlier --goal, fit fewer terms or stages or "
        "with --kind independent, or use `funnel score`."
    )
