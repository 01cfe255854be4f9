"""`pipeline("v3fusion-vqa")`: cuts rows into windows of questions, and hands each to the cascade."""

import copy
import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from typing import Any, TypedDict, Unpack, cast

from huggingface_hub import CommitInfo
from tqdm.auto import tqdm
from transformers import Pipeline

from ..configuration.configuration_v3fusion import KINDS, TASK, Kind, Policy, V3FusionConfig
from ..configuration.remote_code import upload
from ..modeling.modeling_v3fusion import V3FusionModel
from ..processing.pictures import ImageSource
from ..processing.prompts import asks_for_a_name
from ..processing.questions import Question, Row, RowError, each_or_error
from .cascade import Cascade, Prediction, hand_over
from .member_binding import Members, MemberSource, bind_members, check_prices, fitted_slot, make_slots, share_weights
from .members import Device, Dtype, Runtime
from .results import Result, result_of, set_floor
from .spending import Ledger

LIVE_BATCHES = 8  # per window: enough to sort by length, and to refill the batches that a cascade thins out
REPLAYED_ROWS = 1024
WINDOW_PIXELS = 60_000_000
NOBODY_ANSWERS = "No member can answer this: an image-text encoder needs `choices`, and an image encoder a `fit`."

logger = logging.getLogger("leofusion")


class CallSettings(TypedDict, total=False):
    """The arguments of `V3FusionPipeline.__call__` that may also be given once, to the pipeline."""

    cascade: bool
    budget: float | None
    answer_set: float | None


CALL_SETTINGS = {"cascade", "budget", "answer_set"}


class PipelineSettings(CallSettings, total=False):
    """The arguments of `V3FusionPipeline` that the commands pass on."""

    bind: Mapping[str, MemberSource]
    trust_remote_members: bool
    member_token: str | None
    device: Device
    dtype: Dtype
    batch_size: int
    local_files_only: bool
    max_spend: float | None


