from typing import Any

from funnel.cli.options import FORMAT, MODEL, takes
from funnel.cli.printing import print_call


@takes(MODEL, FORMAT)
def command(model: str, **options: Any) -> None:
    """Show a saved model."""
    print_call("show", model, **options)
