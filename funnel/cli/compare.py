from typing import Any

from funnel.cli.options import DATA, DEPTHS, FORMAT, METHOD, OUTCOMES, SEED, SOURCE, TRAINING, VARY, one, takes
from funnel.cli.printing import print_call

OWN = {
    "folds": one("N", "How many folds. Default: 5.", kind=int),
    "holdout": one("SQL", "Test on the rows that meet this condition, in place of folds."),
    "given": one("STAGE", "Also compare the lists of those who passed this stage."),
}


@takes(DATA, TRAINING, METHOD, OWN, DEPTHS, VARY, SEED, FORMAT, OUTCOMES, SOURCE)
def command(data: str | None = None, **options: Any) -> None:
    """Compare the dependent, independent and collapsed models."""
    print_call("compare", data, **options)
