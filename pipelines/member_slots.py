"""A member's place in an ensemble. Whoever asks cannot tell whether its output was replayed or computed."""

import gc
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from ..configuration.configuration_v3fusion import KINDS, MemberConfig, ScoreForm
from ..processing.member_outputs import MemberOutput, as_member_output, form_of, recorded_output, replay
from ..processing.questions import Question, RowError, each_or_error
from .endpoint_client import Endpoint
from .member_encoder import ImageTextEncoder
from .member_endpoint import EndpointMember
from .member_loading import load_member
from .member_vlm import VlmMember
from .members import ImageCache, Member, Runtime

METHODS = {"choice": "score_choices", "open": "answer"}
MOST_LOGGED = 20  # reasons for one member's failures

logger = logging.getLogger("leofusion")


class MemberSlot:
    """Replays the rows that hold the member's column, and loads its model when the first other row arrives.

    Attributes:
        config: What the member's outputs depend on.
        runtime, endpoint: Where and how the caller has it run.
        is_as_fitted: Whether what runs here is what the ensemble was calibrated with.
        column_form: What the column to replay holds, where the whole of it has been seen.
        weights_of: Another slot that has the same model, at another resolution.
    """

    def __init__(
        self, config: MemberConfig, runtime: Runtime, member: Member | None = None, endpoint: Endpoint | None = None
    ) -> None:
        self.config = config
        self.runtime = runtime
        self.endpoint = endpoint
        self.cache: ImageCache = ImageCache()
        self.is_as_fitted = True
        self.column_form: ScoreForm | None = None
        self.weights_of: MemberSlot | None = None
        self._member = member
        self._live_form: ScoreForm | None = None
        self._logged: set[str] = set()

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def own_member(self) -> Member | None:
        """The caller's object, if that is what is here. Any other member can be loaded again."""
        return None if self.config.model or self.endpoint else self._member

    @property
    def can_run(self) -> bool:
        return any(source is not None for source in (self._member, self.endpoint, self.config.model))

    @property
    def can_rate(self) -> bool:
        """Known without loading it."""
        if self.endpoint or self.config.encoder:
            return False
        return self.config.model is not None or hasattr(self._member, "rate")

    @property
    def server_has_changed(self) -> bool:
        """Whether its endpoint's latest reply named another model than it did when it was recorded."""
        if not isinstance(self._member, EndpointMember):
            return False
        reported = self._member.dialect.reported_model
        return bool(reported and self.config.reported_as) and reported != self.config.reported_as

    def reported_model(self) -> str | None:
        """The model that its endpoint says it runs; `None` without one, or if it cannot be asked."""
        return self.member.reported_model() if self.endpoint and isinstance(self.member, EndpointMember) else None

    @property
    def place(self) -> str:
        """Members in one place take turns. An object of the caller's may name its own, as `device`."""
        if self.endpoint:
            return f"endpoint of {self.name}"
        device = getattr(self._member, "device", None) or self.runtime.first_device()
        return str(device).removesuffix(":0")

    @property
    def member(self) -> Member:
        """The live member, which is loaded now if it has not been."""
        if not self.can_run:
            missing = "endpoint" if self.config.served_as else "model"
            raise ValueError(
                f"Member {self.name!r} has no recorded output for this question and no {missing}: "
                f"add its column to the data, or bind it with bind={{{self.name!r}: {missing}}}."
            )
        if self._member is None and self.endpoint:
            self._member = EndpointMember(self.config, self.endpoint, self.runtime.ledger)
        if self._member is None and self.weights_of and isinstance(self.weights_of.member, VlmMember):
            self._member = self.weights_of.member.viewed_as(self.config)
        if self._member is None:
            self._member = cast("Member", load_member(self.config, self.runtime, self.cache))
        return self._member

    def unload(self) -> None:
        """Free a model that can be loaded again. Its encoded images stay."""
        if self.config.model is not None and self._member is not None:
            self._member = None
            if self.weights_of:
                self.weights_of.unload()
            gc.collect()  # an error's traceback may hold it in a cycle
            if torch.accelerator.is_available():
                torch.accelerator.empty_cache()

    def __getstate__(self) -> dict[str, object]:
        """A copy, such as one for a worker process, loads its own model."""
        return vars(self) | {"_member": self.own_member}

    def warm_up(self, questions: Sequence[Question]) -> None:
        """Do now the one-off work that these questions would cause, so that it is not timed as theirs."""
        live = [question for question in questions if not self.replays(question)]
        if not live:
            return
        member = self.member
        if isinstance(member, VlmMember) and self.config.scoring != "options" and any(q.choices for q in live):
            member.answer_prefix()
        if isinstance(member, ImageTextEncoder):
            options = Counter(option for question in live for option in question.options)
            recurring = [option for option, count in options.items() if count > 1]
            if recurring:
                member.option_vectors(recurring)

    def replays(self, question: Question) -> bool:
        return recorded_output(question, self.name) is not None

    def consult(self, questions: Sequence[Question]) -> list[MemberOutput | RowError]:
        """The member's output for each question, or why it failed on it."""
        replayed = [question for question in questions if self.replays(question)]
        cells = (recorded_output(question, self.name) for question in replayed)
        form = self.column_form or self.config.recorded_as or form_of(cells)
        outputs: dict[Question, MemberOutput | RowError] = {q: replay(q, self.name, form) for q in replayed}
        for kind in KINDS:
            live = [question for question in questions if question.kind == kind and question not in outputs]
            if not live:
                continue
            if self.config.encoder and kind == "open":
                raise ValueError(f"Member {self.name!r} is an encoder, and can only choose among `choices`.")
            if not hasattr(self.member, METHODS[kind]):
                raise ValueError(f"Member {self.name!r} has no `{METHODS[kind]}` method.")
            outputs |= self._run_each(self._live_outputs, live)
        return [outputs[question] for question in questions]

    def cross_likelihoods(
        self, questions: Sequence[Question], answers: Sequence[Sequence[str]]
    ) -> list[dict[str, float] | RowError]:
        """The log-likelihood of each of each question's answers; none where it is replayed or cannot tell."""
        live = {q: list(texts) for q, texts in zip(questions, answers, strict=True) if texts and not self.replays(q)}

        def rate(asked: list[Question]) -> list[dict[str, float]]:
            values = self._call("rate", asked, [live[question] for question in asked])
            return [dict(zip(live[q], map(float, own), strict=True)) for q, own in zip(asked, values, strict=True)]

        rated = self._run_each(rate, list(live)) if live and hasattr(self.member, "rate") else {}
        return [rated.get(question, {}) for question in questions]

    def _run_each[T](
        self, work: Callable[[list[Question]], Sequence[T | RowError]], questions: list[Question]
    ) -> dict[Question, T | RowError]:
        """Any error of the member's becomes its rows' error. Halving also gets past a batch too large for memory."""

        def attempt(asked: list[Question]) -> Sequence[T | RowError]:
            try:
                return work(asked)
            except Exception as error:
                raise RowError.of_member(error) from error

        results = each_or_error(attempt, questions)
        for reason in [str(result) for result in results if isinstance(result, RowError)]:
            if reason not in self._logged and len(self._logged) < MOST_LOGGED:
                self._logged.add(reason)
                logger.warning("Member %r failed: %s.", self.name, reason)
        return dict(zip(questions, results, strict=True))

    def _live_outputs(self, questions: list[Question]) -> list[MemberOutput | RowError]:
        returned = self._call(METHODS[questions[0].kind], questions)
        if self._live_form != "logits":  # once it has given any, it gives nothing else
            self._live_form = form_of(returned)
        outputs = [
            given if isinstance(given, RowError) else _finite(as_member_output(given, q, self.name, self._live_form))
            for q, given in zip(questions, returned, strict=True)
        ]
        if hasattr(self.member, "embed"):
            for output, vector in zip(outputs, self._call("embed", questions), strict=True):
                if not isinstance(output, RowError):
                    output.embedding = torch.as_tensor(vector, dtype=torch.float32)
        return outputs

    def _call(self, method: str, questions: list[Question], *arguments: object) -> Sequence[Any]:
        returned = getattr(self.member, method)(questions, *arguments)
        if len(returned) != len(questions):
            raise ValueError(f"Member {self.name!r} gave {len(returned)} outputs for {len(questions)} questions.")
        return returned


def _finite(output: MemberOutput) -> MemberOutput:
    top = (output.log_likelihood or 0) if output.log_probs is None else output.log_probs.max()
    if not math.isfinite(top):
        raise FloatingPointError("its scores are not numbers; a wider dtype may help")
    return output
