"""Published layouts in which one record is not one question."""

import re
import string
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from ..processing.printed_options import split_options
from .cells import Cell, as_list
from .columns import ALIASES, find_column, first_column
from .conversations import read_turns
from .raw_table import FAULT, RawTable, Record

_LETTER_ANSWER = re.compile(r"(?:(?:The answer is|Answer:) )?\(?([A-Z])[.)]?")
_LEADING_OR_TRAILING_IMAGE = re.compile(r"^(?:<image>\s*)+|\n<image>$")
_LONGEST_INDEX = 64  # a longer cell in VLMEvalKit's `image` column is base64
_MMMU_ID = re.compile(r"(?:dev|validation|test)_(\w+)_\d+")


def messages_as_conversations(raw: RawTable) -> RawTable:
    """TRL and LLaMA-Factory call them `messages`. Beside a question, that is a column like any other."""
    column = find_column("messages", raw.names)
    if column is None or first_column(("conversations", "question", *ALIASES["question"]), raw.names):
        return raw

    def scan(names: Collection[str]) -> Iterator[Record]:
        for record in raw.scan([column if name == "conversations" else name for name in names]):
            yield {"conversations" if name == column else name: cell for name, cell in record.items()}

    return replace(raw, names=["conversations" if name == column else name for name in raw.names], scan=scan)


def flatten_layout(raw: RawTable) -> RawTable:
    """The table with one record per question; other layouts pass through."""

    def has(*names: str) -> bool:
        return all(find_column(name, raw.names) for name in names)

    if has("conversations") and not has("question"):
        return _expanded(raw, _llava_questions, ["id", "question", "hint", "choices", "answer", "group_id"], ())
    if has("questions") and not has("question"):
        first = next(raw.scan(raw.names), {}).get(find_column("questions", raw.names) or "")
        if isinstance(first, (list, tuple)) or str(first).startswith("["):
            return _expanded(raw, _ocrvqa_questions, ["id", "question", "answer", "group_id"], ("questions", "answers"))
    if {"question_id", "segment_id", "question", "answer"} <= set(raw.names):
        return _lingoqa(raw)
    if set(raw.names) == {"id", "image", "options", "answer", "subject"}:
        return _expanded(raw, _mmmu_pro_vision, ["question"], ())
    if set(raw.names) == {"id", "question_type", "ground_truth"}:
        return _expanded(raw, _mmmu_key, ["id", "question_type", "choices", "category"], ())
    if raw.text_only and has("index", "image"):
        return _vlmevalkit(raw)
    return raw


def _expanded(
    raw: RawTable, split: Callable[[Record, Cell], Iterator[Record]], added: list[str], used: Collection[str]
) -> RawTable:
    """`split(record, its id)` yields the `added` fields of each question. It sees those and `used` under our names."""
    spelling = {name: find_column(name, raw.names) for name in (*added, *used, "conversations")}
    theirs = {name for ours, name in spelling.items() if name and ours != "conversations"}

    def scan(names: Collection[str]) -> Iterator[Record]:
        wanted = [name for name in raw.names if name in names or name in spelling.values()]
        for number, record in enumerate(raw.scan(wanted)):
            record = {**record, **{ours: record.get(name) for ours, name in spelling.items() if name}}
            key = number if record.get("id") in (None, "") else record["id"]
            try:
                questions = list(split(record, key)) or [{"id": key, FAULT: "the row holds no question"}]
            except ValueError as error:
                questions = [{"id": key, FAULT: str(error)}]
            for question in questions:
                # A fault of the record itself says more than one that follows from it.
                yield {**question, **record} if FAULT in record else {**record, **question}

    return replace(raw, names=added + [name for name in raw.names if name not in theirs], scan=scan)


def _llava_questions(record: Record, key: Cell) -> Iterator[Record]:
    questions: list[str] = []
    answers: list[str] = []
    for turn in read_turns(record.get("conversations")):
        if turn.role == "user":
            questions.append(_LEADING_OR_TRAILING_IMAGE.sub("", turn.text))
            answers.append("")
        elif turn.role == "assistant" and answers:
            answers[-1] = turn.text
    for number, fields in enumerate(map(_with_options, questions, answers, strict=True)):
        if len(questions) == 1:
            yield {"id": key, **fields}
        else:
            yield {"id": f"{key}-{number}", "group_id": record.get("group_id") or key, **fields}


def _with_options(question: str, answer: str) -> Record:
    label = _LETTER_ANSWER.fullmatch(answer)
    parts = split_options(question)
    if parts is None or (answer and not label):
        return {"question": question, "answer": answer}
    return {**parts, "answer": label[1] if label else None}


def _mmmu_pro_vision(record: Record, key: Cell) -> Iterator[Record]:
    """MMMU-Pro's vision setting prints the question in the screenshot."""
    yield {"question": "Answer the question in the image."}


def _mmmu_key(record: Record, key: Cell) -> Iterator[Record]:
    """MMMU's answer key says which questions have options but not what they are, so letters stand for them."""
    letters = list(string.ascii_uppercase) if record.get("question_type") == "multiple-choice" else None
    subject = _MMMU_ID.fullmatch(str(key))
    yield {"choices": letters, "category": subject[1] if subject else None}


def _ocrvqa_questions(record: Record, key: Cell) -> Iterator[Record]:
    questions = as_list(record.get("questions"))
    answers = as_list(record.get("answers"))
    if answers and len(answers) != len(questions):
        raise ValueError(f"{len(questions)} questions but {len(answers)} answers")
    for number, question in enumerate(questions):
        answer = answers[number : number + 1]
        yield {"id": f"{key}-{number}", "question": question, "answer": answer, "group_id": key}


def _lingoqa(raw: RawTable) -> RawTable:
    """LingoQA repeats a question once per reference answer."""
    keys = ["question_id", "segment_id", "question"]

    def identity(record: Record) -> tuple[str, ...]:
        return tuple(str(record.get(key)) for key in keys)

    references = defaultdict(list)
    for record in raw.scan([*keys, "answer"]):
        references[identity(record)].append(record.get("answer"))

    def scan(names: Collection[str]) -> Iterator[Record]:
        unseen = dict(references)
        for record in raw.scan([name for name in raw.names if name in names or name in keys]):
            answers = unseen.pop(identity(record), None)
            if answers:
                yield {"group_id": record.get("segment_id"), **record, "answer": answers}

    return replace(raw, names=list(dict.fromkeys([*raw.names, "group_id"])), scan=scan)


def _vlmevalkit(raw: RawTable) -> RawTable:
    """VLMEvalKit stores a repeated image once; the other rows give the `index` of the row that has it."""
    index = find_column("index", raw.names) or "index"
    image = find_column("image", raw.names) or "image"
    cells = (record.get(image, "") for record in raw.scan(raw.names))
    shared = {cell for cell in cells if 0 < len(cell) <= _LONGEST_INDEX and "." not in cell}
    if not shared:
        return raw

    def scan(names: Collection[str]) -> Iterator[Record]:
        if image not in names:
            yield from raw.scan(names)
            return
        # On disk, so that memory does not grow with the number of images.
        with tempfile.TemporaryFile() as spill:
            places = {}
            for record in raw.scan(raw.names):
                if record.get(index) in shared and len(record.get(image, "")) > _LONGEST_INDEX:
                    offset = spill.tell()
                    size = spill.write(record[image].encode())
                    places[record[index]] = (offset, size)
            for record in raw.scan(names):
                if record.get(image) in places:
                    offset, size = places[record[image]]
                    spill.seek(offset)
                    record = {**record, image: spill.read(size).decode()}
                yield record

    return replace(raw, scan=scan)
