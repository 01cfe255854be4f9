"""What the long runs over a file share: their rows, their progress bar and their account of bad rows."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Protocol

from tqdm.auto import tqdm

from ..processing.questions import Row

logger = logging.getLogger("leofusion")


class Rows(Protocol):
    """A `QuestionTable`, or a part of one."""

    @property
    def extra_columns(self) -> list[str]: ...

    @property
    def states_images(self) -> bool: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Row]: ...


@dataclass
class Run:
    """Where the output is, how many rows the data had, and the reason for each row, by number, that failed."""

    path: Path
    rows: int
    failures: dict[int, str] = field(default_factory=dict)

    def fail(self, number: int, row_id: str | int, error: Exception | str) -> None:
        if number not in self.failures:
            self.failures[number] = f"Row {row_id}: {error}"
            logger.warning(self.failures[number])


def rows_to_ask(table: Rows) -> Iterator[Row]:
    """One row without an image is a question in text alone. A file without any has lost its images: say so."""
    for row in table:
        if not table.states_images:
            del row["images"]
        yield row


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file that a full disk stopped, which the system's own message does not."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OSError(f"Cannot write {path}: {reason}. Finished rows are kept; run it again to go on.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` in one step if all goes well."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        with writing(path), partial.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def shrinking(path: Path, stored: int, given: int) -> ValueError:
    return ValueError(
        f"{path} has {stored:,} rows, and this run would leave {given:,}. Give all the rows, or write elsewhere."
    )


def write_whole(file: BinaryIO, content: bytes) -> None:
    """To an unbuffered file, which leaves nothing to fail again on closing, but may take only a part at a time."""
    rest = memoryview(content)
    with writing(Path(file.name)):
        while rest:
            rest = rest[file.write(rest) :]


def progress(label: str, total: int, done: int = 0, shown: bool = True) -> tqdm:
    return tqdm(desc=label, total=total, initial=done, unit="row", smoothing=0, delay=0.5, disable=not shown)
