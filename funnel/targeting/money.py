"""What passing each stage earns and costs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from funnel.errors import OptionError, fold
from funnel.stages.model import Model
from funnel.stages.quadrature import Array
from funnel.tables.options import Assignments, as_list


@dataclass(frozen=True)
class Amount:
    option: str  # --value or --cost
    stage: int | None  # an equation's position; None is on contact
    expression: str


def parse_amounts(model: Model, goal: int, value: Assignments | float, cost: Assignments | float) -> list[Amount]:
    amounts = []
    for option, given, default in (("--value", value, goal), ("--cost", cost, None)):
        for text in map(str, as_list(given)):
            name, equals, expression = text.partition("=")
            is_stage = fold(name) in map(fold, model.stages) or re.fullmatch(r"\s*[^\W\d]\w*\s*", name)
            if equals and is_stage:
                amounts.append(Amount(option, equation_position(model, name.strip(), option), expression))
            else:
                amounts.append(Amount(option, default, text))
    return amounts


def stages_needed(goal: int, amounts: Sequence[Amount]) -> int:
    """How many equations it takes to reach the goal and every stage that earns or costs."""
    return 1 + max([goal, *(amount.stage or 0 for amount in amounts)])


def equation_position(model: Model, stage: str, option: str) -> int:
    position = model.stage_position(stage)
    if model.kind != "collapsed":
        return position
    if position < len(model.stages) - 1:
        raise OptionError(
            f"{option} {stage} needs a model of each stage, and a collapsed model knows only '{model.stages[-1]}'. "
            "Fit with --kind dependent."
        )
    return 0


def expected(
    amounts: Sequence[Amount], values: Sequence[Array], passing: Array, given: int | np.ndarray = 0
) -> tuple[Array, Array]:
    """Expected profit and expected cost. What stages already passed brought is past, and doesn't count."""
    earned, paid = np.zeros((2, *passing.shape[1:]))
    for amount, value in zip(amounts, values):
        chance = 1.0 if amount.stage is None else passing[amount.stage] * (amount.stage >= given)
        total = earned if amount.option == "--value" else paid
        total += chance * value
    return earned - paid, paid
