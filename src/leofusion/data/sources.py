"""From whatever the user points at to a raw table."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from .arrow_tables import HUB_ID, read_dataset, read_hub, read_parquet
from .json_files import read_json
from .raw_table import RawTable, Record, table_of_records
from .spreadsheets import read_delimited, read_xlsx

SUFFIXES = (".parquet", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx")


def open_source(source: object, mapped: Collection[str]) -> RawTable:
    """`mapped` holds the column names that the user gave, which help to find a spreadsheet's header."""
    if isinstance(source, (str, os.PathLike)):
        return _open_named(source, mapped)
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


def _open_named(source: str | os.PathLike[str], mapped: Collection[str]) -> RawTable:
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        import datasets

        return read_dataset(datasets.load_from_disk(str(path)))
    if path.is_dir():
        path = _data_file_in(path)
    suffix = path.suffix.lower()
    if not path.exists():
        hub = HUB_ID.fullmatch(source) if isinstance(source, str) and suffix not in SUFFIXES else None
        if hub is None:
            raise ValueError("no such file or folder")
        return read_hub(*hub.groups())
    if suffix == ".parquet":
        return read_parquet(path)
    if suffix == ".xlsx":
        return read_xlsx(path, mapped)
    if suffix in (".csv", ".tsv", ".txt"):  # Excel saves tab-separated text as .txt.
        return read_delimited(path, mapped)
    if suffix in SUFFIXES:
        return read_json(path)
    raise ValueError(f"cannot read {suffix or 'suffixless'} files; use one of {', '.join(SUFFIXES)}")


def _data_file_in(folder: Path) -> Path:
    for name in ("data.parquet", "records.parquet"):
        if (folder / name).is_file():
            return folder / name
    # Excel and macOS leave lock and resource files beside the real one.
    files = sorted(f for f in folder.iterdir() if f.suffix.lower() in SUFFIXES and not f.name.startswith((".", "~$")))
    if not files:
        raise ValueError(f"the folder holds no data file ({', '.join(SUFFIXES)})")
    if len(files) > 1:
        raise ValueError(f"the folder holds {len(files)} data files ({files[0].name}, {files[1].name}); name one")
    return files[0]
