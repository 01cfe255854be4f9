"""A folder of pictures as a table: flat, sorted into class folders, or described by a metadata file."""

import os
import posixpath
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .cells import Cell
from .columns import ALIASES, LABEL_NAMES, find_column, first_column
from .images import PICTURE_SUFFIXES
from .raw_table import RawTable, Record

SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"})
# What operating systems, Office, archivers and network drives leave among a user's files.
_LITTER = (".", "~$", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def is_litter(name: str) -> bool:
    return name.startswith(_LITTER)


def find_pictures(folder: Path) -> list[str]:
    """At any depth, as sorted POSIX paths from `folder`."""
    return sorted(_walk(folder, "", frozenset()))


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a link that leads back up
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_litter(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        elif entry.name.lower().endswith(PICTURE_SUFFIXES):
            yield prefix + entry.name


def read_pictures(folder: Path, pictures: Sequence[str], has_classes: bool) -> RawTable:
    """One record a picture. Those that lie beside the class folders have no label."""
    labels = _class_folders(pictures) if has_classes else {}
    classes = sorted(set(labels.values()))

    def scan(_: Collection[str]) -> Iterator[Record]:
        for picture in pictures:
            yield {"id": _printable(picture), "image": [os.path.join(folder, picture)], "label": labels.get(picture)}

    names = ["id", "image", "label"] if classes else ["id", "image"]
    return RawTable(names, scan, folder, classes={"label": classes} if classes else {}, is_folder=True)


def described_pictures(metadata: RawTable, has_classes: bool) -> RawTable:
    """A `metadata.csv` or the like. The pictures' paths are its ids, and their folders its labels, if it has none."""
    column = find_column("file_name", metadata.names)
    if column is None:
        return metadata
    paths = [_posix(record.get(column)) for record in metadata.scan([column])]
    is_one_row_a_picture = all(paths) and len(set(paths)) == len(paths)
    needs_ids = is_one_row_a_picture and not first_column(("id", *ALIASES["id"]), metadata.names)
    is_labelled = first_column((*LABEL_NAMES, "question", *ALIASES["question"]), metadata.names)
    labels = _class_folders(paths) if has_classes and not is_labelled else {}
    added = ["id"] * needs_ids + ["label"] * bool(labels)

    def scan(names: Collection[str]) -> Iterator[Record]:
        records = metadata.scan([name for name in names if name not in added])
        for path, record in zip(paths, records, strict=False):
            cells = {"id": path, "label": labels.get(path)}
            yield {**record, **{name: cells[name] for name in added}}

    classes = {"label": sorted(set(labels.values()))} if labels else metadata.classes
    return replace(metadata, names=[*added, *metadata.names], scan=scan, classes=classes, is_folder=bool(labels))


def _class_folders(pictures: Sequence[str]) -> dict[str, str]:
    """Each picture's class: its folder at the first depth where the folders differ, or else its own folder."""
    folders = {posixpath.dirname(picture) for picture in pictures}
    nested = [folder.split("/") for folder in folders if folder]
    if not nested:
        return {}
    shared = len(os.path.commonprefix(nested))
    depth = min(shared, max(map(len, nested)) - 1)
    names = {"/".join(parts): _printable(parts[depth]) for parts in nested if len(parts) > depth}
    splits = sorted(name for name in set(names.values()) if name.casefold() in SPLITS)
    if len(splits) > 1:
        example = "/".join([*max(nested, key=len)[:depth], splits[-1]])
        raise ValueError(f"the folder holds the splits {', '.join(splits)}; name one, as in FOLDER/{example}")
    # macOS stores an accent apart from its letter.
    names = {folder: unicodedata.normalize("NFC", name).strip() for folder, name in names.items()}
    return {picture: names[folder] for picture in pictures if (folder := posixpath.dirname(picture)) in names}


def _posix(cell: Cell) -> str:
    return posixpath.normpath(cell.strip().replace("\\", "/")) if isinstance(cell, str) and cell.strip() else ""


def _printable(name: str) -> str:
    """A file's name need not be valid UTF-8, but an id and an option must be."""
    return os.fsencode(name).decode(errors="backslashreplace")
