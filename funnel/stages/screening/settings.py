"""The options of a screen, from a call or from the text of a formula."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from funnel.errors import OptionError, find, refuse
from funnel.tables import cells
from funnel.tables.options import as_list, whole_number

_PATTERNS = ("max_size", "max_patterns", "negate", "order")
_PROGRAMME = ("complexity", "market", "time_limit")
# Each learner's module, and the options that it takes.
LEARNERS = {
    "docmp": ("docmp", *_PATTERNS, *_PROGRAMME),
    "lad": ("lad", *_PATTERNS),
    "tree": ("tree", *_PATTERNS),
    "hb-doc": ("hb_doc", *_PATTERNS),
    "hb-disjunctive": ("hb_subset",),
    "hb-conjunctive": ("hb_subset",),
    "hb-subset": ("hb_subset", "max_size"),
    "hb-additive": ("hb_additive",),
    "hb-q-compensatory": ("hb_additive", "q"),
    "mp-disjunctive": ("mp_subset", *_PROGRAMME),
    "mp-conjunctive": ("mp_subset", *_PROGRAMME),
    "mp-subset": ("mp_subset", "max_size", *_PROGRAMME),
    "mp-additive": ("mp_additive", "complexity", "market"),
    "mp-q-compensatory": ("mp_additive", "q", *_PROGRAMME),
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
    q: float | None = None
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
            if learner.startswith("hb-"):
                raise OptionError(f"--learner {learner} pools the rules of many customers, so it needs --by.")
            refuse("needs --by, since a population's rule has no market to be drawn to", market=given.get("market"))
        for name in {"max_size", "max_patterns"} & set(given):
            value = int(given[name]) if str(given[name]).isdecimal() else given[name]
            given[name] = whole_number(value, _flag(name), 1)
        for name, least, most in (
            ("complexity", 0, math.inf),
            ("market", 0, 1),
            ("time_limit", 0, math.inf),
            ("q", 1, math.inf),
        ):
            if name in given:
                given[name] = _amount(given[name], name, least, most)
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
    def has_patterns(self) -> bool:
        return "max_patterns" in LEARNERS[self.learner]

    @property
    def bound(self) -> float | None:
        """How many times as much one feature may matter as another."""
        return self.q or 4.0 if "q" in LEARNERS[self.learner] else None

    def subset_size(self, features: int) -> int | None:
        """S, where it is settled."""
        size = {"disjunctive": 1, "conjunctive": features}.get(self.learner[3:], self.max_size)
        if size and size > features and self.learner == "hb-subset":
            raise OptionError(f"--max-size {size} asks for more acceptable levels than the {features} features have.")
        return size

    def seconds(self, customers: int) -> float:
        return 8 + 0.02 * customers if self.time_limit is None else self.time_limit

    @property
    def pull(self) -> float:
        """γM. The default only breaks ties."""
        return 1e-3 if self.market is None else self.market


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _amount(value: Any, name: str, least: float, most: float) -> float:
    try:
        amount = float(value)
    except (TypeError, ValueError):
        amount = math.nan
    if not (least <= amount <= most and math.isfinite(amount)):
        raise OptionError(
            f"{_flag(name)} takes a number {'from 0 to 1' if most == 1 else f'of {least} or more'}, not {value!r}."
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
