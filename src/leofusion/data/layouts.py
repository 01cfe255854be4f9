"""Published layouts in which one record is not one question."""

import re
import string
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..processing.printed_options import split_options
from .cells import as_list, as_text
from .columns import find_column
from .raw_table import FAULT, RawTable, Record

_LETTER_ANSWER = re.compile(r"(?:(?:The answer is|Answer:) )?\(?([A-Z])[.)]?")
_MMMU_ID = re.compile(r"(?:dev|validation|test)_(\w+)_\d+")


def flatten_layout(raw: RawTable) -> RawTable:
    """The table with one record per question; other layouts pass through."""

    def has(*names: str) -> bool:
        return all(find_column(name, raw.names) for name in names)

    if has("conversations") and not has("question"):
        return _expanded(raw, _llava_turns, ["id", "question", "hint", "choices", "answer", "group_id"], ())
    if has("questions") and not has("question"):
        first = next(raw.scan(raw.names), {}).get(find_column("questions", raw.names) or "")
        if isinstance(first, (list, tuple)) or str(first).startswith("["):
            return _expanded(raw, _ocrvqa_questions, ["id", "question", "answer", "group_id"], ("questions", "answers"))
    if {"question_id", "segment_id", "question", "answer"} <= set(raw.names):
        return _lingoqa(raw)
    if set(raw.names) == {"id", "image", "options", "answer", "subject"}:
        # MMMU-Pro's vision setting prints the question in the screenshot.
        return _expanded(raw, lambda *_: iter([{"question": "Answer the question in the image."}]), ["question"], ())
    if set(raw.names) == {"id", "question_type", "ground_truth"}:
        return _expanded(raw, _mmmu_key, ["id", "question_type", "choices", "category"], ())
    if raw.text_only and has("index", "image"):
        return _vlmevalkit(raw)
    return raw


def _expanded(
    raw: RawTable, split: Callable[[Record, Any], Iterator[Record]], added: list[str], used: Collection[str]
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
                yield {**question, **record} if FAULT in record else {**record, **question}

    return replace(raw, names=added + [name for name in raw.names if name not in theirs], scan=scan)


def _llava_turns(record: Record, key: Any) -> Iterator[Record]:
    pairs: list[list[str]] = []
    for turn in as_list(record.get("conversations")):
        if not isinstance(turn, Mapping):
            raise ValueError("each turn of a conversation needs `from` and `value`")
        speaker, text = as_text(turn.get("from", turn.get("role"))), as_text(turn.get("value", turn.get("content")))
        if speaker.lower() in ("human", "user"):
            pairs.append([re.sub(r"^(?:<image>\s*)+|\n<image>$", "", text), ""])
        elif speaker.lower() in ("gpt", "assistant") and pairs:
            pairs[-1][1] = text
    for number, (question, answer) in enumerate(pairs):
        several = {"id": f"{key}-{number}", "group_id": record.get("group_id") or key} if len(pairs) > 1 else {}
        yield {"id": key, **several, **_with_options(question, answer)}


def _with_options(question: str, answer: str) -> Record:
    label, parts = _LETTER_ANSWER.fullmatch(answer), split_options(question)
    if parts is None or (answer and not label):
        return {"question": question, "answer": answer}
    return {**parts, "answer": label and label[1]}


def _mmmu_key(record: Record, key: Any) -> Iterator[Record]:
    """MMMU's answer key says which questions have options but not what they are, so letters stand for them."""
    letters = list(string.ascii_uppercase) if record.get("question_type") == "multiple-choice" else None
    yield {"choices": letters, "category": (subject := _MMMU_ID.fullmatch(str(key))) and subject[1]}


def _ocrvqa_questions(record: Record, key: Any) -> Iterator[Record]:
    questions, answers = as_list(record.get("questions")), as_list(record.get("answers"))
    if answers and len(answers) != len(questions):
        raise ValueError(f"{len(questions)} questions but {len(answers)} answers")
    for number, question in enumerate(questions):
        answer = answers[number : number + 1]
        yield {"id": f"{key}-{number}", "question": question, "answer": answer, "group_id": key}


def _lingoqa(raw: RawTable) -> RawTable:
    """LingoQA repeats a question once per reference answer."""
    keys = ["question_id", "segment_id", "question"]
    references = defaultdict(list)
    for record in raw.scan([*keys, "answer"]):
        references[tuple(str(record.get(key)) for key in keys)].append(record.get("answer"))

    def scan(names: Collection[str]) -> Iterator[Record]:
        unseen = dict(references)
        for record in raw.scan([name for name in raw.names if name in names or name in keys]):
            if answers := unseen.pop(tuple(str(record.get(key)) for key in keys), None):
                yield {"group_id": record.get("segment_id"), **record, "answer": answers}

    return replace(raw, names=list(dict.fromkeys([*raw.names, "group_id"])), scan=scan)


def _vlmevalkit(raw: RawTable) -> RawTable:
    """VLMEvalKit stores a repeated image once; the other rows give the `index` of the row that has it."""
    index, image = (find_column(name, raw.names) or name for name in ("index", "image"))
    cells = ((record.get(index, ""), record.get(image, "")) for record in raw.scan(raw.names))
    shared = {cell for _, cell in cells if 0 < len(cell) <= 64 and "." not in cell}
    if not shared:
        return raw

    def scan(names: Collection[str]) -> Iterator[Record]:
        if image not in names:
            yield from raw.scan(names)
            return
        with tempfile.TemporaryFile() as spill:
            places = {}
            for record in raw.scan(raw.names):
                if record.get(index) in shared and len(record.get(image, "")) > 64:
                    places[record[index]] = (spill.tell(), spill.write(record[image].encode()))
            for record in raw.scan(names):
                if place := places.get(record.get(image)):
                    spill.seek(place[0])
                    record = {**record, image: spill.read(place[1]).decode()}
                yield record

    return replace(raw, scan=scan)
