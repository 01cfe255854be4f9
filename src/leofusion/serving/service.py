"""What the server has its model do."""

from collections.abc import Sequence
from typing import NotRequired, cast

from ..configuration.configuration_v3fusion import Kind
from ..pipelines.answer_position import probes
from ..pipelines.member_vlm import VlmMember
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from ..pipelines.results import FieldsResult, Result
from ..processing.pictures import open_pictures
from ..processing.questions import Row
from .batching import Job


class ExplainedResult(Result):
    """With the team's members that were not consulted, and for a LEO each image's (rows, columns) of tiles."""

    skipped: list[str]
    tiles: NotRequired[list[tuple[int, int]]]


class Service:
    """Loads every member that can be asked, so that no request waits for one or finds it missing.

    Attributes:
        chat_member: A lone model, which can hold a conversation. `None` for an ensemble, which answers questions.
    """

    def __init__(self, vqa: V3FusionPipeline, locale: str | None = None) -> None:
        self.vqa = vqa
        self.locale = locale or vqa.defaults.get("locale")
        vqa.check_settings(vqa.defaults | {"locale": self.locale}, has_choices=False)
        for slot in vqa.slots.values():
            slot.warm_up(probes())
        self.chat_member = _lone_vlm(vqa)

    def answer(self, jobs: Sequence[Job[Row, ExplainedResult | FieldsResult]]) -> None:
        """Each job gets one event: its result or its error."""
        results = self.vqa.answer_rows((job.task for job in jobs), locale=self.locale)
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, Exception) or "fields" in result:
                job.send(cast("Exception | FieldsResult", result))
            else:
                job.send(self._explained(job.task, result))

    def _explained(self, row: Row, result: Result) -> ExplainedResult:
        kind: Kind = "choice" if "probabilities" in result else "open"
        consulted = {*result["members"], *result.get("failed", ())}
        skipped = [name for name in self.vqa.tasks[kind].team if name not in consulted]
        explained: ExplainedResult = {**result, "skipped": skipped}
        if self.chat_member and self.chat_member.model.config.model_type == "leo":
            explained["tiles"] = _tile_grids(self.chat_member, row, kind)
        return explained


def _lone_vlm(vqa: V3FusionPipeline) -> VlmMember | None:
    if len(vqa.slots) != 1 or vqa.model.config.tasks:
        return None
    (slot,) = vqa.slots.values()
    # Not `isinstance`: a checkpoint's copy of the class is another class.
    return cast("VlmMember", slot.member) if hasattr(slot.member, "runner") else None


def _tile_grids(leo: VlmMember, row: Row, kind: Kind) -> list[tuple[int, int]]:
    image_processor = leo.prompts.processor.image_processor
    max_tiles = leo.config.choice_tiles if kind == "choice" else leo.config.open_tiles
    sizes = [(picture.height, picture.width) for picture in open_pictures(row["images"])]
    return image_processor.tile_grids(sizes, max_tiles or image_processor.max_tiles, image_processor.tile_budget)
