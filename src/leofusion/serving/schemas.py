"""The requests that the server takes, and the tasks that they come to."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..pipelines.prompt_encoder import Turns
from ..processing.answer_values import AnswerType, conventions_of
from ..processing.fields import checked_fields
from ..processing.printed_options import question_in
from ..processing.prompts import LONG_ANSWER_TOKENS
from ..processing.questions import MAX_CHARACTERS, MAX_CHOICES, MAX_IMAGES, Question, Row
from .image_sources import ImageSources
from .json_replies import schema_fields
from .replies import ReplyTask

MAX_PARTS = 1000
MAX_TOKENS = 4096
Stop = Annotated[str, Field(min_length=1, max_length=200)]


def _with_images(row: Row, urls: list[str], sources: ImageSources) -> Row:
    Question.from_row(row)  # refuses a bad question before any image is fetched
    return row | Row(images=sources.read(urls))


class AnswerRequest(BaseModel):
    """Any other key is refused: in a row it could stand in for a member's output."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    question: str | None = None
    image: str | None = None
    images: list[str] | None = Field(None, max_length=MAX_IMAGES)
    choices: list[str] | None = Field(None, max_length=MAX_CHOICES)
    hint: str | None = None
    system: str | None = None
    answer_type: AnswerType | None = None
    fields: dict[str, Any] | None = None
    locale: str | None = Field(None, max_length=40)
    model: str | None = None

    def row(self, sources: ImageSources) -> Row:
        if (self.image is None) == (self.images is None):
            raise ValueError("Give either `image` or `images`; `images: []` asks without one.")
        if self.fields is not None and (self.question or self.choices or self.answer_type):
            raise ValueError("Give `fields`, or a question with its `choices` or `answer_type`, but not both.")
        conventions_of(self.locale)
        row = Row(question=self.question or "", choices=self.choices, hint=self.hint or "", system=self.system)
        row |= Row(answer_type=self.answer_type, locale=self.locale)
        if self.fields is not None:
            row["fields"] = checked_fields(self.fields)
        urls = [self.image] if self.image is not None else self.images
        return _with_images(row, urls or [], sources)


class ImageUrl(BaseModel):
    url: str


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: ImageUrl


Part = Annotated[TextPart | ImagePart, Field(discriminator="type")]


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[Part], Field(max_length=MAX_PARTS)]

    def parts(self) -> list[TextPart | ImagePart]:
        if isinstance(self.content, str):
            return [TextPart(type="text", text=self.content)]
        return self.content


class StreamOptions(BaseModel):
    include_usage: bool = False


class TextFormat(BaseModel):
    type: Literal["text"]


class NamedSchema(BaseModel):
    definition: dict[str, Any] = Field(alias="schema")


class SchemaFormat(BaseModel):
    type: Literal["json_schema"]
    json_schema: NamedSchema


class ChatRequest(BaseModel):
    """OpenAI's chat completion. What would change the form of the reply is refused, and other keys are ignored."""

    messages: list[Message] = Field(min_length=1, max_length=MAX_PARTS)
    model: str | None = Field(None, max_length=1000)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    n: Literal[1] | None = None
    tools: list[object] | None = Field(None, max_length=0)
    response_format: Annotated[TextFormat | SchemaFormat, Field(discriminator="type")] | None = None

    @property
    def reply_schema(self) -> dict[str, Any] | None:
        return self.response_format.json_schema.definition if isinstance(self.response_format, SchemaFormat) else None

    def reply_task(self, sources: ImageSources) -> ReplyTask:
        """For a lone model."""
        turns, urls = self._turns()
        max_tokens = self.max_completion_tokens or self.max_tokens or LONG_ANSWER_TOKENS
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        return ReplyTask(
            turns=turns,
            images=sources.read(urls),
            max_tokens=min(max_tokens, MAX_TOKENS),
            temperature=max(self.temperature, 1e-4) if self.temperature else 0,
            top_p=1.0 if self.top_p is None else self.top_p,
            seed=self.seed,
            stops=stops or [],
            top_logprobs=(self.top_logprobs or 0) if self.logprobs else None,
        )

    def row(self, sources: ImageSources) -> Row:
        """For an ensemble: the last message is the question, about all images, and the earlier ones are its hint.

        With a schema, its properties are the questions, and the last message is a part of their hint too.
        """
        turns, urls = self._turns()
        *earlier, (_, last) = ((role, "\n".join(p for p in parts if isinstance(p, str))) for role, parts in turns)
        if self.reply_schema is None:
            row = question_in(last)
        else:
            row = Row(fields=schema_fields(self.reply_schema), hint=last)
        context = [f"{role}: {text}" for role, text in earlier if text and role != "system"]
        row["hint"] = "\n".join([*context, row["hint"]]).strip()
        row["system"] = "\n".join(text for role, text in earlier if role == "system")
        return _with_images(row, urls, sources)

    def _turns(self) -> tuple[Turns, list[str]]:
        """The turns, and the URLs of the images that they refer to by position."""
        turns = []
        urls: list[str] = []
        for message in self.messages:
            parts: list[str | int] = []
            for part in message.parts():
                if isinstance(part, ImagePart):
                    parts.append(len(urls))
                    urls.append(part.image_url.url)
                else:
                    parts.append(part.text)
            role = "system" if message.role == "developer" else message.role
            turns.append((role, parts))
        if self.messages[-1].role != "user":
            raise ValueError("The last message must be the user's.")
        characters = sum(len(part) for _, parts in turns for part in parts if isinstance(part, str))
        if characters > MAX_CHARACTERS or len(urls) > MAX_IMAGES:
            raise ValueError(
                f"The messages are past the limit of {MAX_CHARACTERS:,} characters or {MAX_IMAGES} images."
            )
        return turns, urls
