"""`serve` under concurrent clients, some of which send nonsense or hang up, beside `predict` on the same rows."""

import asyncio
import json
import random
import subprocess
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import psutil
from answers import SETS
from commands import BIN
from huggingface_hub.utils import httpx
from timing import print_row, timed

from leofusion import Question, predict, read_questions
from leofusion.inference.asking import load_pipeline
from leofusion.pipelines.member_endpoint import data_url

CLIENTS, PORT, BATCH_ROWS = 32, 8932, 48
URL = f"http://127.0.0.1:{PORT}"
MALFORMED = [b"{", b'{"question": "What?"}', b'{"question": "What?", "image": "/no/such/file.png"}', b"[" * 10_000]


async def client(number: int, requests, deadline: float, log: list) -> None:
    """Logs each outcome with its time. One request in ten is malformed, and one in ten is abandoned."""
    dice, headers = random.Random(number), {"Content-Type": "application/json"}
    async with httpx.AsyncClient(base_url=URL, headers=headers, timeout=300) as http:
        while time.monotonic() < deadline:
            roll = dice.random()
            if roll < 0.1:
                response = await http.post("/v1/answer", content=dice.choice(MALFORMED))
                log.append((time.monotonic(), f"malformed: {response.status_code}", None, None))
                continue
            row, body = next(requests)
            try:
                response = await http.post(
                    "/v1/answer", content=body, timeout=dice.uniform(0.01, 2) if roll < 0.2 else 300
                )
                log.append((time.monotonic(), f"answered: {response.status_code}", row, response.json()))
            except httpx.TimeoutException:
                log.append((time.monotonic(), "hung up", None, None))


async def load(server: subprocess.Popen, requests, seconds: float) -> tuple[list, list[int], float]:
    start, log, memory = time.monotonic(), [], []
    clients = asyncio.gather(*(client(number, requests, start + seconds, log) for number in range(CLIENTS)))
    for _ in range(10):
        await asyncio.sleep(seconds / 10)
        memory.append(psutil.Process(server.pid).memory_info().rss >> 20)
    await clients
    return log, memory, start


def consulted(results) -> float:
    return sum(len(result["members"]) for result in results) / len(results)


def batch(vqa, rows: list[dict], numbers) -> tuple[float, dict[int, dict]]:
    with tempfile.TemporaryDirectory() as folder:
        seconds, run = timed(lambda: predict(vqa, [rows[n] for n in numbers], Path(folder, "answers.jsonl")))
        return seconds, dict(zip(numbers, map(json.loads, run.path.read_text().splitlines()), strict=True))


def under_load(arguments) -> None:
    vqa = load_pipeline(arguments.model, device=arguments.device)
    # One question an image, fitted on or not, so that neither side gains from its cache.
    warm_up, *rows = {row["image_id"]: row for row in read_questions(arguments.data / SETS["choice"])}.values()
    random.Random(0).shuffle(rows)
    vqa(warm_up, cascade=False)
    bodies = [
        json.dumps(
            {key: row[key] for key in ("question", "hint", "choices")}
            | {"image": data_url(Question.from_row(row).pictures[0], None)}
        )
        for row in rows
    ]
    # `predict` runs before and after, on the first and the last of the server's rows, as the machine's speed drifts.
    earlier, expected = batch(vqa, rows, range(BATCH_ROWS))
    command = [
        BIN / "leofusion",
        "serve",
        *filter(None, [arguments.model]),
        "--port",
        str(PORT),
        "--device",
        arguments.device,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if line.startswith("Serving"))
            time.sleep(1)
            log, memory, start = asyncio.run(load(server, cycle(enumerate(bodies)), arguments.minutes * 60))
        finally:
            server.terminate()
        print(server.stderr.read(), end="")
    answered = [(at, row, result) for at, outcome, row, result in log if outcome == "answered: 200"]
    later, expected_later = batch(vqa, rows, [row for _, row, _ in answered[-BATCH_ROWS:]])
    seconds, expected = earlier + later, expected | expected_later
    foreign = sum(
        len(result["probabilities"]) != len(rows[row]["choices"])
        or result["answer"] != rows[row]["choices"][result["answer_index"]]
        for _, row, result in answered
    )
    first = vqa.tasks["choice"].team[0]
    gaps = [
        max(
            abs(a - b)
            for a, b in zip(*(r["members"][first]["probabilities"] for r in (served, expected[row])), strict=True)
        )
        for _, row, served in answered
        if row in expected
    ]
    served = len(answered) / (answered[-1][0] - start)
    print(dict(Counter(outcome for _, outcome, *_ in log)), f"from {len(rows)} distinct images")
    print(f"Answers that are not of their request's options: {foreign}")
    print(f"The first member's probabilities differ from `predict`'s by at most {max(gaps):.3f}, on {len(gaps)} rows")
    print(f"The server's memory at each tenth of the run, MiB: {memory}")
    print_row("", "Answers a second", "Members consulted")
    print_row("`serve`", served, consulted([result for *_, result in answered]))
    print_row("`predict`", len(expected) / seconds, consulted(expected.values()))
