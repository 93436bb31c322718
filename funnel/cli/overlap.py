from typing import Any

from funnel.cli.options import DEPTHS, FORMAT, SOURCE, Argument, many, one, takes
from funnel.cli.printing import print_call

LISTS = Argument("lists", "Two or more lists or scored tables: files, or FILE:TABLE.", count=-1)
OWN = {
    "id": many("COL", "The column that identifies a row. Default: the first list's."),
    "order": one("COL", "The column that ranks the lists, highest first. Default: as `funnel score` ranks."),
    "data": one("DATA", "The table they were drawn from, to show how those on only one list differ."),
}


@takes(LISTS, DEPTHS, OWN, FORMAT, SOURCE)
def command(lists: list[str], **options: Any) -> None:
    """Measure how far lists agree."""
    print_call("overlap", lists, **options)
