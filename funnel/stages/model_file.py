"""Opening a model file. It is data in a fixed schema, so a stranger's file can run nothing."""

import os
from pathlib import Path

import msgspec
import numpy as np

from funnel.errors import ModelFileError, fold
from funnel.stages.model import FORMAT_VERSION, Model
from funnel.tables import limits
from funnel.tables.terms import Clamp, Level, inputs, walk


class _Header(msgspec.Struct):
    format_version: int


def load(path: str | Path) -> Model:
    """Open a model that `Model.save` or `funnel fit -o` wrote."""
    try:
        if (size := Path(path).stat().st_size) > limits.MODEL_BYTES:
            raise ModelFileError(f"{path} has {size:,} bytes, and a model file may have {limits.MODEL_BYTES:,}.")
        content = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise ModelFileError(f"Could not open the model {path}: {error.strerror}.") from error
    try:
        version = msgspec.json.decode(content, type=_Header).format_version
    except (ValueError, RecursionError) as error:
        raise ModelFileError(
            f"{path} is not a funnel model, or is damaged: {error}. `funnel fit -o` writes one."
        ) from error
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format {version}, from a newer funnel; this one reads up to {FORMAT_VERSION}. Upgrade it."
        )
    try:
        model = msgspec.json.decode(content, type=Model)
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


def show(model: Model | str | Path) -> Model:
    """The model, which a terminal or notebook displays as its summary."""
    return as_model(model)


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
            require(sum(1 for _ in walk(piece.expression)) <= 4 * limits.EXPRESSION_SIZE, f"{piece.name} is too long")
            clamped = (node.of for node in walk(piece.expression) if isinstance(node, Clamp))
            require(
                not any(isinstance(node, Clamp) for one in clamped for node in walk(one)), f"{piece.name} is malformed"
            )
            require(
                all(node.codes for node in walk(piece.expression) if isinstance(node, Level)),
                f"{piece.name} has no level",
            )
            require(keys.issuperset(inputs(piece.expression)), f"{piece.name} reads an unknown column")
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
