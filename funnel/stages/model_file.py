"""Opening a model file. It is data in a fixed schema, so a stranger's file can run nothing."""

import os
from pathlib import Path

import msgspec
import numpy as np

from funnel.errors import ModelFileError, fold
from funnel.stages.model import FORMAT_VERSION, Model, Screen
from funnel.tables import limits
from funnel.tables.columns import Rulebook
from funnel.tables.terms import Clamp, Level, Match, inputs, walk


class _Header(msgspec.Struct):
    format_version: int
    method: object = None


def load(path: str | Path) -> Model:
    """Open a model that `Model.save` or `funnel fit -o` wrote."""
    try:
        if (size := Path(path).stat().st_size) > limits.MODEL_BYTES:
            raise ModelFileError(f"{path} has {size:,} bytes, and a model file may have {limits.MODEL_BYTES:,}.")
        content = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise ModelFileError(f"Could not open the model {path}: {error.strerror}.") from error
    try:
        header = msgspec.json.decode(content, type=_Header)
    except (ValueError, RecursionError) as error:
        raise ModelFileError(
            f"{path} is not a funnel model, or is damaged: {error}. `funnel fit -o` writes one."
        ) from error
    if (version := header.format_version) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format {version}, from a newer funnel; this one reads up to {FORMAT_VERSION}. Upgrade it."
        )
    try:
        model = msgspec.json.decode(content, type=Screen if header.method == "screen" else Model)
        _verify(model)
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"The model {path} is damaged: {error}. Fit it again.") from error
    return model


def as_model(model: Model | str | Path) -> Model:
    if isinstance(model, str | os.PathLike):
        return load(model)
    if not isinstance(model, Model):
        raise ModelFileError(f"The first argument is a model or the path of one, not a {type(model).__name__}.")
    return model


def file_of(model: Model | str | Path) -> list[Path]:
    """The model's file, if it was given as one. It is an input, which no output may overwrite."""
    return [Path(model)] if isinstance(model, str | os.PathLike) else []


def show(model: Model | str | Path) -> Model:
    """The model, which a terminal or notebook displays as its summary."""
    return as_model(model)


def _is_sound(match: Match, model: Model) -> bool:
    books = [one for one in model.columns if isinstance(one, Rulebook) and one.key == match.book]
    rules = [match.rule, *(rule for book in books for rule in book.rules)]
    votes = [vote for rule in rules for vote in rule]
    return (
        len(books) == bool(match.book)
        and all(len({*book.customers}) == len(book.rules) > 0 and book.aspects == len(match.aspects) for book in books)
        and all(len(book.rules) in (len(one.customers) for one in model.screens) for book in books)
        and all(abs(sum(vote.share for vote in rule) - 1) < 1e-6 for rule in rules)
        and all(vote.share >= 0 for vote in votes)
        and all(0 <= one < len(match.aspects) for vote in votes for clause in vote.clauses for one in clause.aspects)
        and all(0 < b2 <= b1 < 1 for b1, b2 in ((match.b1, match.b2), match.fitted))
        and 0 <= match.average <= 1
    )


def _verify(model: Model) -> None:
    """What the schema cannot say: that the parts fit together."""

    def require(holds: object, what: str) -> None:
        if not holds:
            raise ValueError(what)

    stages = model.stages
    require(model.format_version >= 1, "its format is unknown")
    require(stages and len({*map(fold, stages)}) == len(stages) and all(stages), "its stages lack distinct names")
    modelled = stages[-1:] if model.kind == "collapsed" else stages
    require([equation.stage for equation in model.equations] == modelled, "its equations don't match its stages")
    require(model.kind != "dependent" or len(stages) <= limits.DEPENDENT_STAGES, "it has too many dependent stages")
    require(len(model.tallies) in (0, len(stages)), "its counts don't match its stages")
    require(all(0 <= count < 1e18 for tally in model.tallies for count in tally), "its counts are impossible")
    keys = {column.key for column in model.columns}
    require(len({*map(fold, keys)}) == len(model.columns), "it lists a column twice")
    require(all(0 <= column.known_after < len(stages) for column in model.columns), "a column names no stage")
    for equation in model.equations:
        require(len({*equation.names}) == len(equation.names), f"stage '{equation.stage}' has a term twice")
        require(all(term.pieces for term in equation.terms), f"stage '{equation.stage}' has an empty term")
        for piece in equation.pieces:
            nodes = list(walk(piece.expression))
            require(not any(isinstance(node, Match) for node in nodes[1:]), f"{piece.name} is malformed")
            if isinstance(piece.expression, Match):
                require(_is_sound(piece.expression, model), f"the rules of {piece.name} are malformed")
            else:
                require(len(nodes) <= 4 * limits.EXPRESSION_SIZE, f"{piece.name} is too long")
            clamped = (node.of for node in walk(piece.expression) if isinstance(node, Clamp))
            require(
                not any(isinstance(node, Clamp) for one in clamped for node in walk(one)), f"{piece.name} is malformed"
            )
            require(
                all(node.codes for node in walk(piece.expression) if isinstance(node, Level)),
                f"{piece.name} has no level",
            )
            require(keys.issuperset(inputs(piece.expression)), f"{piece.name} reads an unknown column")
    screens = [piece.name for one in model.equations for piece in one.pieces if isinstance(piece.expression, Match)]
    require(
        all(one.stage in stages and one.customers and "new offers" in one.rates for one in model.screens),
        "a screen is incomplete",
    )
    require(
        model.method != "screen" or (model.screens and screens == model.equations[0].names[1:] != []), "it has no rule"
    )
    size = model.spans[-1].stop + len(model.pairs)
    vectors = [model.point, *model.parameter_draws]
    sized = all(len(vector) == size for vector in (*vectors, *msgspec.structs.astuple(model.summary)))
    require(model.parameter_draws and sized, "its parameters don't match its terms")
    links = msgspec.structs.astuple(model.link_summary) if model.link_summary else ()
    require(all(len(figures) == len(model.pairs) for figures in links), "its links don't match its stages")
    parameters = np.array(vectors)
    require(np.abs(parameters).max() < 1e150, "a parameter is too large")
    lowest = np.linalg.eigvalsh(model.correlation_matrix(parameters)).min()
    require(
        lowest > -1e-15 and (np.abs(parameters[:, model.spans[-1].stop :]) < 1).all(), "its correlations are impossible"
    )
