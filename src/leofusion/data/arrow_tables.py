"""Parquet files, `datasets` objects and Hub data sets, read in small batches with their images left encoded."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from .raw_table import RawTable, Record

if TYPE_CHECKING:  # importing datasets takes seconds
    from datasets import Dataset, DatasetDict

HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:(?::([^:]*))?:([^:]*))?")
_BATCH_ROWS = 32


def read_parquet(path: Path) -> RawTable:
    schema = pq.read_schema(path)
    metadata = {key.decode(): value.decode(errors="replace") for key, value in (schema.metadata or {}).items()}
    classes = _class_labels(metadata, schema)

    def scan(names: Collection[str]) -> Iterator[Record]:
        # Without a buffer size, pyarrow reads a row group's images all at once.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=list(names) or schema.names[:1], use_threads=False):
                yield from _records(batch, classes)

    names = [name for name in schema.names if name != "__index_level_0__"]
    return RawTable(names, scan, path.parent, metadata, classes=classes)


def _class_labels(metadata: Mapping[str, str], schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each `ClassLabel` column, in a file that `datasets` wrote."""
    features = json.loads(metadata.get("huggingface", "{}")).get("info", {}).get("features") or {}
    integers = [field.name for field in schema if pa.types.is_integer(field.type)]
    kinds = {name: features[name] for name in integers if isinstance(features.get(name), dict)}
    return {name: kind["names"] for name, kind in kinds.items() if kind.get("_type") == "ClassLabel"}


def _records(batch: pa.Table | pa.RecordBatch, classes: Mapping[str, list[str]]) -> Iterator[Record]:
    """With each class by its name."""
    for record in batch.to_pylist():
        for name in classes.keys() & record.keys():
            record[name] = classes[name][record[name]] if record[name] in range(len(classes[name])) else None
        yield record


def read_dataset(dataset: Dataset | DatasetDict) -> RawTable:
    import datasets

    if isinstance(dataset, datasets.DatasetDict):
        if len(dataset) != 1:
            raise ValueError(f"choose one of the splits {', '.join(map(str, dataset))}")
        (dataset,) = dataset.values()
    classes = {name: kind.names for name, kind in dataset.features.items() if isinstance(kind, datasets.ClassLabel)}

    def scan(names: Collection[str]) -> Iterator[Record]:
        view = dataset.select_columns(list(names) or dataset.column_names[:1]).with_format("arrow")
        for batch in view.iter(_BATCH_ROWS):
            yield from _records(batch, classes)

    return RawTable(list(dataset.column_names), scan, classes=classes)


def read_hub(name: str, config: str | None, split: str | None) -> RawTable:
    import datasets

    try:
        dataset = datasets.load_dataset(name, config or None, split=split or None)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise ValueError(f"not a file, and it did not load from the Hub: {error}") from error
    if isinstance(dataset, datasets.DatasetDict) and len(dataset) > 1:
        example = ":".join(filter(None, (name, config, str(list(dataset)[-1]))))
        raise ValueError(f"choose one of the splits {', '.join(map(str, dataset))}, as in {example}")
    return read_dataset(dataset)
