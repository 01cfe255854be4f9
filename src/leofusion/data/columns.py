"""Which of a source's columns holds what."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

# Our name, then the names that published data sets use for it, best first.
ALIASES = {
    "id": ("question_id", "qid", "pid", "index"),
    "images": (),
    "image": ("image_path", "image_url", "image_file", "image_paths", "file_name", "img"),
    "question": ("query", "prompt", "questions", "text"),
    "hint": ("context",),
    "choices": ("options",),
    "answer_index": ("correct_choice_idx", "answer_idx"),
    "answer_position": (),
    "answer_letter": (),
    "answer_text": (),
    "answer": ("correct_answer", "ground_truth", "multiple_choice_answer", "label"),
    "answers": ("direct_answers",),
    "answer_scores": (),
    "category": ("subject", "subfield"),
    "group_id": (),
    "image_id": (),
    "system": (),
    "answer_type": (),
    "locale": (),
    "field": (),
}
OPTIONAL_KEYS = ("system", "answer_type", "locale", "field")  # a row has them only if its source has such a column
STATED_LABELS = ("answer_index", "answer_position", "answer_letter", "answer_text")  # each says how it is read
CLASS_NAMES = ("labels", "class", "class_name", "class_label", "target")  # the label, where no column is a question
LABEL_NAMES = (
    *(name for ours in ("answer", "answers", *STATED_LABELS) for name in (ours, *ALIASES[ours])),
    *CLASS_NAMES,
)
ROW_KEYS = frozenset(ALIASES) | {"problem"}


def fold(name: str) -> str:
    """`Answer Index`, `answer-index` and `answerIndex` are one name."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


KNOWN_NAMES = frozenset(fold(name) for ours, others in ALIASES.items() for name in (ours, *others))


@dataclass(frozen=True)
class Columns:
    """A source's columns by what they hold.

    Attributes:
        named: Our name to the source's.
        options: One column for each option, such as A, B, C.
        image_slots: One column for each image, such as image_1, image_2.
        extra: The rest, which are passed through.
    """

    named: dict[str, str]
    options: list[str]
    image_slots: list[str]
    extra: list[str]

    @property
    def image_columns(self) -> list[str]:
        return [self.named[ours] for ours in ("images", "image") if ours in self.named] + self.image_slots


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    if wanted in names:
        return wanted
    found = [name for name in names if fold(name) == fold(wanted)]
    if len(found) > 1:
        raise ValueError(f"columns {found[0]!r} and {found[1]!r} could both be {wanted!r}; rename or map one")
    return found[0] if found else None


def first_column(wanted: Iterable[str], names: Sequence[str]) -> str | None:
    """The column for the first of `wanted` that has one."""
    for alias in wanted:
        name = find_column(alias, names)
        if name:
            return name
    return None


def _series(names: Sequence[str], prefixes: Sequence[str], suffixes: Sequence[str], at_least: int) -> list[str]:
    """The unbroken run of columns such as A, B, C or image_1, image_2."""
    for prefix in prefixes:
        run = []
        for suffix in suffixes:
            name = find_column(prefix + suffix, names)
            if name is None:
                break
            run.append(name)
        if len(run) >= at_least:
            return run
    return []


def preview(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def resolve_columns(names: Sequence[str], mapping: Mapping[str, str], classes: Sequence[str] = ()) -> Columns:
    """Give each column its meaning. `mapping` comes first; mapping a name to "" says that no column holds it.

    `classes` are the columns that hold one of a fixed set of names.
    """
    named = _mapped_columns(names, mapping)
    settled = _settled_names(mapping)
    free = [name for name in names if name not in named.values()]
    if "image" not in settled and "decoded_image" in free:  # MathVista's `image` is only a file name.
        named["image"] = "decoded_image"
        free.remove("decoded_image")
        settled.add("image")
    for ours, others in ALIASES.items():
        name = None if ours in settled else first_column((ours, *others), free)
        if name:
            named[ours] = name
            free.remove(name)
    if not named.keys() & {"question", "answer", "answers", *STATED_LABELS} and "answer" not in settled:
        name = first_column((*CLASS_NAMES, *(classes if len(classes) == 1 else ())), free)
        if name:
            named["answer"] = name
            free.remove(name)

    numbers = [str(number) for number in range(1, len(names) + 1)]
    options = []
    if "choices" not in named and "choices" not in settled:
        lettered = _series(free, ("", "option", "choice"), string.ascii_uppercase, at_least=2)
        options = lettered or _series(free, ("option", "choice"), numbers, at_least=2)
    slots = [] if "image" in settled else _series(free, ("image",), numbers, at_least=1)
    if not (named or options or slots):
        raise ValueError(f"no question or answer column among {preview(names)}; map them, as in question=NAME")
    extra = [name for name in free if name not in ROW_KEYS and name not in options and name not in slots]
    return Columns(named, options, slots, extra)


def _mapped_columns(names: Sequence[str], mapping: Mapping[str, str]) -> dict[str, str]:
    named = {}
    for ours, theirs in mapping.items():
        if ours not in ALIASES:
            raise ValueError(f"cannot map a column to {ours!r}; the names are {', '.join(ALIASES)}")
        if not theirs:
            continue
        name = find_column(theirs, names)
        if name is None:
            raise ValueError(f"no column {theirs!r} to read as {ours!r}; the columns are {preview(names)}")
        named[ours] = name
    return named


def _settled_names(mapping: Mapping[str, str]) -> set[str]:
    """Those of our names for which no column is looked for, because the user has spoken."""
    settled = set(mapping)
    if settled & {"image", "images"}:
        settled |= {"image", "images"}
    if any(mapping.get(ours) for ours in ("answer", *STATED_LABELS)):
        # A label that the user points at must not lose to one that merely has a known name.
        settled |= set(STATED_LABELS)
    return settled
