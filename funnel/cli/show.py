from typing import Any

from funnel.cli.options import FORMAT, ModelFile, with_options
from funnel.cli.printing import print_call


@with_options(FORMAT)
def command(model: ModelFile, **options: Any) -> None:
    """Show a saved model."""
    print_call("show", model, **options)
