"""`lmms-eval --model leofusion`: an ensemble, a LEO or any single VLM as a model of that harness."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from string import ascii_uppercase as LETTERS
from typing import NoReturn, Unpack, cast

from accelerate import Accelerator
from lmms_eval.api.instance import Instance
from lmms_eval.api.model import lmms

from ..data.row_fingerprints import is_fitted
from ..modeling.heads import responses_of
from ..pipelines.member_vlm import VlmMember
from ..pipelines.pipeline_v3fusion import LIVE_BATCHES, PipelineSettings, windows
from ..pipelines.results import Result
from ..processing.questions import Question, Row, RowError, each_or_error
from ..records.runs import progress
from .asking import load_pipeline
from .harness_prompts import cut_at, numbered_from_one, row_of

DEFAULT_NEW_TOKENS = 128  # for a task that states none

logger = logging.getLogger("leofusion")


class HarnessModel(lmms):
    """
    Args:
        pretrained: An ensemble, a LEO or any Hub VLM; by default the packaged ensemble.
        verbatim: For a single model: generate from the task's own prompt, as the harness's other models do. By
            default the question is taken out of the prompt, and answered as `evaluate` would.
        settings: Those of `V3FusionPipeline`.
    """

    def __init__(
        self, pretrained: str | None = None, verbatim: bool = False, **settings: Unpack[PipelineSettings]
    ) -> None:
        super().__init__()
        batch_size = settings.get("batch_size", 1)  # the harness gives it as text
        if not str(batch_size).isdigit():
            raise ValueError(f"--batch_size must be a number for this model, not {batch_size!r}.")
        settings["batch_size"] = int(batch_size)
        self.vqa = load_pipeline(pretrained, **settings)
        self.verbatim = verbatim
        if verbatim and (len(self.vqa.slots) > 1 or self.vqa.model.config.tasks):
            raise ValueError("verbatim=True is for a single model: an ensemble's heads depend on our own prompts.")
        # The harness reads these when it shares the rows between several processes.
        self.accelerator = Accelerator()
        self.device = self.accelerator.device
        self._fitted = set(self.vqa.model.fitted_keys.tolist())
        self._fitted_asked = 0

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        """A question that fails is reported and answered with nothing, so that it does not cost the whole run."""
        responses = []
        with progress("leofusion", len(requests)) as bar:
            for request, response in zip(requests, self._responses(requests), strict=True):
                if isinstance(response, ValueError):
                    logger.warning("Row %s of %s: %s", request.doc_id, request.task_name, response)
                responses.append(cut_at(response, request.args[1].get("until")) if isinstance(response, str) else "")
                bar.update()
        if self._fitted_asked:
            logger.warning(
                "The ensemble was fitted on %d of these rows, and lmms-eval scores them.", self._fitted_asked
            )
        return responses

    def _responses(self, requests: Sequence[Instance]) -> Iterator[str | ValueError]:
        if not self.verbatim:
            for result in self.vqa.answer_rows(map(self._row, requests)):
                yield result if isinstance(result, ValueError) else _response(cast("Result", result))
            return
        for length, alike in groupby(requests, lambda request: request.args[1].get("max_new_tokens")):
            questions = (self.vqa.preprocess(self._row(request)) for request in alike)
            for window in windows(questions, lambda _: False, self.vqa.runtime.batch_size * LIVE_BATCHES):
                yield from each_or_error(partial(self._generate, length=length or DEFAULT_NEW_TOKENS), window)

    def _row(self, request: Instance) -> Row:
        prompt, _, doc_to_visual, doc_id, task, split = request.args
        images = doc_to_visual(self.task_dict[task][split][doc_id]) or []
        prompt = numbered_from_one(prompt, len(images))
        if self.verbatim:
            return {"question": prompt, "images": images}
        row = row_of(prompt, images)
        self._fitted_asked += is_fitted(row, self._fitted)
        return row

    def _generate(self, questions: list[Question], length: int) -> Sequence[str | RowError]:
        (slot,) = self.vqa.slots.values()
        member = slot.member
        if isinstance(member, VlmMember):
            tiles = slot.config.open_tiles
            prompts = [member.prompts.encode(question, question.text, tiles) for question in questions]
            return responses_of(member.respond(prompts, length))
        # BLIP is always given the question as it is.
        return [output if isinstance(output, RowError) else output.text or "" for output in slot.consult(questions)]

    def loglikelihood(self, requests: Sequence[Instance]) -> NoReturn:
        raise ValueError("leofusion answers only tasks whose output_type is generate_until.")

    generate_until_multi_round = loglikelihood


def _response(result: Result) -> str:
    return result["answer"] or "" if result["answer_index"] is None else LETTERS[result["answer_index"]]
