"""The requests that the server takes, and the tasks that they come to."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..processing.printed_options import question_in
from ..processing.prompts import LONG_ANSWER_TOKENS
from ..processing.questions import MAX_CHARACTERS, MAX_CHOICES, MAX_IMAGES, Question
from .image_sources import ImageSources
from .replies import Conversation

MAX_PARTS = 1000
MAX_TOKENS = 4096
Stop = Annotated[str, Field(min_length=1, max_length=200)]


class AnswerRequest(BaseModel):
    """Any other key is refused: in a row it could stand in for a member's output."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    question: str
    image: str | None = None
    images: list[str] | None = Field(None, max_length=MAX_IMAGES)
    choices: list[str] | None = Field(None, max_length=MAX_CHOICES)
    hint: str | None = None
    model: str | None = None

    def row(self, sources: ImageSources) -> dict[str, Any]:
        if (self.image is None) == (self.images is None):
            raise ValueError("Give either `image` or `images`; `images: []` asks without one.")
        row = self.model_dump(include={"question", "choices", "hint"})
        Question.from_row(row)
        return row | {"images": sources.read(self.images or [] if self.image is None else [self.image])}


class ImageUrl(BaseModel):
    url: str


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: ImageUrl


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: (
        str | Annotated[list[Annotated[TextPart | ImagePart, Field(discriminator="type")]], Field(max_length=MAX_PARTS)]
    )


class StreamOptions(BaseModel):
    include_usage: bool = False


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
    tools: list[Any] | None = Field(None, max_length=0)
    response_format: dict[Literal["type"], Literal["text"]] | None = None

    def conversation(self, sources: ImageSources) -> Conversation:
        turns, urls = self._turns()
        return Conversation(
            turns,
            sources.read(urls),
            min(self.max_completion_tokens or self.max_tokens or LONG_ANSWER_TOKENS, MAX_TOKENS),
            max(self.temperature, 1e-4) if self.temperature else 0,
            1.0 if self.top_p is None else self.top_p,
            self.seed,
            [self.stop] if isinstance(self.stop, str) else self.stop or [],
            (self.top_logprobs or 0) if self.logprobs else None,
        )

    def row(self, sources: ImageSources) -> dict[str, Any]:
        """For an ensemble: the last message is the question, about all images, and the earlier ones are its hint."""
        turns, urls = self._turns()
        *earlier, last = ("\n".join(part for part in parts if isinstance(part, str)) for _, parts in turns)
        row = question_in(last)
        context = [f"{role}: {text}" for (role, _), text in zip(turns, earlier, strict=False) if text]
        row["hint"] = "\n".join([*context, row["hint"]]).strip()
        Question.from_row(row)
        return row | {"images": sources.read(urls)}

    def _turns(self) -> tuple[list[tuple[str, list[str | int]]], list[str]]:
        turns, urls = list[tuple[str, list[str | int]]](), list[str]()
        for message in self.messages:
            parts: list[str | int] = []
            for part in [message.content] if isinstance(message.content, str) else message.content:
                if isinstance(part, ImagePart):
                    parts.append(len(urls))
                    urls.append(part.image_url.url)
                else:
                    parts.append(part if isinstance(part, str) else part.text)
            turns.append(("system" if message.role == "developer" else message.role, parts))
        if self.messages[-1].role != "user":
            raise ValueError("The last message must be the user's.")
        characters = sum(len(part) for _, parts in turns for part in parts if isinstance(part, str))
        if characters > MAX_CHARACTERS or len(urls) > MAX_IMAGES:
            raise ValueError(
                f"The messages are past the limit of {MAX_CHARACTERS:,} characters or {MAX_IMAGES} images."
            )
        return turns, urls
