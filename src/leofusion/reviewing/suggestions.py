"""The ensemble's answers, worked out in a thread while the person labels."""

import logging
import threading
from collections.abc import Mapping, Sequence
from itertools import batched

from ..data import QuestionTable
from ..inference.replaying import replaying
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from ..pipelines.results import Result
from ..processing.questions import Row

BATCH = 4  # small, so that the first suggestion comes soon, and so does the end after Ctrl-C

logger = logging.getLogger("leofusion")


class Suggestions:
    """Answers rows in the given order, and stays at most `look_ahead` rows ahead of the person.

    Attributes:
        results: By id, those that are ready.
    """

    def __init__(self, vqa: V3FusionPipeline, table: QuestionTable, rows: Mapping[str, Row], look_ahead: int) -> None:
        self.results: dict[str, Result] = {}
        self._vqa = vqa
        self._table = table
        self._rows = rows
        self._errors: dict[str, str] = {}
        self._outage: str | None = None
        self._room = threading.Semaphore(look_ahead)
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="suggestions", daemon=True)
        self._thread.start()

    def make_room(self) -> None:
        """One row has been dealt with, so one more may be answered."""
        self._room.release()

    def is_pending(self, row_id: str) -> bool:
        return row_id in self._rows and row_id not in self.results and not self.error(row_id)

    def error(self, row_id: str) -> str | None:
        return None if row_id in self.results else self._errors.get(row_id, self._outage)

    def close(self) -> None:
        self._is_closed = True
        self._room.release(BATCH)
        self._thread.join()

    def _run(self) -> None:
        try:
            with replaying(self._vqa, self._table):
                for ids in batched(self._rows, BATCH, strict=False):
                    for _ in ids:
                        self._room.acquire()
                    if self._is_closed or self._outage:
                        return
                    self._answer(ids)
        except Exception as error:  # Labelling goes on without suggestions, whatever stopped them.
            self._give_up(error)

    def _answer(self, ids: Sequence[str]) -> None:
        results = list(self._vqa.answer_rows(self._rows[row_id] for row_id in ids))
        for row_id, result in zip(ids, results, strict=True):
            if isinstance(result, Exception):
                self._errors[row_id] = str(result)
            elif "fields" in result:
                self._errors[row_id] = "The row has fields; a review is of one question."
            else:
                result["members"] = {}  # Most of a result's size, and not shown.
                self.results[row_id] = result
        outages = [result for result in results if isinstance(result, Exception) and result.is_outage]
        if len(outages) == len(results):
            self._give_up(outages[0])

    def _give_up(self, error: Exception) -> None:
        self._outage = str(error) or type(error).__name__
        logger.warning("No more suggestions: %s", self._outage)
