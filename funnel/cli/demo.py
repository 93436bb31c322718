from typing import Any

from funnel.cli.options import SEED, Argument, takes
from funnel.cli.printing import print_call


@takes(Argument("folder", "Where its files go. Default: funnel-demo.", required=False), SEED)
def command(folder: str = "funnel-demo", **options: Any) -> None:
    """Fit and score a made-up campaign, and print the commands."""
    print_call("demo", folder, omit=("notices",), **options)
