"""Files that appear whole or not at all."""

import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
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
def _flushed(path: Path) -> Iterator[None]:
    """Have the file on the disk when the block ends. Flushing as it grows leaves little to wait for then."""

    def flush() -> None:
        with path.open("rb+") as file:
            os.fsync(file.fileno())

    def keep_flushing() -> None:
        while not done.wait(0.1):
            with suppress(FileNotFoundError):
                flush()

    with ThreadPoolExecutor(1) as helper:
        done = threading.Event()
        flushing = helper.submit(keep_flushing)
        try:
            yield
        finally:
            done.set()
    flushing.result()
    flush()


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` only if the block succeeds."""
    check_target(path, [])
    path = path.resolve()
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.partial")
    try:
        with reported(f"write {path}"):
            with _flushed(partial):
                yield partial
            if path.exists():  # a list that was kept private stays so
                partial.chmod(path.stat().st_mode)
            partial.replace(path)
    finally:
        for leftover in (partial, partial.with_name(f"{partial.name}.wal")):
            leftover.unlink(missing_ok=True)
