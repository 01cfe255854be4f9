"""`pipeline("v3fusion-vqa")`: cuts rows into windows of questions, and hands each to the cascade."""

import copy
import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from typing import Any, TypedDict, Unpack, cast

from huggingface_hub import CommitInfo
from tqdm.auto import tqdm
from transformers import Pipeline

from ..configuration.configuration_v3fusion import KINDS, TASK, Kind, Policy, V3FusionConfig
from ..configuration.remote_code import upload
from ..modeling.modeling_v3fusion import V3FusionModel
from ..processing.answer_values import checked_type, conventions_of
from ..processing.fields import Fields, FieldsSource, checked_fields, field_row, field_rows
from ..processing.pictures import ImageSource
from ..processing.prompts import asks_for_a_name
from ..processing.questions import Question, Row, RowError, each_or_error
from .cascade import Cascade, Prediction, hand_over
from .member_binding import (
    Members,
    MemberSource,
    bind_members,
    check_prices,
    fitted_slot,
    make_slots,
    set_wording,
    share_weights,
)
from .members import Device, Dtype, Runtime
from .results import FieldsResult, Result, gathered, result_of, set_floor
from .spending import Ledger

type RowResult = Result | FieldsResult | RowError

LIVE_BATCHES = 8  # per window: enough to sort by length, and to refill the batches that a cascade thins out
REPLAYED_ROWS = 1024
WINDOW_PIXELS = 60_000_000
NOBODY_ANSWERS = "No member can answer this: an image-text encoder needs `choices`, and an image encoder a `fit`."

logger = logging.getLogger("leofusion")


class PolicySettings(TypedDict, total=False):
    cascade: bool
    budget: float | None
    answer_set: float | None


class CallSettings(PolicySettings, total=False):
    """The arguments of `V3FusionPipeline.__call__` that may also be given once, to the pipeline."""

    locale: str | None


CALL_SETTINGS = {"cascade", "budget", "answer_set", "locale"}


class PipelineSettings(PolicySettings, total=False):
    """The arguments of `V3FusionPipeline` that the commands pass on."""

    bind: Mapping[str, MemberSource]
    trust_remote_members: bool
    member_token: str | None
    device: Device
    dtype: Dtype
    batch_size: int
    local_files_only: bool
    max_spend: float | None
    system: str | None
    prompt: str | None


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
        system, prompt: A system message, and a template with `{question}` in place of ours, for all members that
            read questions. A change leaves a fitted ensemble without `score` and `verified`, as other settings do.
        fields, cascade, budget, answer_set, locale: Defaults for `__call__`.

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
        system: str | None = None,
        prompt: str | None = None,
        fields: FieldsSource | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(device, int) and device < 0:
            device = "cpu"
        self.ledger = Ledger(max_spend)
        self.runtime = Runtime(
            device, dtype, batch_size, trust_remote_members, member_token, local_files_only, self.ledger
        )
        if members is not None:
            self.slots = make_slots(members, self.runtime, system, prompt)
            model = V3FusionModel(V3FusionConfig(members=[slot.config.to_dict() for slot in self.slots.values()]))
        elif model is not None and _is_ensemble(model):
            self.slots = {member.name: fitted_slot(member, self.runtime) for member in model.config.member_configs}
            set_wording(self.slots.values(), system, prompt, keep_own=False)
        else:
            raise ValueError(f"{getattr(model, 'name_or_path', model)} is no ensemble; pass a VLM in members=[...].")
        bind_members(self.slots, bind or {}, self.runtime, model.config.pruned)
        share_weights(self.slots.values())
        check_prices(self.slots.values(), self.ledger)
        # Fusion is a few small products, which a GPU would only slow down.
        super().__init__(model=model.cpu(), task=task, device="cpu", **settings)
        self.defaults = cast("CallSettings", {name: settings[name] for name in settings.keys() & CALL_SETTINGS})
        conventions_of(self.defaults.get("locale"))
        self.fields: Fields | None = model.config.fields if fields is None else checked_fields(fields)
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
        answer_type: str | None = None,
        fields: FieldsSource | None = None,
        system: str | None = None,
        **settings: Any,
    ) -> Any:
        """Answer one question, or rows of `image` (or `images`), `question`, and optionally `choices` and `hint`.

        Args:
            image: An image or a row, or any number of either. Each gets a result of its own.
            images: Several images for one question.
            question, choices, hint: For all of them, in place of a row's own. An ensemble that was fitted on one
                question knows it.
            answer_type: "text", "number", "integer", "date" or "boolean". The result gains `value`.
            fields: In place of a question, several typed ones: `{name: {"question": ..., "type": ...}}`, a flat JSON
                Schema or a pydantic model. The result is then `{"fields": {name: result}}`.
            locale: How dates and numbers are written, such as "en_US" or "de"; or just "DMY", "MDY" or "YMD".
            system: A system message for these questions, in place of the members' own.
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
        if fields is not None and (question or choices or answer_type):
            raise ValueError("Give `fields`, or a question with its `choices` or `answer_type`, but not both.")
        if "prompt" in settings:
            raise TypeError("`prompt` is a setting of the members: give it to `pipeline`, not to a call.")
        stated = {
            "question": question,
            "choices": choices,
            "hint": hint or None,
            "system": system,
            "answer_type": None if answer_type is None else checked_type(answer_type),
            "fields": None if fields is None else checked_fields(fields),
        }
        takes_images = bool(fields or self.fields) or question is not None or self.model.config.question is not None
        stated = {key: value for key, value in stated.items() if value is not None}
        given: Any = {"images": settings.pop("images")} if "images" in settings else image
        if not _is_several(given):
            if not isinstance(given, Mapping) and not takes_images:
                raise ValueError("The question is missing: give `image` and `question`, or rows that hold them.")
            (result,) = self.answer_rows([_as_row(given, stated)], **settings)
            if isinstance(result, RowError):
                raise result
            return result
        rows = (_as_row(item, stated) if takes_images or isinstance(item, Mapping) else item for item in given)
        self.ledger.rows = len(given) if isinstance(given, Sized) else 0
        results = _raising(self.answer_rows(rows, **settings))
        if not isinstance(given, Sized):
            return results
        return list(tqdm(results, total=len(given), unit="row", delay=5, leave=False, disable=None))

    def answer_rows(self, rows: Iterable[Row], **settings: Any) -> Iterator[RowResult]:
        """Each row's result, or its error."""
        return chain.from_iterable(self.answer_windows(rows, **settings))

    def answer_windows(
        self, rows: Iterable[Row], batch_size: int | None = None, **call_settings: Unpack[CallSettings]
    ) -> Iterator[list[RowResult]]:
        """The same, in the lists that are finished together."""
        if batch_size:
            for runtime in (self.runtime, *(slot.runtime for slot in self.slots.values())):
                runtime.batch_size = batch_size
        self._sanitize_parameters(**call_settings)
        settings = self.defaults | call_settings
        self.check_settings(settings, has_choices=False)

        def answer(questions: list[Question]) -> list[Result | RowError]:
            return self.postprocess(self._forward(questions, **settings), **settings)

        asked_fields: deque[Fields | None] = deque()  # of each row that is not finished

        def questions() -> Iterator[Question | RowError]:
            for row in rows:
                fields, own = self._questions_of(row, settings.get("locale") or self.model.config.locale)
                asked_fields.append(fields)
                yield from own

        results: deque[Result | RowError] = deque()
        for window in windows(questions(), self._is_replayed, self.runtime.batch_size * LIVE_BATCHES):
            results += each_or_error(answer, window)
            yield list(_finished_rows(asked_fields, results))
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

    def _questions_of(self, row: Row, locale: str | None) -> tuple[Fields | None, list[Question | RowError]]:
        """The row's fields, with a question for each; or no fields, and its one question."""
        if not isinstance(row, Mapping):
            return None, [self.preprocess(row)]
        if locale and not row.get("locale"):
            row = {**row, "locale": locale}
        fields = None if row.get("question") else self.fields
        if isinstance(row.get("fields"), Mapping | type) or (row.get("fields") and not row.get("question")):
            try:
                fields = checked_fields(row["fields"])
            except ValueError as error:
                return None, [RowError.of_row(error)]
        rows = field_rows(row, fields) if fields else [self._with_fitted_question(row)]
        return fields, list(map(self.preprocess, rows))

    def _with_fitted_question(self, row: Row) -> Row:
        fitted = self.model.config
        for name, field in (self.fields or {}).items():
            if row.get("question") == field["question"] and not row.get("answer_type") and row.get("choices") is None:
                return field_row(row, name, field)
        if fitted.question is None or row.get("question") not in (None, "", fitted.question):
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
        """Refuse an unknown locale, or a budget or a coverage that cannot be met, before any member runs."""
        conventions_of(settings.get("locale"))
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
        bound.fields = self.fields
        bound.locale = self.defaults.get("locale") or given.locale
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
    decoder = _Decoder()
    for question in questions:
        if isinstance(question, RowError) or is_replayed(question):
            window.append(question)
        else:
            pixels += decoder.decode(question)
            live += decoder.fault is None
            window.append(decoder.fault or question)
        if live == live_rows or pixels > WINDOW_PIXELS or len(window) == REPLAYED_ROWS:
            yield window
            window = []
            live = 0
            pixels = 0
    if window:
        yield window


