from typing import Any

from funnel.cli.options import FORMAT, SEED, WRITING, Argument, one, takes
from funnel.cli.printing import print_rows

DESIGN = Argument("design", "two-stage, three-stage, three-stage-independent or screening.")
OWN = {
    "rows": one("N", "How many rows. Default: 10,000.", kind=int),
    "rho": one("R", "The correlation of the two-stage design. Default: 0.5.", kind=float),
    "true_model": one("FILE", "Save the true model, which scores like a fitted one."),
}
SCREENING = {
    "rule": one(
        "NAME",
        "How customers screen: doc-S, subset-S (S is 1 to 4), disjunctive, conjunctive, "
        "compensatory or q-compensatory. Default: doc-2.",
    ),
    "layout": one("4x4|gps", "Four features of four levels (the default), or the 16 of the GPS study."),
    "customers": one("N", "How many customers. Default: 100.", kind=int),
    "profiles": one("N", "How many profiles each answers. Default: 32.", kind=int),
    "holdout": one("N", "Add this many new profiles, marked in a column `holdout`.", kind=int),
    "noise": one("P", "How often an answer goes against the rule. Default: 0.05.", kind=float),
    "stages": one("1|2|3", "With 2, `applied` follows `considered`; with 3, `bought` too.", kind=int),
}


@takes(DESIGN, OWN, SCREENING, SEED, WRITING, FORMAT)
def command(design: str, **options: Any) -> None:
    """Draw data from one of the papers' designs."""
    print_rows("simulate", design, **options)
