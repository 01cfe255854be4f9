"""From the data reader's rows to the conversations that a LEO learns from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from statistics import mode
from string import ascii_uppercase as LETTERS
from typing import NotRequired, TypedDict

from ..data.cells import Cell
from ..data.columns import find_column
from ..data.conversations import ROLES, Turn, read_turns
from ..processing.pictures import ImageSource
from ..processing.prompts import bind_images, choice_scoring, prompt_text
from ..processing.questions import Question, Row, cells

type Part = str | int  # text, or the position of an image

# The line break that LLaVA's files put beside a marker goes with it: a chat template lays out images itself.
MARKER = re.compile(r"\n?<(?:image|video)>\n?")
SET_APART = re.compile(r"\A\s*(?:<(?:image|video)>\s*)+|(?:\n(?:<(?:image|video)> *)+)+(?:\n|\Z)")


class Unlabelled(ValueError):
    """The row has no answer to learn from."""


class ContentBlock(TypedDict):
    type: str
    text: NotRequired[str]


class ChatMessage(TypedDict):
    role: str
    content: list[ContentBlock]


@dataclass
class TrainingConversation:
    """Each turn is a role and its parts: text, or the position of an image in `images`."""

    turns: list[tuple[str, list[Part]]]
    images: list[ImageSource]

    def messages(self) -> list[ChatMessage]:
        """As a chat template takes them."""
        return [ChatMessage(role=role, content=[_block(part) for part in parts]) for role, parts in self.turns]

    def with_pages(self, documents: Sequence[Sequence[ImageSource]]) -> TrainingConversation:
        """With each image's pages, which `documents` has, in its place."""
        starts = list(accumulate(map(len, documents), initial=0))

        def paged(part: Part) -> Sequence[Part]:
            return range(starts[part], starts[part + 1]) if isinstance(part, int) else [part]

        turns = [(role, [page for part in parts for page in paged(part)]) for role, parts in self.turns]
        return TrainingConversation(turns, [page for pages in documents for page in pages])

    def reading_order(self) -> list[int]:
        """The positions of the images, as the turns show them."""
        return [part for _, parts in self.turns for part in parts if isinstance(part, int)]


def _block(part: Part) -> ContentBlock:
    return ContentBlock(type="text", text=part) if isinstance(part, str) else ContentBlock(type="image")


def whole_conversations(rows: Iterable[Row]) -> Iterator[Row]:
    """The reader gives a conversation once for each of its questions, as `<id>-0`, `<id>-1`, ...; this keeps one."""
    previous = None
    for row in rows:
        stem, _, number = str(row["id"]).rpartition("-")
        cell = _turns_cell(row)
        current = (stem, cell, row["group_id"])
        continues = current == previous and row["group_id"]
        is_later_question = continues and number in map(str, range(1, _count_questions(cell)))
        if not is_later_question:
            yield row
        previous = current


def _count_questions(cell: Cell) -> int:
    try:
        return sum(turn.role == "user" for turn in _checked_turns(cell))
    except ValueError:  # the row itself reports it
        return 0


def conversation_of(row: Row) -> TrainingConversation:
    """The row's turns, after its `system` message unless they open with one of their own."""
    conversation = _turns_of(row)
    system = cells(row).get("system")
    if system and conversation.turns[0][0] != "system":
        conversation.turns.insert(0, ("system", [system]))
    return conversation


def _turns_of(row: Row) -> TrainingConversation:
    """The row's own conversation, or else its question as a member is asked it, and its answer."""
    cell = _turns_cell(row)
    if cell is not None:
        return _from_turns(_checked_turns(cell), list(row["images"]))
    question = Question.from_row(row)
    if not question.text.strip():
        raise ValueError("the question is empty")
    scoring = choice_scoring(question, "auto")
    prompt = bind_images(prompt_text(question, scoring), len(question.images))
    answer = _answer(question, lettered=scoring == "letters")
    return TrainingConversation([("user", prompt), ("assistant", [answer])], list(question.images))


def _turns_cell(row: Row) -> Cell:
    return row.get(find_column("conversations", list(row)) or "")


def _answer(question: Question, lettered: bool) -> str:
    """What a member is scored on: the letter as the prompt prints it, or the best reference."""
    row = question.row
    if question.choices is None and row["answers"]:
        return _best_reference(row["answers"], row["answer_scores"])
    index = row["answer_index"]
    if question.choices is None or index is None or not question.choices[index].strip():
        raise Unlabelled("it has no answer")
    option = question.choices[index]
    return LETTERS[question.options.index(option)] if lettered else option


def _best_reference(answers: list[str], scores: list[float] | None) -> str:
    """The first with the highest score; without scores, with the most votes."""
    if scores:
        return answers[scores.index(max(scores))]
    return mode(answers)


def _checked_turns(cell: Cell) -> list[Turn]:
    turns = []
    for turn in read_turns(cell):
        if turn.role not in ROLES.values():
            raise ValueError(f"a turn is from {turn.role!r}, which is none of {', '.join(ROLES)}")
        turns.append(turn)
    return turns


def _from_turns(turns: list[Turn], images: list[ImageSource]) -> TrainingConversation:
    while turns and (turns[-1].role != "assistant" or not turns[-1].text):
        turns.pop()
    if not turns or Turn("assistant", "") in turns:
        raise Unlabelled("an answer is missing")
    asked = [turn.text for turn in turns if turn.role == "user"]
    if not asked:
        raise ValueError("the conversation has no question")
    prompts = iter(_place_images(asked, len(images)))
    return TrainingConversation([(role, next(prompts) if role == "user" else [text]) for role, text in turns], images)


def _place_images(texts: list[str], count: int) -> list[list[Part]]:
    """Each marker takes the next image, and a lone one takes all. Of too many, those within a sentence stay text."""
    split_texts = [MARKER.split(text) for text in texts]
    if _count_markers(split_texts) > count:
        split_texts = [_split_where_set_apart(text) for text in texts]
    markers = _count_markers(split_texts)
    if markers == 0:
        return [bind_images(text, count if number == 0 else 0) for number, text in enumerate(texts)]
    if markers != count and (markers > 1 or count == 0):
        raise ValueError(f"the conversation has {markers} image markers, but {count} images")
    images_per_marker = count // markers
    positions = iter(range(count))
    prompts = []
    for first, *others in split_texts:
        parts: list[Part] = [first]
        for text in others:
            parts += islice(positions, images_per_marker)
            parts.append(text)
        prompts.append([part for part in parts if part != ""])
    return prompts


def _count_markers(split_texts: list[list[str]]) -> int:
    return sum(len(pieces) - 1 for pieces in split_texts)


def _split_where_set_apart(text: str) -> list[str]:
    pieces = []
    start = 0
    for run in SET_APART.finditer(text):
        pieces.append(text[start : run.start()])
        markers = run[0].count("<")
        pieces += [""] * (markers - 1)
        start = run.end()
    return [*pieces, text[start:]]
