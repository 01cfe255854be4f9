"""A member's place in an ensemble. Whoever asks cannot tell whether the opinion was replayed or computed."""

import gc
import logging
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..configuration.member_spec import MemberSpec
from ..processing.opinions import Opinion
from ..processing.questions import Question
from .endpoint import Endpoint
from .endpoint_member import EndpointMember
from .image_cache import ImageCache
from .local_loading import load_member
from .recorded_outputs import as_opinion, form_of, recorded_output, replay
from .results import reason_of
from .runtime import Runtime
from .windows import each_or_error

MOST_LOGGED = 20  # reasons for one member's failures

logger = logging.getLogger("leofusion")


class Seat:
    """Replays the rows that hold the member's column, and loads its model when the first other row arrives.

    Attributes:
        is_as_fitted: Whether what runs here is what the ensemble was calibrated with.
        column_form: "logits" or "probabilities", where the whole of the column to replay has been seen.
    """

    def __init__(
        self, spec: MemberSpec, runtime: Runtime, member: Any = None, endpoint: Endpoint | None = None
    ) -> None:
        self.spec, self.runtime, self._member, self.endpoint = spec, runtime, member, endpoint
        self.cache = ImageCache()
        self.is_as_fitted = True
        self.column_form: str | None = None
        self._live_form: str | None = None
        self._logged: set[str] = set()

    @property
    def own_member(self) -> Any:
        """The caller's object, if that is what sits here. Any other member can be loaded again."""
        return None if self.spec.model or self.endpoint else self._member

    @property
    def can_run(self) -> bool:
        return any(source is not None for source in (self._member, self.endpoint, self.spec.model))

    @property
    def can_rate(self) -> bool:
        """Known without loading it."""
        return not self.endpoint and (self.spec.model is not None or hasattr(self._member, "rate"))

    @property
    def server_has_changed(self) -> bool:
        """Whether its endpoint's latest reply named another model than it did when it was recorded."""
        reported = self._member.dialect.reported_model if self.endpoint and self._member else None
        return bool(reported and self.spec.reported_as) and reported != self.spec.reported_as

    @property
    def place(self) -> str:
        """Members in one place take turns. An object of the caller's may name its own, as `device`."""
        if self.endpoint:
            return f"endpoint of {self.spec.name}"
        return str(getattr(self._member, "device", None) or self.runtime.first_device()).removesuffix(":0")

    @property
    def member(self) -> Any:
        if not self.can_run:
            name, kind = self.spec.name, "endpoint" if self.spec.served_as else "model"
            raise ValueError(
                f"Member {name!r} has no recorded output for this question and no {kind}: "
                f"add its column to the data, or bind it with bind={{{name!r}: {kind}}}."
            )
        if self._member is None and self.endpoint:
            self._member = EndpointMember(self.spec, self.endpoint)
        if self._member is None:
            self._member = load_member(self.spec, self.runtime, self.cache)
        return self._member

    def unload(self) -> None:
        """Free a model that can be loaded again. Its encoded images stay."""
        if self.spec.model is not None and self._member is not None:
            self._member = None
            gc.collect()  # an error's traceback may hold it in a cycle
            if torch.accelerator.is_available():
                torch.accelerator.empty_cache()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as one for a worker process, loads its own model."""
        return vars(self) | {"_member": self.own_member}

    def warm_up(self, questions: Sequence[Question]) -> None:
        """Do now the one-off work that these questions would cause, so that it is not timed as theirs."""
        live = [question for question in questions if not self.replays(question)]
        if live and hasattr(self.member, "opening") and self.spec.scoring != "options" and any(q.choices for q in live):
            self.member.opening()

    def replays(self, question: Question) -> bool:
        return recorded_output(question, self.spec.name) is not None

    def consult(self, questions: Sequence[Question]) -> list[Opinion]:
        """An opinion has an `error` where the member failed on that question."""
        replayed = [question for question in questions if self.replays(question)]
        cells = [recorded_output(question, self.spec.name) for question in replayed]
        form = self.column_form or self.spec.recorded_as or form_of(cells)
        opinions = {question: replay(question, self.spec.name, form) for question in replayed}
        for method, has_choices in (("score_choices", True), ("answer", False)):
            if asked := [q for q in questions if q not in opinions and (q.choices is not None) == has_choices]:
                if not hasattr(self.member, method):
                    raise ValueError(f"Member {self.spec.name!r} has no `{method}` method.")
                # Trying again in halves also gets past a batch that was too large for the device's memory.
                results = each_or_error(self._opinions, asked, Exception)
                for question, result in zip(asked, results, strict=True):
                    opinions[question] = Opinion(error=result) if isinstance(result, Exception) else result
                    self._log(opinions[question].error)
        return [opinions[question] for question in questions]

    def rate(
        self, questions: Sequence[Question], answers: Sequence[Sequence[str]]
    ) -> list[dict[str, float] | Exception]:
        """Log-likelihood of each answer; nothing where the row is replayed or the member cannot tell."""
        live = {q: list(texts) for q, texts in zip(questions, answers, strict=True) if texts and not self.replays(q)}

        def ratings_of(asked: list[Question]) -> list[dict[str, float]]:
            values = self._call("rate", asked, [live[question] for question in asked])
            return [dict(zip(live[q], map(float, own), strict=True)) for q, own in zip(asked, values, strict=True)]

        ratings: dict[Question, Any] = {}
        if live and hasattr(self.member, "rate"):
            ratings = dict(zip(live, each_or_error(ratings_of, list(live), Exception), strict=True))
        for result in ratings.values():
            self._log(result if isinstance(result, Exception) else None)
        return [ratings.get(question, {}) for question in questions]

    def _log(self, error: Exception | None) -> None:
        """Each reason once."""
        if error is not None and (reason := reason_of(error)) not in self._logged and len(self._logged) < MOST_LOGGED:
            self._logged.add(reason)
            logger.warning("Member %r failed: %s.", self.spec.name, reason)

    def _opinions(self, questions: list[Question]) -> list[Opinion]:
        outputs = self._call("answer" if questions[0].choices is None else "score_choices", questions)
        if self._live_form != "logits":  # once it has given any, it gives nothing else
            self._live_form = form_of(outputs)
        name, form = self.spec.name, self._live_form
        opinions = [as_opinion(output, q, name, form) for q, output in zip(questions, outputs, strict=True)]
        for opinion in opinions:
            if not math.isfinite((opinion.log_likelihood or 0) if opinion.scores is None else opinion.scores.max()):
                raise FloatingPointError("its scores are not numbers; a wider dtype may help")
        if hasattr(self.member, "embed"):
            for opinion, vector in zip(opinions, self._call("embed", questions), strict=True):
                opinion.embedding = torch.as_tensor(vector, dtype=torch.float32)
        return opinions

    def _call(self, method: str, questions: list[Question], *arguments: Any) -> Sequence[Any]:
        outputs = getattr(self.member, method)(questions, *arguments)
        if len(outputs) != len(questions):
            raise ValueError(f"Member {self.spec.name!r} gave {len(outputs)} outputs for {len(questions)} questions.")
        return outputs