class V3FusionPipeline(Pipeline):
    """Answers questions about images with a team of VLMs.

    Args:
        model: A fitted ensemble.
        members: Use these, unfitted, in place of `model`: Hub ids, folders, `Member` objects, or dicts
            of `MemberConfig` settings with a `device`, a `dtype` or an `endpoint`. A mapping names them.
        bind: By name, any of those to run in the place of one of the ensemble's members, or just where to run it.
            Another model or setting leaves the ensemble without `score` and `verified` until it is recalibrated.
        trust_remote_members: Let members run code of their own. `trust_remote_code` covers the ensemble alone.
        member_token: A Hub token for the members, if not the one that you are logged in with.
        device, dtype, batch_size: For the members. By default the best device, and the best dtype for it.
        max_spend: The most money that this pipeline's requests may cost. Its endpoints need prices.
        cascade, budget, answer_set: Defaults for `__call__`.

    Example:
        >>> vqa = pipeline("v3fusion-vqa", model="my-ensemble")
        >>> vqa(image="chart.png", question="Which year is highest?", choices=["2020", "2021"])["answer"]
        '2021'
    """

    _load_processor = False
    _load_tokenizer = False
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False

    model: V3FusionModel

    def __init__(
        self,
        model: V3FusionModel | None = None,
        members: Members | None = None,
        bind: Mapping[str, MemberSource] | None = None,
        trust_remote_members: bool = False,
        member_token: str | None = None,
        device: Device = None,
        dtype: Dtype = None,
        batch_size: int = 8,
        task: str = TASK,
        local_files_only: bool = False,
        max_spend: float | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(device, int) and device < 0:
            device = "cpu"
        self.ledger = Ledger(max_spend)
        self.runtime = Runtime(
            device, dtype, batch_size, trust_remote_members, member_token, local_files_only, self.ledger
        )
        if members is not None:
            self.slots = make_slots(members, self.runtime)
            model = V3FusionModel(V3FusionConfig(members=[slot.config.to_dict() for slot in self.slots.values()]))
        elif model is not None and _is_ensemble(model):
            self.slots = {member.name: fitted_slot(member, self.runtime) for member in model.config.member_configs}
        else:
            raise ValueError(f"{getattr(model, 'name_or_path', model)} is no ensemble; pass a VLM in members=[...].")
        bind_members(self.slots, bind or {}, self.runtime, model.config.pruned)
        share_weights(self.slots.values())
        check_prices(self.slots.values(), self.ledger)
        # Fusion is a few small products, which a GPU would only slow down.
        super().__init__(model=model.cpu(), task=task, device="cpu", **settings)
        self.defaults = cast("CallSettings", {name: settings[name] for name in settings.keys() & CALL_SETTINGS})
        self.tasks = {kind: model.config.task(kind) for kind in KINDS}
        for slot in self.slots.values():
            if not slot.is_as_fitted:
                self.mark_stale(slot.name)

    def __call__(
        self,
        image: ImageSource | Row | Iterable[Row] | None = None,
        question: str | None = None,
        choices: Sequence[str] | None = None,
        *,
        hint: str = "",
        **settings: Any,
    ) -> Any:
        """Answer one question, or rows of `image` (or `images`), `question`, and optionally `choices` and `hint`.

        Args:
            image: An image or a row, or any number of either. Each gets a result of its own.
            images: Several images for one question.
            question, choices, hint: For all of them, in place of a row's own. An ensemble that was fitted on one
                question knows it.
            cascade: `False` consults every member.
            budget: Most cost a question on average, where the team's average member costs 1.
            answer_set: Also return the options that hold the right one with this probability.
            batch_size: For this call and later ones.

        Returns:
            A `Result` for one question or row; a list of them for a list or a `Dataset`; an iterator for an iterator.

        Example:
            >>> [result["answer"] for result in vqa([{"image": "cover.jpg", "question": "Who wrote this book?"}])]
            ['Ann Lee']
        """
        stated = {"question": question, "choices": choices, "hint": hint or None}
        stated = {key: value for key, value in stated.items() if value is not None}
        given: Any = {"images": settings.pop("images")} if "images" in settings else image
        if not _is_several(given):
            if not isinstance(given, Mapping) and question is None and self.model.config.question is None:
                raise ValueError("The question is missing: give `image` and `question`, or rows that hold them.")
            (result,) = self.answer_rows([_as_row(given, stated)], **settings)
            if isinstance(result, RowError):
                raise result
            return result
        takes_images = question is not None or self.model.config.question is not None
        rows = (_as_row(item, stated) if takes_images or isinstance(item, Mapping) else item for item in given)
        self.ledger.rows = len(given) if isinstance(given, Sized) else 0
        results = _raising(self.answer_rows(rows, **settings))
        if not isinstance(given, Sized):
            return results
        return list(tqdm(results, total=len(given), unit="row", delay=5, leave=False, disable=None))

    def answer_rows(self, rows: Iterable[Row], **settings: Any) -> Iterator[Result | RowError]:
        """Each row's result, or its error."""
        return chain.from_iterable(self.answer_windows(rows, **settings))

    def answer_windows(
        self, rows: Iterable[Row], batch_size: int | None = None, **call_settings: Unpack[CallSettings]
    ) -> Iterator[list[Result | RowError]]:
        """The same, in the lists that are finished together."""
        if batch_size:
            for runtime in (self.runtime, *(slot.runtime for slot in self.slots.values())):
                runtime.batch_size = batch_size
        self._sanitize_parameters(**call_settings)
        settings = self.defaults | call_settings
        self.check_settings(settings, has_choices=False)

        def answer(questions: list[Question]) -> list[Result | RowError]:
            return self.postprocess(self._forward(questions, **settings), **settings)

        questions = map(self.preprocess, map(self._with_fitted_question, rows))
        for window in windows(questions, self._is_replayed, self.runtime.batch_size * LIVE_BATCHES):
            yield each_or_error(answer, window)
            if self.ledger.is_exhausted:
                raise self.ledger.stop()

    def members_for(self, question: Question) -> list[str]:
        """Those that may be consulted on it."""
        members = self.tasks[question.kind].members
        namer = self.model.config.namer
        if namer is None or not question.choices or not asks_for_a_name(question):
            return members
        is_recorded = all(self.slots[name].replays(question) for name in members)
        return members if is_recorded and not self.slots[namer].replays(question) else [namer]

    def _with_fitted_question(self, row: Row) -> Row:
        fitted = self.model.config
        if (
            fitted.question is None
            or not isinstance(row, Mapping)
            or row.get("question") not in (None, "", fitted.question)
        ):
            return row
        choices = row.get("choices")
        return {**row, "question": fitted.question, "choices": fitted.choices if choices is None else choices}

    def _sanitize_parameters(self, **settings: Unpack[CallSettings]) -> tuple[dict, CallSettings, CallSettings]:
        unknown = settings.keys() - CALL_SETTINGS
        if unknown:
            raise TypeError(f"The {TASK} pipeline has no argument {', '.join(sorted(unknown))}.")
        return {}, settings, settings

    @staticmethod
    def preprocess(row: Row) -> Question | RowError:
        try:
            return Question.from_row(row)
        except ValueError as error:
            return RowError.of_row(error)

    def _forward(self, questions: list[Question], **settings: Unpack[CallSettings]) -> list[Prediction]:
        self.check_settings(settings, has_choices=any(question.choices for question in questions))
        predictions: dict[Question, Prediction] = {}
        namer = self.model.config.namer
        if namer is not None:
            named = [Prediction(question) for question in questions if self.members_for(question) == [namer]]
            hand_over(self.slots[namer], named)
            predictions = {prediction.question: prediction for prediction in named if prediction.fusion}
        for kind, policy in self._policies(settings).items():
            asked = [question for question in questions if question.kind == kind and question not in predictions]
            if asked:
                predictions.update(zip(asked, self._predict(kind, policy, asked), strict=True))
        return [predictions[question] for question in questions]

    def postprocess(self, predictions: list[Prediction], **settings: Unpack[CallSettings]) -> list[Result | RowError]:
        policies = self._policies(settings)
        has_prices = any(slot.config.input_price is not None for slot in self.slots.values())
        coverage = settings.get("answer_set")
        results = []
        for prediction in predictions:
            kind = prediction.question.kind
            results.append(result_of(prediction, self.tasks[kind], policies[kind], coverage, has_prices))
        return results

    def _predict(self, kind: Kind, policy: Policy, questions: list[Question]) -> list[Prediction]:
        """Only a reply shows that another model has come behind an endpoint. Those questions are then asked again."""
        task = self.tasks[kind]
        if not task.team:
            raise ValueError(NOBODY_ANSWERS)
        cascade = Cascade(self.model, kind, task, policy, [self.slots[name] for name in task.team])
        predictions = cascade.predict(questions)
        if not task.stale and self._server_has_changed(task.team) and task.stale:
            predictions = cascade.predict(questions)
        if task.teacher:
            unverified = [prediction for prediction in predictions if not prediction.passes(policy.threshold)]
            hand_over(self.slots[task.teacher], unverified)
            if not task.stale:
                self._server_has_changed([task.teacher])
        return predictions

    def _server_has_changed(self, members: Sequence[str]) -> bool:
        """If so, that member's teams are now stale."""
        changed = [name for name in members if self.slots[name].server_has_changed]
        if changed:
            self.mark_stale(changed[0])
        return bool(changed)

    def _is_replayed(self, question: Question) -> bool:
        return all(self.slots[name].replays(question) for name in self.members_for(question))

    def _policies(self, settings: CallSettings) -> dict[Kind, Policy]:
        """A budget binds only the kinds of question that have a cascade to meet it with."""
        cascade = settings.get("cascade", True)
        budget = settings.get("budget")
        fitted = self.model.config.tasks
        if budget is not None and not fitted:
            raise ValueError("A budget needs a fitted ensemble; this one consults every member.")
        return {kind: task.policy(cascade, budget if kind in fitted else None) for kind, task in self.tasks.items()}

    def check_settings(self, settings: CallSettings, has_choices: bool) -> None:
        """Refuse a budget or a coverage that cannot be met, before any member runs."""
        policies = self._policies(settings)
        coverage = settings.get("answer_set")
        if has_choices and coverage is not None:
            set_floor(policies["choice"], coverage)

    def mark_stale(self, member: str) -> None:
        """This member is not what the ensemble was calibrated with, so its teams give no score and verify nothing."""
        tasks = [self.tasks[kind] for kind in self.model.config.tasks if member in self.tasks[kind].members]
        for task in tasks:
            task.stale = True
        if tasks:
            logger.warning("Member %r is not the one that was fitted: no `score` until you `recalibrate`.", member)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """The copy has the members as they are bound. The model that this pipeline was given stays as it is."""
        given = self.model.config
        bound = copy.copy(given)
        bound.members = [slot.config.to_dict() for slot in self.slots.values()]
        bound.tasks = {kind: self.tasks[kind].to_dict() for kind in given.tasks}
        self.model.config = bound
        try:
            self.model.save_pretrained(save_directory, **kwargs)
        finally:
            self.model.config = given

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, token: str | bool | None = None, **commit: Any
    ) -> CommitInfo:
        """Upload the ensemble with its own card, which transformers' method would replace with a blank one.

        Returns:
            The Hub's commit.

        Example:
            >>> vqa.push_to_hub("me/my-ensemble", private=True)
        """
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            return upload(folder, os.listdir(folder), repo_id, private, token, **commit)


