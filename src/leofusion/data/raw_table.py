"""What every source is turned into before its columns are given a meaning."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .cells import Cell

type Record = Mapping[str, Cell]

# A record holds its own fault under this key, so that one broken line does not stop the file.
FAULT = "\0fault"


@dataclass(frozen=True)
class RawTable:
    """Records under the source's own column names.

    `scan(names)` starts a new pass. It may leave out the columns that are not in `names`, which is how a columnar
    source is surveyed without touching its images. `classes` has the names of each column that holds one of a fixed
    set, such as a `ClassLabel`, and `is_folder` says that they are the names of folders.
    """

    names: list[str]
    scan: Callable[[Collection[str]], Iterator[Record]]
    folder: Path = field(default_factory=Path.cwd)
    metadata: dict[str, str] = field(default_factory=dict)
    text_only: bool = False
    classes: dict[str, list[str]] = field(default_factory=dict)
    is_folder: bool = False


def as_record(value: Cell) -> Record:
    if isinstance(value, Mapping):
        return value
    return {FAULT: f"the row is of type {type(value).__name__}, not an object with named fields"}


def table_of_records(records: Callable[[], Iterable[Cell]], folder: Path) -> RawTable:
    """A table over records that need not share their keys; `records` is called once a pass."""

    def scan(_: Collection[str]) -> Iterator[Record]:
        return map(as_record, records())

    names = {name: None for record in scan(()) for name in record if name != FAULT}
    return RawTable([name for name in names if isinstance(name, str)], scan, folder)
