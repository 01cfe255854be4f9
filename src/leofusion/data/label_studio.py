"""Label Studio's exports (JSON, JSON-MIN and CSV) as plain records of `id` or `image`, and `answer`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import parse_qs, unquote, urlsplit

from .cells import Cell, as_text
from .columns import ALIASES, first_column, preview
from .raw_table import Record

_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_TASK_COLUMNS = ("question", "choices", "sampling")
_IMAGE_KEYS = ("image", *ALIASES["image"], "captioning", "ocr", "url")
_ANSWER_KEYS = ("choice", "answer", "label", "caption", "transcription")  # as its templates name their controls
_UPLOADED = re.compile(r"(?:^|/)upload/(?:\d+/)?(?:[0-9a-f]{8}-|[0-9a-f]{32}-)?([^/]+)$")


def is_export(names: Sequence[str]) -> bool:
    return {"data", "annotations"} <= set(names) or {"annotation_id", "annotator"} <= set(names)


def plain_records(names: Sequence[str], records: Sequence[Record]) -> Iterator[Record]:
    """One for each annotation that gives an answer."""
    if "annotations" in names:
        for task in records:
            yield from _of_task(task)
        return
    answer_key = _answer_key(names)
    for record in records:
        # These forms put the task's own number in place of the data's `id`.
        yield _about(record) | {"answer": _only_answer(record.get(answer_key), record)}


def _of_task(task: Record) -> Iterator[Record]:
    try:
        about = _about(task["data"]) | {"id": task["data"].get("id")}
        for annotation in task.get("annotations") or ():
            if annotation.get("was_cancelled"):
                continue
            values = [result.get("value", {}) for result in annotation["result"]]
            picked = [choice for value in values for choice in value.get("choices", ())]
            typed = [text for value in values if isinstance(value.get("text"), list) for text in value["text"]]
            # Beside a choice, a text box is a comment.
            yield about | {"answer": _only_answer(picked or typed, task)}
    except KeyError, TypeError, AttributeError:
        raise ValueError(f"task {task.get('id')} is not as Label Studio exports it") from None


def _about(data: Record) -> dict[str, Cell]:
    image_key = first_column(_IMAGE_KEYS, list(data))
    image = image_path(as_text(data[image_key])) if image_key else None
    return {key: data.get(key) for key in _TASK_COLUMNS} | {"image": image}


def _answer_key(names: Sequence[str]) -> str:
    """The short forms do not say which keys are the task's data and which the annotation."""
    others = [name for name in names if name not in {*_BOOKKEEPING, *_TASK_COLUMNS, *_IMAGE_KEYS}]
    found = [name for name in others if name in _ANSWER_KEYS] or others
    if len(found) != 1:
        raise ValueError(f"cannot tell which of {preview(found or names)} is the label; export as JSON, in full")
    return found[0]


def _only_answer(cell: Cell, task: Record) -> Cell:
    if isinstance(cell, Mapping):
        cell = cell.get("choices") or cell.get("text")
    if not isinstance(cell, list):
        return cell
    if len(cell) > 1:
        raise ValueError(f"task {task.get('id')} has {len(cell)} answers in one annotation; a row takes one")
    return cell[0] if cell else None


def image_path(address: str) -> str:
    """What an address keeps of the picture's own path.

    Example:
        >>> image_path("/data/upload/3/1f0c9a2e-pear.jpg"), image_path("/data/local-files/?d=new/pear.jpg")
        ('pear.jpg', 'new/pear.jpg')
    """
    parts = urlsplit(address)
    if local := parse_qs(parts.query).get("d"):
        return local[0]
    path = unquote(parts.path)
    uploaded = _UPLOADED.search(path)
    return uploaded[1] if uploaded else path
