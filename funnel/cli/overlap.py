from typing import Annotated, Any

import typer

from funnel.cli.options import DEPTHS, FORMAT, SOURCE, many, one, with_options
from funnel.cli.printing import print_call

Lists = Annotated[
    list[str], typer.Argument(metavar="LISTS", help="Two or more lists or scored tables: files, or FILE:TABLE.")
]
OWN = {
    "id": many("COL", "The column that identifies a row. Default: the first list's."),
    "order": one("COL", "The column that ranks the lists, highest first. Default: as `funnel score` ranks."),
    "data": one("DATA", "The table they were drawn from, to show how those on only one list differ."),
}


@with_options(DEPTHS, OWN, FORMAT, SOURCE)
def command(lists: Lists, **options: Any) -> None:
    """Measure how far lists agree."""
    print_call("overlap", lists, **options)
