"""`funnel.simulate`: data whose true model is known."""

from dataclasses import replace as changed
from numbers import Real
from pathlib import Path

import polars as pl

from funnel.errors import OptionError, find, refuse
from funnel.studies.designs import DESIGNS
from funnel.tables.files import check_target
from funnel.tables.options import checked_seed, whole_number
from funnel.tables.writing import Destination, as_batches


def simulate(
    design: str = "two-stage",
    *,
    rows: int = 10_000,
    rho: float | None = None,
    seed: int = 0,
    true_model: str | Path | None = None,
    output: str | Path | None = None,
    into: str | None = None,
    database: str | Path | None = None,
    replace: bool = False,
) -> pl.DataFrame:
    """Draw from `two-stage`, `three-stage` or `three-stage-independent`. `true_model` is where to save the truth."""
    design = find(design, list(DESIGNS), "design")
    chosen, destination = DESIGNS[design], Destination(output, into, database, replace)
    if design != "two-stage":
        refuse("applies only to the two-stage design", rho=rho)
    elif rho is not None:
        if not (isinstance(rho, Real) and -1 < rho < 1):
            raise OptionError(f"--rho takes a correlation between -1 and 1, not {rho!r}.")
        chosen = changed(chosen, correlations=(float(rho),))
    destination.check(None)
    if true_model is not None:
        check_target(Path(true_model), [])
    frame = chosen.draw(whole_number(rows, "--rows", 1), checked_seed(seed))
    if destination:
        destination.write(as_batches(frame))
    if true_model is not None:
        chosen.true_model().save(true_model)
    return frame
