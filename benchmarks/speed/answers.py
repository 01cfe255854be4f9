"""An ensemble beside plain loops over its members; and what a repeated image saves."""

import resource
from itertools import chain

import numpy as np
import torch
from plain import PlainMember
from timing import in_turns, print_row, timed

from leofusion import read_questions
from leofusion.data.row_fingerprints import is_fitted
from leofusion.evaluation.metrics import relaxed_accuracy
from leofusion.inference.asking import load_pipeline
from leofusion.pipelines.members import best_dtype
from leofusion.processing.answer_text import parse_choice

SETS = {"choice": "scienceqa", "open": "chartqa"}
TURN = 16  # rows
ABOUT_ANY_CHART = {
    "What kind of chart is this?": ["bar", "line", "pie"],
    "What is the main colour?": ["blue", "green", "orange", "grey"],
    "Does the chart show percentages?": ["yes", "no"],
    "What do the labels name?": ["years", "countries", "companies", "something else"],
    "How large is the highest value?": ["under 10", "10 to 100", "over 100"],
}


def unseen_rows(data, kind: str, vqa, count: int, seed: int = 0) -> list[dict]:
    """Not fitted on, and one an image, or the pipeline would gain from its cache."""
    seen, table = set(vqa.model.fitted_keys.tolist()), list(read_questions(data / SETS[kind]))
    rows = {}
    for row in (table[position] for position in np.random.default_rng(seed).permutation(len(table))):
        if len(rows) < count and row["image_id"] not in rows and not is_fitted(row, seen):
            rows[row["image_id"]] = row
    return list(rows.values())


def score(text: str, row: dict) -> float:
    return parse_choice(text, row["choices"]) == row["answer_index"] if row["choices"] else relaxed_accuracy(text, row)


def voted(members, batch_size: int):
    """The first member, which is the best, breaks ties."""
    return lambda rows: [
        max(said, key=said.count) for said in zip(*(m.generate(rows, batch_size) for m in members), strict=True)
    ]


def against_loops(arguments) -> None:
    vqa, device = load_pipeline(arguments.model, device=arguments.device), arguments.device
    for kind in arguments.kinds:
        rows, task = unseen_rows(arguments.data, kind, vqa, arguments.rows + 2), vqa.tasks[kind]
        warm_up, rows = rows[:2], rows[2:]
        vqa(warm_up, cascade=False)
        configs = [vqa.slots[name].config for name in sorted(task.team, key=lambda name: name != task.best_member)]
        team = [PlainMember(config, best_dtype(torch.device(device)), device) for config in configs]
        for member in team:
            member.generate(warm_up[:1], 1)
        trials = {size: timed(lambda: team[0].generate(rows[:8], size))[0] for size in (1, 4, 8)}  # noqa: B023
        size = min(trials, key=trials.get)
        print(f"{kind}: the plain loop's seconds for 8 rows, by batch size: {trials}")
        rivals = {
            "The pipeline": lambda rows: [result["answer"] for result in vqa(rows)],
            f"Every member, `generate` in batches of {size}": voted(team, size),
            "The best member alone, likewise": voted(team[:1], size),
        } | ({"The best member, one forward pass": team[0].letters} if kind == "choice" else {})
        turns = [rows[start : start + TURN] for start in range(0, len(rows), TURN)]
        seconds, said = in_turns(rivals, turns)
        # The slowest rival gets the first turn alone.
        slow = voted([PlainMember(config, torch.float32, device) for config in configs], 1)
        name = "Every member, float32, a row at a time"
        seconds[name], said[name] = zip(timed(lambda: slow(turns[0])))  # noqa: B023
        print_row(f"{len(rows)} rows", "Seconds a row", "Times ours", "Right", "Of")
        for name, times in seconds.items():
            texts, ours = list(chain(*said[name])), sum(seconds["The pipeline"][: len(times)])
            right = sum(map(score, texts, rows[: len(texts)], strict=True))
            print_row(name, sum(times) / len(texts), sum(times) / ours, int(right), len(texts))


def all_unseen(arguments) -> None:
    """A large input, which also shows whether the scores that the heads were fitted on still hold."""
    vqa = load_pipeline(arguments.model, device=arguments.device)
    seen = set(vqa.model.fitted_keys.tolist())
    rows = [row for row in read_questions(arguments.data / SETS["choice"], limit=300) if not is_fitted(row, seen)]
    seconds, results = timed(lambda: vqa(rows))
    right = np.array([result["answer_index"] == row["answer_index"] for result, row in zip(results, rows, strict=True)])
    scores = [result["score"] for result in results if result["score"] is not None]
    verified = np.array([result["verified"] for result in results])
    print_row(
        "Rows", "Seconds a row, loading included", "Members", "Accuracy", "Mean score", "Verified", "Wrong of those"
    )
    consulted = np.mean([len(result["members"]) for result in results])
    print_row(
        len(rows),
        seconds / len(rows),
        consulted,
        100 * right.mean(),
        100 * np.mean(scores),
        verified.sum(),
        (verified & ~right).sum(),
    )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


def one_image(arguments) -> None:
    """The same five questions either way, so that only the images differ."""
    vqa = load_pipeline(arguments.model, device=arguments.device)
    print_row("Five questions", "Seconds on five images", "On one image", "Times faster")
    for seed, kind in enumerate(arguments.kinds, start=10):
        charts = unseen_rows(arguments.data, "open", vqa, 1 + 6 * 4, seed)

        def ask(five, kind=kind):
            pairs = zip(five, ABOUT_ANY_CHART.items(), strict=True)
            return vqa(
                [
                    {"images": row["images"], "question": text, "choices": options if kind == "choice" else None}
                    for row, (text, options) in pairs
                ]
            )

        vqa(charts[0], cascade=False)
        rivals = {"five": lambda six, ask=ask: ask(six[:5]), "one": lambda six, ask=ask: ask(six[5:] * 5)}
        seconds, _ = in_turns(rivals, [charts[start : start + 6] for start in range(1, len(charts), 6)])
        five, one = (float(np.mean(seconds[name])) for name in rivals)
        print_row(kind, five, one, five / one)


def overhead(arguments) -> None:
    """All that the pipeline does outside its members, the decoding of images included."""
    vqa, inside = load_pipeline(arguments.model, device=arguments.device), []

    def counted(method):
        def call(*given):
            seconds, result = timed(lambda: method(*given))
            inside.append(seconds)
            return result

        return call

    for member in (slot.member for slot in vqa.slots.values()):
        for name in ("score_choices", "answer", "rate"):
            setattr(member, name, counted(getattr(member, name)))
    print_row("Overhead", "Percent of the members' time, in one call", "A row a call")
    for kind in arguments.kinds:
        rows, shares = unseen_rows(arguments.data, kind, vqa, 13, seed=2), []
        vqa(rows[0], cascade=False)
        for work in (lambda: vqa(rows[1:9]), lambda: list(map(vqa, rows[9:]))):  # noqa: B023
            inside.clear()
            shares.append(100 * (timed(work)[0] / sum(inside) - 1))
        print_row(kind, *shares)
