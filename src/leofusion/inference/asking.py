"""`ask`: one answer, from an ensemble or from any single VLM."""

import os
from collections.abc import Sequence
from typing import Unpack, cast

from transformers import PreTrainedConfig
from transformers.utils import find_adapter_config_file

from ..configuration.configuration_v3fusion import Json, V3FusionConfig
from ..data import QuestionTable
from ..data.field_tables import FieldsArgument, read_fields
from ..modeling.modeling_v3fusion import V3FusionModel
from ..pipelines.member_binding import Members, MemberSource
from ..pipelines.pipeline_v3fusion import PipelineSettings, V3FusionPipeline
from ..pipelines.results import FieldsResult, Result
from ..processing.pictures import ImageSource
from ..registration_v3fusion import DEFAULT_ENSEMBLE

type ModelSource = V3FusionPipeline | MemberSource | None


def ask(
    image: ImageSource,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    model: ModelSource = None,
    hint: str = "",
    *,
    members: Members | None = None,
    answer_type: str | None = None,
    fields: FieldsArgument | None = None,
    locale: str | None = None,
    **settings: Unpack[PipelineSettings],
) -> Result | FieldsResult:
    """Answer one question.

    Args:
        image: A path, a URL, bytes, a PIL image or an array.
        question: By default the one that the ensemble was fitted on, with its options.
        choices: The options; `None` for an open question.
        model: An ensemble, a LEO or any Hub VLM; by default the packaged ensemble.
        hint: Context for the question.
        members: In place of `model`, an unfitted team.
        answer_type: The type of the answer, which then has a `value`.
        fields: In place of a question, several typed ones; or a YAML or JSON file of them.
        locale: How the picture writes dates and numbers, such as "en_US".
        settings: Those of `V3FusionPipeline`.

    Returns:
        The pipeline's result.

    Example:
        >>> ask("examples/chart.png", "Which year is highest?", ["2020", "2021"])["answer"]
        '2021'
    """
    asked = None if fields is None else read_fields(fields)
    vqa = load_pipeline(model, members, **settings)
    if not (question or asked or vqa.fields or vqa.model.config.question):
        raise ValueError("The question is missing, and the model was not fitted on a single one.")
    locale = locale or vqa.defaults.get("locale")
    return vqa(image, question, choices, hint=hint, answer_type=answer_type, fields=asked, locale=locale)


def as_fitted(table: QuestionTable, vqa: V3FusionPipeline, labelled: bool) -> QuestionTable:
    """With the fields, the question and the locale that the pipeline knows, where the table lacks its own.

    Rows that need no labels stay whole documents.
    """
    fields = table.fields or (vqa.fields if vqa.fields and table.suits(vqa.fields) else None)
    if fields:
        table = table.with_fields(fields, keeps_documents=not labelled)
    table = table.with_defaults(vqa.model.config.question, vqa.model.config.choices, labelled)
    return table.with_locale(vqa.defaults.get("locale") or vqa.model.config.locale)


def check_question(table: QuestionTable, vqa: V3FusionPipeline) -> None:
    """Only recorded outputs can be answered without a question."""
    if not table.has_question and not vqa.slots.keys() & set(table.extra_columns):
        raise ValueError(
            "The data has no question, and the model was not fitted on a single one. "
            "Pass --question, or name its column with --columns question=NAME."
        )


def load_pipeline(
    model: ModelSource = None, members: Members | None = None, **settings: Unpack[PipelineSettings]
) -> V3FusionPipeline:
    """A pipeline from an ensemble's folder or Hub id, from one VLM, or from `members`. A pipeline stays as it is."""
    if members is not None:
        if model is not None:
            raise ValueError("Give a model or members, not both. To change an ensemble's member, use --bind.")
        return V3FusionPipeline(members=members, **settings)
    if hasattr(model, "answer_windows"):  # not `isinstance`: a checkpoint's copy of the class is another class
        if settings:
            raise ValueError(f"A pipeline keeps its own settings: give {', '.join(settings)} to `pipeline` instead.")
        return cast("V3FusionPipeline", model)
    if not isinstance(model, str | os.PathLike | None):
        return V3FusionPipeline(members=[model], **settings)
    source = os.path.expanduser(model or DEFAULT_ENSEMBLE)
    config = _config_of(source)
    if not config and not _is_adapter(source):
        raise ValueError(f"Unknown model {source!r}: it is neither a checkpoint folder nor a Hub model within reach.")
    if config.get("model_type") == V3FusionConfig.model_type:
        return V3FusionPipeline(V3FusionModel.from_pretrained(source), **settings)
    return V3FusionPipeline(members=[source], **settings)


def _config_of(source: str) -> Json:
    try:
        return PreTrainedConfig.get_config_dict(source)[0]
    except OSError, ValueError:
        return {}


def _is_adapter(source: str) -> bool:
    try:
        return find_adapter_config_file(source) is not None
    except OSError, ValueError:
        return False
