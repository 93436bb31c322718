from typing import Any

from funnel.cli.messages import say_saved
from funnel.cli.options import DATA, FORMAT, METHOD, OUTCOMES, SEED, SOURCE, TRAINING, one, switch, takes
from funnel.cli.printing import print_call

OWN = {
    "output": one("FILE", "Save the model as JSON.", "--output", "-o"),
    "kind": one("dependent|independent|collapsed", "Which model. Default: dependent."),
    **METHOD,
    "robust": switch("Sandwich standard errors, with --method ml."),
    "cluster": one("COL", "Standard errors clustered by this column, with --method ml."),
    "sweeps": one("N", "The length of the chain, with --method saturated. Default: 10,000.", kind=int),
}


@takes(DATA, TRAINING, OWN, SEED, OUTCOMES, SOURCE, FORMAT)
def command(data: str | None = None, **options: Any) -> None:
    """Fit a model of the funnel."""
    print_call("fit", data, omit=("notices",), **options)
    say_saved(options.get("output"))
