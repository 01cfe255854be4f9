"""The rows that a review may ask about, held so that any of them can be shown at once."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ..data import QuestionTable
from ..data.row_lookup import file_name, has_label, id_text, image_address
from ..processing.pictures import ImageSource
from ..processing.questions import Row

logger = logging.getLogger("leofusion")


@dataclass(frozen=True, slots=True)
class Item:
    """A row, with its number in the data and its first picture's file name, if that has one."""

    row: Row
    number: int
    picture_name: str


def unlabelled_rows(table: QuestionTable, spool: Path) -> dict[str, Item]:
    """By id. Pictures that the data holds as bytes move to files in `spool`, so that memory stays small."""
    if not table.states_images:
        raise ValueError("The data has no pictures; name their column, as in --columns image=NAME.")
    items = {}
    ids = set()
    problems = []
    lists: dict[tuple[str, ...], list[str]] = {}  # one copy of a long list that all rows have
    for number, row in enumerate(table):
        row_id = id_text(row)
        if row_id in ids:
            raise ValueError(f"Row {row_id}: another row has the same id, so a label could not say which it means.")
        ids.add(row_id)
        if row["problem"]:
            problems.append(f"Row {row_id}: {row['problem']}")
        elif not has_label(row):
            items[row_id] = Item(row, number, file_name(image_address(row)))
            row["images"] = [_on_disk(image, spool / f"{number}-{n}") for n, image in enumerate(row["images"])]
            if row["choices"]:
                row["choices"] = lists.setdefault(tuple(row["choices"]), row["choices"])
    if problems:
        logger.warning("Left out %s rows that cannot be read. %s", f"{len(problems):,}", problems[0])
    if not items:
        advice = "To label them afresh, pass --columns answer=."
        raise ValueError(problems[0] if len(problems) == len(ids) else f"Every row has a label already. {advice}")
    return items


def _on_disk(image: ImageSource, path: Path) -> ImageSource:
    if not isinstance(image, bytes):
        return image
    path.write_bytes(image)
    return str(path)