class _Decoder:
    """The fields of a row share its decoded images, or the reason why there are none."""

    def __init__(self) -> None:
        self.last: Question | None = None
        self.fault: RowError | None = None

    def decode(self, question: Question) -> int:
        """Returns how many more pixels are now in memory."""
        if self.last and question.is_beside(self.last):
            if self.fault is None:
                question.documents = self.last.documents
            return 0
        self.last = question
        self.fault = None
        try:
            return sum(picture.width * picture.height for picture in question.pictures)
        except ValueError as error:
            self.fault = RowError.of_row(error)
            return 0


def _finished_rows(asked_fields: deque[Fields | None], results: deque[Result | RowError]) -> Iterator[RowResult]:
    """Takes from both what is whole. A window may end amid a row's fields."""
    while asked_fields and len(results) >= len(asked_fields[0] or [None]):
        fields = asked_fields.popleft()
        yield gathered({name: results.popleft() for name in fields}) if fields else results.popleft()


def _is_several(given: object) -> bool:
    """An array is one image."""
    is_one = isinstance(given, str | bytes | bytearray | Mapping) or hasattr(given, "ndim")
    return isinstance(given, Iterable) and not is_one


def _as_row(given: ImageSource | Row | None, stated: Mapping[str, object]) -> Row:
    """A dict is a row, unless it is an image cell of `datasets`."""
    if isinstance(given, Mapping) and not (given and given.keys() <= {"bytes", "path"}):
        return cast("Row", {**given, **stated} if stated else given)
    image = {} if given is None else {"image": given}
    return cast("Row", {"question": "", **image, **stated})


def _is_ensemble(model: object) -> bool:
    """Not `isinstance`: a checkpoint's copy of the class is another class."""
    return getattr(getattr(model, "config", None), "model_type", None) == V3FusionConfig.model_type


def _raising(results: Iterable[RowResult]) -> Iterator[Result | FieldsResult]:
    for number, result in enumerate(results):
        if isinstance(result, RowError):
            raise ValueError(f"Row {number}: {result}") from result.__cause__
        yield result
