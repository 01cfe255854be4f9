"""`pipeline("v3fusion-vqa")`."""

import copy
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import count
from typing import Any

from tqdm.auto import tqdm
from transformers import Pipeline

from ..configuration.configuration_v3fusion import KINDS, TASK, Policy, V3FusionConfig
from ..modeling.modeling_v3fusion import V3FusionModel
from ..processing.questions import Question
from .cascade import consult_team
from .hub_access import upload
from .results import Verdict, result_of, set_floor
from .runtime import Runtime
from .seating import bind_members, fitted_seat, seat_members
from .windows import LIVE_BATCHES, each_or_error, windows

logger = logging.getLogger("leofusion")


class V3FusionPipeline(Pipeline):
    """Answers questions about images with a team of VLMs.

    Args:
        members: Use these, unfitted, in place of `model`: Hub ids, folders, `Member` objects, or dicts
            of `MemberSpec` settings with a `device`, a `dtype` or an `endpoint`. A mapping names them.
        bind: By name, any of those to run in the place of one of the ensemble's members, or just where to run it.
            Another model or setting leaves the ensemble without `score` and `verified` until it is recalibrated.
        trust_remote_members: Let members run code of their own. `trust_remote_code` covers the ensemble alone.
        member_token: A Hub token for the members, if not the one that you are logged in with.
        device, dtype, batch_size: For the members. By default the best device, and the best dtype for it.
        cascade, budget, answer_set: Defaults for `__call__`.
    """

    _load_processor = _load_tokenizer = _load_image_processor = False
    _load_video_processor = _load_feature_extractor = False

    def __init__(
        self,
        model: Any = None,
        members: Any = None,
        bind: Mapping[str, Any] | None = None,
        trust_remote_members: bool = False,
        member_token: str | None = None,
        device: Any = None,
        dtype: Any = None,
        batch_size: int = 8,
        task: str = TASK,
        local_files_only: bool = False,
        **settings: Any,
    ) -> None:
        device = "cpu" if isinstance(device, int) and device < 0 else device
        self.runtime = Runtime(device, dtype, batch_size, trust_remote_members, member_token, local_files_only)
        if members is not None:
            self.seats = seat_members(members, self.runtime)
            model = V3FusionModel(V3FusionConfig(members=[seat.spec.to_dict() for seat in self.seats.values()]))
        elif getattr(getattr(model, "config", None), "model_type", None) != V3FusionConfig.model_type:
            raise ValueError(f"{getattr(model, 'name_or_path', model)} is no ensemble; pass a VLM in members=[...].")
        else:
            self.seats = {spec.name: fitted_seat(spec, self.runtime) for spec in model.config.member_specs}
        bind_members(self.seats, bind or {}, self.runtime)
        # Fusion is a few small products, which a GPU would only slow down.
        super().__init__(model=model.cpu(), task=task, device="cpu", **settings)
        self.defaults: dict[str, Any] = self._forward_params
        self.tracks = {kind: model.config.track(kind) for kind in KINDS}
        for name, seat in self.seats.items():
            if not seat.is_as_fitted:
                self.mark_stale(name)

    def mark_stale(self, member: str) -> None:
        """This member is not what the ensemble was calibrated with, so its teams give no score and verify nothing."""
        tracks = [self.tracks[kind] for kind in self.model.config.tracks if member in self.tracks[kind].team]
        for track in tracks:
            track.stale = True
        if tracks:
            logger.warning("Member %r is not the one that was fitted: no `score` until you `recalibrate`.", member)

    def _sanitize_parameters(self, **settings: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if unknown := settings.keys() - {"cascade", "budget", "answer_set"}:
            raise TypeError(f"The {TASK} pipeline has no argument {', '.join(sorted(unknown))}.")
        return {}, settings, {}

    def __call__(
        self, image: Any = None, question: str | None = None, choices: Any = None, *, hint: str = "", **settings: Any
    ) -> Any:
        """Answer one question, or rows of `image` (or `images`), `question`, and optionally `choices` and `hint`.

        One question or row gives a dict; a list or a `Dataset` gives a list; an iterator gives an iterator.

        Args:
            cascade: `False` consults every member.
            budget: Most cost a question on average, where the team's average member costs 1.
            answer_set: Also return the options that hold the right one with this probability.
            batch_size: For this call and later ones.
        """
        image = settings.pop("images", image)
        if question is not None:
            row = {"question": question, "choices": choices, "hint": hint} | ({} if image is None else {"image": image})
            return next(self._answers([row], settings, name_rows=False))
        if isinstance(image, Mapping):
            return next(self._answers([image], settings, name_rows=False))
        if isinstance(image, str | bytes) or not isinstance(image, Iterable):
            raise ValueError("The question is missing: give `image` and `question`, or rows that hold them.")
        answers = self._answers(image, settings, name_rows=True)
        if not isinstance(image, Sized):
            return answers
        return list(tqdm(answers, total=len(image), unit="row", delay=5, leave=False, disable=None))

    def _answers(self, rows: Iterable[Any], settings: dict[str, Any], name_rows: bool) -> Iterator[dict[str, Any]]:
        numbers = count()
        for window in self.answer_windows(rows, **settings):
            for result, number in zip(window, numbers, strict=False):
                if isinstance(result, ValueError):
                    if name_rows:
                        raise ValueError(f"Row {number}: {result}") from result.__cause__
                    raise result
                yield result

    def answer_windows(self, rows: Iterable[Any], **settings: Any) -> Iterator[list[dict[str, Any] | ValueError]]:
        """The rows' results, a window at a time, with the error in the place of each row that has none."""
        if batch_size := settings.pop("batch_size", None):
            for runtime in (self.runtime, *(seat.runtime for seat in self.seats.values())):
                runtime.batch_size = batch_size
        settings = {**self.defaults, **self._sanitize_parameters(**settings)[1]}
        self._policies(settings)
        for window in windows(rows, self._is_replayed, self.runtime.batch_size * LIVE_BATCHES):
            yield each_or_error(
                lambda questions: self.postprocess(self._forward(questions, **settings), **settings), window
            )

    def _is_replayed(self, question: Question) -> bool:
        return all(self.seats[name].replays(question) for name in self.tracks[question.kind].team)

    def _policies(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A budget binds only the kinds of question that have a cascade to meet it with."""
        cascade, budget = settings.get("cascade", True), settings.get("budget")
        if budget is not None and not self.model.config.tracks:
            raise ValueError("A budget needs a fitted ensemble; this one consults every member.")
        fitted = self.model.config.tracks
        return {kind: track.policy(cascade, budget if kind in fitted else None) for kind, track in self.tracks.items()}

    def check_settings(self, settings: Mapping[str, Any], has_choices: bool) -> None:
        """Refuse a budget or a coverage that cannot be met, before any member runs."""
        policies = self._policies(settings)
        if has_choices and settings.get("answer_set") is not None:
            set_floor(policies["choice"], settings["answer_set"])

    def preprocess(self, row: Mapping[str, Any]) -> list[Question]:
        return [Question.from_row(row)]

    def _forward(self, questions: list[Question], **settings: Any) -> list[Verdict]:
        verdicts: dict[Question, Verdict] = {}
        self.check_settings(settings, has_choices=any(question.choices for question in questions))
        for kind, policy in self._policies(settings).items():
            if asked := [question for question in questions if question.kind == kind]:
                verdicts.update(zip(asked, self._consult(kind, policy, asked), strict=True))
        return [verdicts[question] for question in questions]

    def _consult(self, kind: str, policy: Policy, questions: list[Question]) -> list[Verdict]:
        """Only a reply shows that another model has come behind an endpoint. Those questions are then asked again."""
        track = self.tracks[kind]
        verdicts = consult_team(self.model, kind, track, policy, self.seats, questions)
        changed = [name for name in track.team if self.seats[name].server_has_changed]
        if track.stale or not changed:
            return verdicts
        self.mark_stale(changed[0])
        return consult_team(self.model, kind, track, policy, self.seats, questions) if track.stale else verdicts

    def postprocess(self, verdicts: list[Verdict], **settings: Any) -> list[dict[str, Any] | ValueError]:
        policies, coverage = self._policies(settings), settings.get("answer_set")
        return [result_of(v, self.tracks[v.question.kind], policies[v.question.kind], coverage) for v in verdicts]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """The copy has the members as they are bound. The model that this pipeline was given stays as it is."""
        given = self.model.config
        self.model.config = config = copy.copy(given)
        config.members = [seat.spec.to_dict() for seat in self.seats.values()]
        config.tracks = {kind: self.tracks[kind].to_dict() for kind in given.tracks}
        try:
            self.model.save_pretrained(save_directory, **kwargs)
        finally:
            self.model.config = given

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, token: str | bool | None = None, **commit: Any
    ) -> Any:
        """Upload the ensemble with its own card, which transformers' method would replace with a blank one."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            return upload(folder, os.listdir(folder), repo_id, private, token, **commit)