def windows(
    questions: Iterable[Question | RowError], is_replayed: Callable[[Question], bool], live_rows: int
) -> Iterator[list[Question | RowError]]:
    """Lists that members can sort and batch. Images are decoded here if a live member will need them."""
    window: list[Question | RowError] = []
    live = 0
    pixels = 0
    for question in questions:
        try:
            if not isinstance(question, RowError) and not is_replayed(question):
                pixels += sum(picture.width * picture.height for picture in question.pictures)
                live += 1
            window.append(question)
        except ValueError as error:
            window.append(RowError.of_row(error))
        if live == live_rows or pixels > WINDOW_PIXELS or len(window) == REPLAYED_ROWS:
            yield window
            window = []
            live = 0
            pixels = 0
    if window:
        yield window


def _is_several(given: object) -> bool:
    """An array is one image."""
    is_one = isinstance(given, str | bytes | bytearray | Mapping) or hasattr(given, "ndim")
    return isinstance(given, Iterable) and not is_one


def _as_row(given: ImageSource | Row | None, stated: Mapping[str, object]) -> Row:
    """A dict is a row, unless it is an image cell of `datasets`."""
    if isinstance(given, Mapping) and not (given and given.keys() <= {"bytes", "path"}):
        return cast("Row", {**given, **stated})
    image = {} if given is None else {"image": given}
    return cast("Row", {"question": "", **image, **stated})


def _is_ensemble(model: object) -> bool:
    """Not `isinstance`: a checkpoint's copy of the class is another class."""
    return getattr(getattr(model, "config", None), "model_type", None) == V3FusionConfig.model_type


def _raising(results: Iterable[Result | RowError]) -> Iterator[Result]:
    for number, result in enumerate(results):
        if isinstance(result, RowError):
            raise ValueError(f"Row {number}: {result}") from result.__cause__
        yield result
