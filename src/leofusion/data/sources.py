"""From whatever the user points at to a raw table."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .arrow_tables import HUB_ID, read_dataset, read_hub, read_parquet
from .columns import ALIASES, first_column
from .image_columns import image_like_columns
from .json_files import read_json
from .picture_folders import described_pictures, find_pictures, is_litter, read_pictures
from .raw_table import RawTable, Record, table_of_records
from .review_log import VERSION_KEY
from .spreadsheets import read_delimited, read_xlsx

SUFFIXES = (".parquet", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx")
_QUESTION_COLUMNS = [
    *(name for ours in ("question", "choices", "image", "images") for name in (ours, *ALIASES[ours])),
    *("conversations", "messages", "image_1"),
]


def open_source(source: object, mapped: Collection[str], has_classes: bool = True) -> RawTable:
    """`mapped` holds the column names that the user gave, which help to find a spreadsheet's header.

    Without `has_classes`, the folders that pictures lie in mean nothing.
    """
    if isinstance(source, (str, os.PathLike)):
        return _open_named(source, mapped, has_classes)
    # Importing datasets takes seconds, and nobody holds one of its objects without having imported it.
    if any(kind.__module__.startswith("datasets.") for kind in type(source).__mro__):
        import datasets

        if isinstance(source, (datasets.Dataset, datasets.DatasetDict)):
            return read_dataset(source)
    if hasattr(source, "iterrows"):
        source = _records_of_frame(source)
    if isinstance(source, (Mapping, bytes)) or not isinstance(source, Iterable):
        raise ValueError(f"expected a path, a Hub id, a Dataset or a list of dicts, not {type(source).__name__}")
    records = list(source)
    return table_of_records(lambda: records, Path.cwd())


def _records_of_frame(frame: Any) -> list[Record]:
    """A pandas DataFrame's rows, with `None` for each missing value."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _open_named(source: str | os.PathLike[str], mapped: Collection[str], has_classes: bool) -> RawTable:
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        import datasets

        return read_dataset(datasets.load_from_disk(str(path)))
    if path.is_dir():
        return _open_folder(path, mapped, has_classes)
    if not path.exists():
        hub = HUB_ID.fullmatch(source) if isinstance(source, str) and path.suffix.lower() not in SUFFIXES else None
        if hub is None:
            raise ValueError("no such file or folder")
        return read_hub(*hub.groups())
    return _open_file(path, mapped)


def _open_file(path: Path, mapped: Collection[str]) -> RawTable:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return read_parquet(path)
    if suffix == ".xlsx":
        return read_xlsx(path, mapped)
    if suffix in (".csv", ".tsv", ".txt"):  # Excel saves tab-separated text as .txt.
        return read_delimited(path, mapped)
    if suffix in SUFFIXES:
        return read_json(path)
    raise ValueError(f"cannot read {suffix or 'suffixless'} files; use one of {', '.join(SUFFIXES)}")


def _open_folder(folder: Path, mapped: Collection[str], has_classes: bool) -> RawTable:
    for name in ("data.parquet", "records.parquet"):
        if (folder / name).is_file():
            return read_parquet(folder / name)
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and not is_litter(file.name))
    metadata = [file for file in files if file.stem.lower() == "metadata"]
    pictures = find_pictures(folder)
    if pictures:
        files = _question_files(metadata, pictures, mapped) or _question_files(files, pictures, mapped)
    if len(files) > 1:
        raise ValueError(f"the folder holds {len(files)} data files ({files[0].name}, {files[1].name}); name one")
    if files:
        table = _open_file(files[0], mapped)
        return described_pictures(table, has_classes) if files[0] in metadata else table
    if not pictures:
        raise ValueError(f"the folder holds no data file ({', '.join(SUFFIXES)}) and no picture")
    return read_pictures(folder, pictures, has_classes)


def _question_files(files: Sequence[Path], pictures: Sequence[str], mapped: Collection[str]) -> list[Path]:
    """Without what else lies among pictures: their sidecars, answers that `predict` wrote, lists of labels."""
    sidecars = {*pictures, *(os.path.splitext(picture)[0] for picture in pictures)}
    others = [file for file in files if not Path(f"{file}.journal").exists()]
    if sum(file.stem in sidecars for file in others) > 1:
        others = [file for file in others if file.stem not in sidecars]
    return [file for file in others if _holds_questions(file, mapped)]


def _holds_questions(file: Path, mapped: Collection[str]) -> bool:
    try:
        raw = _open_file(file, mapped)
        return bool(first_column((*_QUESTION_COLUMNS, *filter(None, mapped)), raw.names) or _lists_pictures(raw))
    except ValueError as error:
        raise ValueError(f"{file.name}: {error}") from error


def _lists_pictures(raw: RawTable) -> bool:
    """What `review` wrote names pictures too, but only to label them."""
    return bool(image_like_columns(raw, ())) and VERSION_KEY not in raw.names
