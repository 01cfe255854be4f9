"""One list of options for all rows: the caller's, or the classes that the source names."""

from collections.abc import Sequence
from dataclasses import replace

from ..processing.questions import MAX_CHOICES
from .cells import as_text
from .columns import Columns, preview
from .labels import by_text
from .raw_table import RawTable

_NO_LABELS = "pass --columns answer= if they are not labels"


def checked_choices(choices: Sequence[str]) -> list[str]:
    """An empty list asks for open questions."""
    if isinstance(choices, str):
        raise ValueError(f"choices must be a list of options, not the text {choices[:60]!r}")
    texts = [as_text(choice) for choice in choices]
    if len(texts) > MAX_CHOICES:
        raise ValueError(f"{len(texts):,} options, over the limit of {MAX_CHOICES:,}")
    if texts and len(set(texts) - {""}) < 2:
        raise ValueError(f"only one choice, {max(texts)[:60]!r}; give two or more, with spaces between them")
    return texts


def settle_classes(
    raw: RawTable, columns: Columns, given: list[str] | None, is_open: bool
) -> tuple[Columns, list[str] | None]:
    """The options of all rows, if there are any, and the columns with a class read as an option's text."""
    label = columns.named.get("answer", "")
    classes = raw.classes.get(label)
    if not classes or "choices" in columns.named or columns.options:
        return columns, given or None
    is_lone_folder = raw.is_folder and len(classes) == 1
    others = {ours: theirs for ours, theirs in columns.named.items() if ours != "answer"}
    unknown = [name for name in classes if by_text(name, given) is None] if given else []
    if is_lone_folder and (unknown or not given):  # such as `images`
        return replace(columns, named=others), given or None
    if unknown and raw.is_folder:
        raise ValueError(
            f"the class folder {unknown[0]!r} is none of the choices {preview(given or ())}; "
            f"rename or move it, or {_NO_LABELS}"
        )
    if given is None and not is_open and "question" not in columns.named:
        if len(classes) > MAX_CHOICES:
            raise ValueError(f"{len(classes):,} classes, over the limit of {MAX_CHOICES:,}; {_NO_LABELS}")
        given = checked_choices(classes)
    elif unknown == classes:  # A `ClassLabel` may name letters or numbers.
        return columns, given
    return replace(columns, named={**others, "answer_text": label}), given or None
