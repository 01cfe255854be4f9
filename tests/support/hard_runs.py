"""Runs `record` and `predict` in processes of their own, which can be killed or starved of disk or memory."""

import itertools
import multiprocessing
import os
import re
import resource
import signal
import sys
from pathlib import Path

import psutil
import pyarrow.parquet as pq

import leofusion
from tests.support.watched_member import Watched

# Forked from a server that has imported the package and run nothing, so each starts at once and has no threads.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["leofusion.inference.recording", "leofusion.inference.predicting", "pandas"])
WRITERS = (
    "journal.py",
    "member_journals.py",
    "record_files.py",
    "recording.py",
    "recorder.py",
    "predicting.py",
    "runs.py",
)


def in_process(function, *arguments):
    """The exit code, and what `function` returned, or its `OSError` as text."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_send, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        result = receiver.recv()
    except EOFError:
        result = None
    process.join()
    return process.exitcode, result


def _send(sender, function, arguments):
    try:
        sender.send(function(*arguments))
    except OSError as error:
        sender.send(str(error))


def run(command, data, folder):
    """Each member's questions in this run, and the rows that failed. A window is four or eight rows."""
    members = [Watched("first"), Watched("second")]
    if command == "record":
        done = leofusion.record(members, data, folder, batch_size=1)
    else:
        done = leofusion.predict(leofusion.V3FusionPipeline(members=members, batch_size=1), data, folder / "a.jsonl")
    return {member.name: member.asked for member in members}, done.failures


def output(command, folder):
    if command == "predict":
        return (folder / "a.jsonl").read_bytes()
    table = pq.read_table(folder / "records.parquet")
    return table.drop_columns(["first::seconds", "second::seconds"]).to_pylist(), table.schema.metadata


def journaled(folder):
    """By member, how many whole rows are on disk."""
    return {
        name: sum(len(re.findall(rb'(?m)^{"row".*\n', path.read_bytes())) for path in paths)
        for name in ("first", "second")
        for paths in [[*folder.glob(f"journals/{name}-*.jsonl"), *folder.glob("*.journal")]]
    }


def killed_at(step, command, data, folder):
    """Send itself SIGKILL before that line of the writing code is run. A run that ends gives the lines that it ran."""
    steps, lines = itertools.count(), []

    def trace(frame, event, _):
        name = frame.f_code.co_filename
        if event == "call":
            return trace if name.endswith(WRITERS) and "leofusion" in name else None
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        lines.append((Path(name).name, frame.f_code.co_name, frame.f_lineno))
        return trace

    sys.settrace(trace)
    run(command, data, folder)
    sys.settrace(None)
    return lines


def with_file_limit(size, command, data, folder):
    """The kernel takes a write up to the limit and refuses the rest, as it does on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    return run(command, data, folder)


def with_memory_limit(spare, command, data, folder):
    """Beyond what a first, small run has mapped: its libraries and their threads."""
    run(command, list(leofusion.read_questions(data, limit=1)), folder / "first")
    limit = psutil.Process().memory_info().vms + spare
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    return run(command, data, folder)
