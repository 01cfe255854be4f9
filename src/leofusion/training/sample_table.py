"""All the samples of a run, in memory-mapped files: the data is read as a stream, and never held whole."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched, islice
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
from datasets import Dataset, concatenate_datasets
from tqdm.auto import tqdm

from ..processing.assistant_turns import TemplateError
from ..processing.questions import Row
from .conversations import Unlabelled, conversation_of, whole_conversations
from .samples import Sample, SampleEncoder, TooLong
from .tiles import TiledImage

SCHEMA = pa.schema(
    {
        "number": pa.int64(),
        "skipped": pa.string(),
        "reason": pa.string(),
        "length": pa.int64(),
        "input_ids": pa.list_(pa.int32()),
        "supervised": pa.list_(pa.bool_()),
        "paths": pa.list_(pa.string()),
        "contents": pa.list_(pa.large_binary()),
        "digests": pa.list_(pa.string()),
        "max_tiles": pa.int32(),
        "fingerprint": pa.string(),
    }
)
SKIPS = {TooLong: "too long", Unlabelled: "unlabelled"}
ROWS_HELD = 32
FILLER = -1


class StoredSample(TypedDict, total=False):
    """A row of `SCHEMA`: a sample, or else the kind of skip and its `reason`. An image has a path or a content."""

    number: int
    skipped: str
    reason: str
    length: int
    input_ids: list[int]
    supervised: list[bool]
    paths: list[str | None]
    contents: list[bytes | None]
    digests: list[str]
    max_tiles: int
    fingerprint: str


def write_share(rows: Iterable[Row], encode: SampleEncoder, folder: Path, process: int, processes: int) -> None:
    """Encode this process's share of the rows, so that none waits while another decodes every image."""
    shown = tqdm(rows, desc="Reading", unit="row", disable=process > 0, delay=2, leave=False)
    own = islice(enumerate(whole_conversations(shown)), process, None, processes)
    stored = (_stored(number, row, encode) for number, row in own)
    with pa.ipc.new_stream(str(_path(folder, process)), SCHEMA) as writer:
        for batch in batched(stored, ROWS_HELD, strict=False):
            writer.write_batch(pa.RecordBatch.from_pylist(list(batch), SCHEMA))


def _path(folder: Path, process: int) -> Path:
    return folder / f"samples-{process}.arrow"


def _stored(number: int, row: Row, encode: SampleEncoder) -> StoredSample:
    try:
        sample = encode(conversation_of(row))
    except TemplateError:
        raise
    except ValueError as error:
        kind = SKIPS.get(type(error), "unusable")
        return StoredSample(number=number, skipped=kind, reason=f"row {row['id']}: {error}")
    learned = StoredSample(
        input_ids=sample.input_ids,
        supervised=sample.supervised,
        digests=[image.digest for image in sample.images],
        max_tiles=sample.images[0].max_tiles if sample.images else 0,
    )
    return learned | StoredSample(
        number=number,
        length=sample.length,
        paths=[image.source if isinstance(image.source, str) else None for image in sample.images],
        contents=[image.source if isinstance(image.source, bytes) else None for image in sample.images],
        fingerprint=hashlib.sha256(repr(learned).encode()).hexdigest()[:16],
    )


class SampleTable:
    """The usable samples in the data's order, however many processes wrote them. `FILLER` gives `None`."""

    def __init__(self, folder: Path, processes: int) -> None:
        table = concatenate_datasets([Dataset.from_file(str(_path(folder, process))) for process in range(processes)])
        columns = table.data.select(["number", "skipped", "reason", "length", "fingerprint"]).to_pandas()
        columns = columns.sort_values("number")
        kept = columns[columns.skipped.isna()]
        left_out = columns[columns.skipped.notna()]
        self.skipped: dict[str, int] = dict(Counter(left_out.skipped))
        examples = left_out.drop_duplicates("skipped")
        self.warnings = [
            f"{self.skipped[kind]:,} of {len(columns):,} rows are skipped as {kind} ({reason.rstrip('.')})"
            for kind, reason in zip(examples.skipped, examples.reason, strict=True)
        ]
        if kept.empty:
            raise ValueError(f"There is nothing to train on: {'; '.join(self.warnings) or 'the data has no rows'}.")
        self._table = table
        self._places = kept.index.to_numpy()
        self.lengths: np.ndarray = kept.length.to_numpy(dtype=np.int64)
        self.fingerprint = hashlib.sha256("".join(kept.fingerprint).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Sample | None:
        if index == FILLER:
            return None
        stored = self._table[int(self._places[index])]
        cells = zip(stored["paths"], stored["contents"], stored["digests"], strict=True)
        images = [TiledImage(path or content, digest, stored["max_tiles"]) for path, content, digest in cells]
        return Sample(stored["input_ids"], stored["supervised"], images, stored["length"])

    def images(self) -> Iterator[TiledImage]:
        """Every image of every sample, without its source."""
        for stored in self._table.select_columns(["digests", "max_tiles"]):
            yield from (TiledImage(b"", digest, stored["max_tiles"]) for digest in stored["digests"] or ())
