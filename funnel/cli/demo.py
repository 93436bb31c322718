from typing import Annotated, Any

import typer

from funnel.cli.options import SEED, with_options
from funnel.cli.printing import print_call


@with_options(SEED)
def command(folder: Annotated[str, typer.Argument(help="Where its files go.")] = "funnel-demo", **options: Any) -> None:
    """Fit and score a made-up campaign, and print the commands."""
    print_call("demo", folder, omit=("notices",), **options)
