from typing import Any

from funnel.cli.options import FORMAT, GOAL, MONEY, SOURCE, VARY, WEIGHT, Data, ModelFile, one, with_options
from funnel.cli.printing import print_call

OWN = {"by": one("COL", "Find a target for each segment, within its own range."), "goal": GOAL["goal"]}


@with_options(VARY, OWN, MONEY, WEIGHT, FORMAT, SOURCE)
def command(model: ModelFile, data: Data = None, **options: Any) -> None:
    """Find the covariate levels with the best rate or profit."""
    print_call("target", model, data, **options)
