"""The options of a screen, from a call or from the text of a formula."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from funnel.errors import OptionError, find, refuse
from funnel.tables import cells
from funnel.tables.options import as_list, whole_number

_PATTERNS = ("max_size", "max_patterns", "negate", "order")
# The options that each learner takes.
LEARNERS = {
    "docmp": (*_PATTERNS, "complexity", "market", "time_limit"),
    "lad": _PATTERNS,
}


@dataclass(frozen=True)
class Settings:
    by: str | None = None
    learner: str = "docmp"
    max_size: int | None = None
    max_patterns: int | None = None
    complexity: float | None = None  # γc
    market: float | None = None  # γM
    negate: bool | None = None
    order: dict[str, list[str]] = field(default_factory=dict)
    time_limit: float | None = None
    seed: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any], seed: int) -> "Settings":
        known = [one.name for one in fields(cls) if one.name != "seed"]
        given = {find(name, known, "option of screen"): value for name, value in options.items() if value is not None}
        learner = given["learner"] = find(str(given.get("learner", "docmp")), list(LEARNERS), "learner")
        for name in [name for name in known[2:] if name in given and name not in LEARNERS[learner]]:
            refuse(f"does not apply to --learner {learner}", **{name: True})
        if "by" not in given:
            refuse("needs --by, since a population's rule has no market to be drawn to", market=given.get("market"))
        for name in {"max_size", "max_patterns"} & set(given):
            value = int(given[name]) if str(given[name]).isdecimal() else given[name]
            given[name] = whole_number(value, _flag(name), 1)
        for name, most in (("complexity", math.inf), ("market", 1), ("time_limit", math.inf)):
            if name in given:
                given[name] = _amount(given[name], name, most)
        if "negate" in given:
            if (word := str(given["negate"]).lower()) not in cells.YES + cells.NO:
                raise OptionError(f"negate= takes true or false, not '{word}'.")
            given["negate"] = word in cells.YES
        given["order"] = _orders(given.get("order"))
        return cls(**given, seed=seed)

    @property
    def most(self) -> int:
        return min(self.max_patterns or 1 << 30, 1 << 30)

    @property
    def pull(self) -> float:
        """γM. The default only breaks ties."""
        return 1e-3 if self.market is None else self.market


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _amount(value: Any, name: str, most: float) -> float:
    try:
        amount = float(value)
    except (TypeError, ValueError):
        amount = math.nan
    if not (0 <= amount <= most and math.isfinite(amount)):
        raise OptionError(
            f"{_flag(name)} takes a number {'from 0 to 1' if most == 1 else 'of 0 or more'}, not {value!r}."
        )
    return amount


def _orders(given: Any) -> dict[str, list[str]]:
    if isinstance(given, Mapping):
        return {name: own.split(",") if isinstance(own, str) else list(map(str, own)) for name, own in given.items()}
    orders = {}
    for text in map(str, as_list(given)):
        name, _, levels = text.partition("=")
        if not levels:
            raise OptionError(
                f"--order takes a column and its levels from low to high, as in size=S,M,L: not '{text}'."
            )
        orders[name.strip()] = levels.split("," if "," in levels else "<")
    return orders
