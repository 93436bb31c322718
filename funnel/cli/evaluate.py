from typing import Any

from funnel.cli.options import FORMAT, GOAL, OUTCOMES, SOURCE, WEIGHT, Data, ModelFile, one, with_options
from funnel.cli.printing import print_call

OFFERS = {
    "versus": one("COL=LEVEL", "Add the realised gain over this baseline. COL must have been assigned at random."),
    "set": one("COL=LEVEL", "The offer to hold against the baseline."),
    "best": one("COL[=LEVELS]", "Hold each customer's best other level against it, which is the default."),
}


@with_options(GOAL, OFFERS, WEIGHT, FORMAT, OUTCOMES, SOURCE)
def command(model: ModelFile, data: Data = None, **options: Any) -> None:
    """Judge a model on labelled data."""
    print_call("evaluate", model, data, **options)
