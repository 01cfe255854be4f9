"""Finds a table's images where no column is called `image`: under another name, or within the text."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from .cells import Cell, is_blank
from .columns import ALIASES, KNOWN_NAMES, find_column, first_column, fold
from .conversations import ENCLOSED_PATH, take_images
from .images import looks_like_images
from .raw_table import FAULT, RawTable, Record

_SAMPLED_ROWS = 200
_KNOWN = ("images", "image", *ALIASES["image"], "decoded_image", "image_1")
# Such a column holds images even if its cells do not look it, as a URL without a suffix does not.
_TELLING_NAME = re.compile(r"(image|img|photo|picture|pic)s?(file)?(name|path|url|uri|link|file)?s?")
_IMG_ELEMENT = re.compile(r"""<img\s[^<>]{0,500}?\bsrc=["']([^"'<>]+)["'][^<>]*>""", re.IGNORECASE)
_ANY_TAG = re.compile(f"{ENCLOSED_PATH.pattern}|{_IMG_ELEMENT.pattern}", re.IGNORECASE)


def image_column(names: list[str], mapping: Mapping[str, str]) -> str | None:
    """The one that the user mapped, or that has a known name."""
    mapped = [mapping[ours] for ours in ("images", "image") if ours in mapping]
    free = [name for name in names if name not in mapping.values()]
    return first_column(filter(None, mapped), names) if mapped else first_column(_KNOWN, free)


def image_like_columns(raw: RawTable, taken: Collection[str]) -> list[str]:
    """Among the columns that mean nothing else, those whose cells are mostly pictures or their names."""
    excluded = KNOWN_NAMES | {fold(name) for name in taken}
    free = [name for name in raw.names if fold(name) not in excluded and "::" not in name]
    records = list(islice(raw.scan(free), _SAMPLED_ROWS)) if free else []
    filled = {name: [record[name] for record in records if not is_blank(record.get(name))] for name in free}
    found = [name for name, cells in filled.items() if sum(map(looks_like_images, cells)) > len(cells) / 2]
    named = [name for name, cells in filled.items() if cells and _TELLING_NAME.fullmatch(fold(name))]
    return [name for name in found if name in named] or found or named


def with_image_column(raw: RawTable, mapping: Mapping[str, str]) -> dict[str, str]:
    """The mapping, with `image` in it if the table's images are under a name of its own."""
    if mapping.keys() & {"image", "images"} or image_column(raw.names, mapping):
        return dict(mapping)
    found = image_like_columns(raw, mapping.values())
    if len(found) > 1:
        raise ValueError(
            f"the columns {found[0]!r} and {found[1]!r} both seem to name images; "
            f"pass --columns image={found[0]} for one, or --columns image= for none"
        )
    return {**mapping, "image": found[0]} if found else dict(mapping)


def with_inline_images(raw: RawTable, mapping: Mapping[str, str]) -> RawTable:
    """A row that has no other image gets those that its text or its messages hold.

    Beside an image column, HTML's `<img src=...>` stays text: the question is then about that code.
    """
    column = image_column(raw.names, mapping)
    if column is None and mapping.keys() & {"image", "images"}:
        return raw
    tags = ENCLOSED_PATH if column else _ANY_TAG
    text_column = find_column("conversations", raw.names)
    take = take_images
    if text_column is None and column is None:
        text_column = _question_with_tags(raw, mapping)
        take = _take_numbered
    if text_column is None:
        return raw
    target = column or "images"

    def scan(names: Collection[str]) -> Iterator[Record]:
        if target not in names:
            yield from raw.scan(names)
            return
        for record in raw.scan([name for name in raw.names if name in names or name == text_column]):
            try:
                text, images = take(record.get(text_column), tags) if is_blank(record.get(target)) else (None, [])
            except ValueError as error:
                yield {FAULT: str(error), **record}
            else:
                yield {**record, text_column: text, target: images} if images else record

    return replace(raw, names=list(dict.fromkeys([*raw.names, target])), scan=scan)


def _question_with_tags(raw: RawTable, mapping: Mapping[str, str]) -> str | None:
    wanted = [mapping["question"]] if "question" in mapping else ["question", *ALIASES["question"]]
    column = first_column(wanted, raw.names)
    if column is None:
        return None
    questions = (record.get(column) for record in raw.scan([column]))
    return column if any(isinstance(text, str) and _ANY_TAG.search(text) for text in questions) else None


def _take_numbered(cell: Cell, tags: re.Pattern[str]) -> tuple[Cell, list[Cell]]:
    """The question with `<image n>` for each tag, and the images."""
    images: list[Cell] = []

    def marker(tag: re.Match[str]) -> str:
        images.append(tag[tag.lastindex or 0])
        return f"<image {len(images)}>"

    return (tags.sub(marker, cell) if isinstance(cell, str) else cell), images
