"""One thread runs the model, on as many waiting requests at a time as make a good batch."""

import asyncio
import ctypes
import logging
import platform
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

TRIM_SECONDS = 10

logger = logging.getLogger("leofusion")


class Job[Task, Event]:
    """A request's work. `work` does the tasks of a batch of jobs, and sends each job its own events or its error."""

    def __init__(self, work: Callable[[Sequence[Job[Task, Event]]], None], task: Task) -> None:
        self.work = work
        self.task = task
        self.abandoned = False
        self.events: asyncio.Queue[Event | Exception] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def send(self, event: Event | Exception) -> None:
        """From the model's thread."""
        if not self.abandoned:
            self._loop.call_soon_threadsafe(self.events.put_nowait, event)


class Batcher:
    """Never waits for a batch to fill: requests gather while the model is busy with the last one."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._waiting: deque[Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="leofusion-model", daemon=True)

    def __enter__(self) -> Batcher:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, job: Job) -> None:
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()

    def abandon(self, job: Job) -> None:
        with self._changed:
            job.abandoned = True
            if job in self._waiting:
                self._waiting.remove(job)

    def _run(self) -> None:
        trimmed = time.monotonic()
        while jobs := self._next_batch():
            try:
                jobs[0].work(jobs)
            except Exception as error:
                logger.exception("A batch of requests failed.")
                for job in jobs:
                    job.send(RuntimeError(f"The model failed with {type(error).__name__}."))
            # glibc keeps the holes that tensors leave in its heap: about a megabyte for each request.
            if time.monotonic() > trimmed + TRIM_SECONDS and platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)
                trimmed = time.monotonic()

    def _next_batch(self) -> list[Job]:
        """The oldest job, and the next ones of its kind."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            jobs = [job for job in self._waiting if job.work == self._waiting[0].work][: self.size]
            for job in jobs:
                self._waiting.remove(job)
            return jobs
