"""What the server has its model do."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from ..pipelines.answer_position import probes
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from ..processing.pictures import open_picture
from .batching import Job
from .replies import write_replies


class Service:
    """Loads every member that can be asked, so that no request waits for one or finds it missing."""

    def __init__(self, vqa: V3FusionPipeline) -> None:
        self.vqa = vqa
        list(vqa.answer_windows([]))  # refuses a budget that cannot be met
        for slot in vqa.slots.values():
            slot.warm_up(probes())
        alone = next(iter(vqa.slots.values())).member if len(vqa.slots) == 1 and not vqa.model.config.tasks else None
        # A lone model can hold a conversation. An ensemble answers questions.
        self.speaker: Any = alone if hasattr(alone, "runner") else None

    def answer(self, jobs: Sequence[Job]) -> None:
        """Each task is a row, and gets one event: its result or its error."""
        for job, result in zip(jobs, chain.from_iterable(self.vqa.answer_windows(j.task for j in jobs)), strict=True):
            job.send(result if isinstance(result, Exception) else result | self._explanation(job.task, result))

    def converse(self, jobs: Sequence[Job]) -> None:
        write_replies(self.speaker, jobs)

    def _explanation(self, row: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, Any]:
        kind = "choice" if "probabilities" in result else "open"
        asked = {*result["members"], *result.get("failed", ())}
        explanation: dict[str, Any] = {"skipped": [name for name in self.vqa.tasks[kind].team if name not in asked]}
        if self.speaker and self.speaker.model.config.model_type == "leo":
            spec, images = self.speaker.config, self.speaker.prompts.processor.image_processor
            limit = getattr(spec, f"{kind}_tiles") or images.max_tiles
            sizes = [open_picture(image).size for image in row["images"]]
            explanation["tiles"] = images.tile_grids([size[::-1] for size in sizes], limit, images.tile_budget)
        return explanation
