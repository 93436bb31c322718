from typing import Any

from funnel.cli.messages import call
from funnel.cli.options import FORMAT, ModelFile, with_options
from funnel.cli.printing import print_result


@with_options(FORMAT)
def command(model: ModelFile, **options: Any) -> None:
    """Show a saved model."""
    print_result(call("show", model), options.get("format"))
