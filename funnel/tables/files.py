"""Files that appear whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from funnel.errors import OptionError
from funnel.tables.database import reported


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    if not path.parent.is_dir():
        raise OptionError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.exists() and not path.is_file():
        raise OptionError(f"Cannot write {path}: it is not an ordinary file.")
    if path.exists() and any(path.samefile(source) for source in inputs):
        raise OptionError(f"{path} is an input, and is never overwritten. Choose another name.")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` only if the block succeeds."""
    check_target(path, [])
    path = path.resolve()
    partial = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        with reported(f"write {path}"):
            yield partial
            if path.exists():  # a list that was kept private stays so
                partial.chmod(path.stat().st_mode)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
