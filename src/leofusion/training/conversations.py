"""From the data reader's rows to the conversations that a LEO learns from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from ..data.cells import as_list, as_text
from ..data.columns import find_column
from ..processing.prompts import bind_images, choice_scoring, prompt_text
from ..processing.questions import Question

Row = Mapping[str, Any]

ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
# The line break that LLaVA's files put beside a marker goes with it: a chat template lays out images itself.
MARKER = re.compile(r"\n?<(?:image|video)>\n?")
SET_APART = re.compile(r"\A\s*(?:<(?:image|video)>\s*)+|(?:\n(?:<(?:image|video)> *)+)+(?:\n|\Z)")


class Unlabelled(ValueError):
    pass


@dataclass
class Conversation:
    """Each turn is a role and its parts: text, or the position of an image in `images`."""

    turns: list[tuple[str, list[str | int]]]
    images: list[Any]

    def messages(self) -> list[dict[str, Any]]:
        return [
            {
                "role": role,
                "content": [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts],
            }
            for role, parts in self.turns
        ]

    def images_as_read(self) -> list[Any]:
        return [self.images[part] for _, parts in self.turns for part in parts if isinstance(part, int)]


def whole_conversations(rows: Iterable[Row]) -> Iterator[Row]:
    """The reader gives a conversation once for each of its questions, as `<id>-0`, `<id>-1`, ...; this keeps one."""
    previous = None
    for row in rows:
        stem, _, number = str(row["id"]).rpartition("-")
        current = (stem, _turns_cell(row), row["group_id"])
        if not (current == previous and row["group_id"] and number in map(str, range(1, _count_questions(current[1])))):
            yield row
        previous = current


def _count_questions(cell: Any) -> int:
    try:
        return sum(role == "user" for role, _ in _read_turns(cell))
    except ValueError:  # the row itself reports it
        return 0


def conversation_of(row: Row) -> Conversation:
    if (turns := _turns_cell(row)) is not None:
        return _from_turns(_read_turns(turns), row["images"])
    question = Question.from_row(row)
    if not question.text.strip():
        raise ValueError("the question is empty")
    scoring = choice_scoring(question, "auto")
    prompt = bind_images(prompt_text(question, scoring), len(question.images))
    answer = _answer(question, lettered=scoring == "letters")
    return Conversation([("user", prompt), ("assistant", [answer])], list(question.images))


def _turns_cell(row: Row) -> Any:
    return row.get(find_column("conversations", list(row)) or "")


def _answer(question: Question, lettered: bool) -> str:
    """What a member is scored on: the letter as the prompt prints it, or the best reference."""
    row = question.row
    if question.choices is None and row["answers"]:
        credits = row["answer_scores"] or [Counter(row["answers"])[answer] for answer in row["answers"]]
        return row["answers"][credits.index(max(credits))]
    if question.choices is None or row["answer_index"] is None or not question.choices[row["answer_index"]].strip():
        raise Unlabelled("it has no answer")
    option = question.choices[row["answer_index"]]
    return LETTERS[question.options.index(option)] if lettered else option


def _read_turns(cells: Any) -> list[tuple[str, str]]:
    turns = []
    for cell in as_list(cells):
        if not isinstance(cell, Mapping):
            raise ValueError("each turn of a conversation needs `from` and `value`")
        speaker = as_text(cell.get("from") or cell.get("role")).lower()
        if speaker not in ROLES:
            raise ValueError(f"a turn is from {speaker!r}, which is none of {', '.join(ROLES)}")
        turns.append((ROLES[speaker], as_text(cell.get("value", cell.get("content")))))
    return turns


def _from_turns(turns: list[tuple[str, str]], images: list[Any]) -> Conversation:
    while turns and (turns[-1][0] != "assistant" or not turns[-1][1]):
        turns.pop()
    if not turns or ("assistant", "") in turns:
        raise Unlabelled("an answer is missing")
    if not (asked := [text for role, text in turns if role == "user"]):
        raise ValueError("the conversation has no question")
    bound = iter(_place_images(asked, len(images)))
    return Conversation([(role, next(bound) if role == "user" else [text]) for role, text in turns], images)


def _place_images(texts: list[str], count: int) -> list[list[str | int]]:
    """Each marker takes the next image, and a lone one takes all. Of too many, those within a sentence stay text."""
    pieces = [MARKER.split(text) for text in texts]
    if sum(len(own) - 1 for own in pieces) > count:
        pieces = [_split_where_set_apart(text) for text in texts]
    markers = sum(len(own) - 1 for own in pieces)
    if markers == 0:
        return [bind_images(text, count if number == 0 else 0) for number, text in enumerate(texts)]
    if markers != count and (markers > 1 or count == 0):
        raise ValueError(f"the conversation has {markers} image markers, but {count} images")
    runs = iter([[index] for index in range(count)] if markers == count else [list(range(count))])
    turns: list[list[str | int]] = [
        [own[0], *(part for text in own[1:] for part in (*next(runs), text))] for own in pieces
    ]
    return [[part for part in parts if part != ""] for parts in turns]


def _split_where_set_apart(text: str) -> list[str]:
    pieces, start = [], 0
    for run in SET_APART.finditer(text):
        pieces += [text[start : run.start()], *[""] * (run[0].count("<") - 1)]
        start = run.end()
    return [*pieces, text[start:]]
