from typing import Any

from funnel.cli.options import FORMAT, GOAL, MONEY, SOURCE, WEIGHT, Data, ModelFile, many, one, with_options
from funnel.cli.printing import print_call

OWN = {
    "change": many("COL=LEVEL", "A change; for a number also +=, -=, *= or /=. Default: all marginal effects."),
    "at": one("STAGE", "Apply it only from this stage on."),
    "goal": GOAL["goal"],
}


@with_options(OWN, MONEY, WEIGHT, FORMAT, SOURCE)
def command(model: ModelFile, data: Data = None, **options: Any) -> None:
    """Show what changing covariates would do."""
    print_call("influence", model, data, **options)
