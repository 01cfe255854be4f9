"""Turns a question into a VLM's inputs, in its own chat format."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from jinja2 import TemplateError

from ..processing.plain_text import PlainText
from ..processing.prompts import bind_images
from ..processing.questions import Question
from ..processing.tile_budget import within_budget

PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
Turns = Sequence[tuple[str, Sequence[str | int]]]  # each role with its text and the positions of its images


@dataclass
class Prompt:
    """`tokens` are `(1, length)` each; `vision` is the rest of the processor's output; `key` names its content."""

    tokens: dict[str, torch.Tensor]
    vision: dict[str, Any]
    key: tuple[Any, ...]

    def __len__(self) -> int:
        return self.tokens["input_ids"].shape[1] if "input_ids" in self.tokens else 0


class PromptEncoder:
    def __init__(self, processor: Any, config: Any) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.plain_text = PlainText(self.tokenizer)
        self.image_token_id = getattr(config, "image_token_id", None)
        self.context = getattr(config.get_text_config(), "max_position_embeddings", None)

    def encode(self, question: Question, text: str, max_tiles: int | None, opening: str = "") -> Prompt:
        """`opening` starts the model's own turn."""
        turns = [("user", bind_images(text, len(question.pictures)))]
        return self.encode_turns(turns, question.pictures, question.picture_keys, max_tiles, opening)

    def encode_turns(
        self, turns: Turns, images: Sequence[Any], keys: Sequence[str], max_tiles: int | None, opening: str = ""
    ) -> Prompt:
        """Tiles give way where the prompt would not fit the context."""
        order = [part for _, parts in turns for part in parts if isinstance(part, int)]
        chat, pictures = self._chat(turns) + opening, [images[index] for index in order]
        inputs = self._process(chat, pictures, max_tiles)
        if pictures and self._lacks_image_tokens(inputs):
            inputs = self._process(self.processor.image_token * len(pictures) + chat, pictures, max_tiles)
        tokens = {name: inputs.pop(name) for name in PER_TOKEN if name in inputs}
        prompt = Prompt(tokens, inputs, (max_tiles, *(keys[index] for index in order)))
        if self.context and len(prompt) >= self.context:
            if pictures and max_tiles != 1:
                return self.encode_turns(turns, images, keys, max_tiles // 2 if max_tiles else 4, opening)
            raise ValueError(f"The prompt has {len(prompt):,} tokens; the model's context is {self.context:,}.")
        return prompt

    def continuation(self, text: str) -> list[int]:
        """Tokens of `text` as the start of the model's turn."""
        chat = self._chat([("user", ["?"])])
        joined = chat[-1].isspace() or chat.endswith(tuple(self.tokenizer.all_special_tokens))
        before = self.tokenizer.encode(chat, add_special_tokens=False)
        text = ("" if joined else " ") + self.plain_text.escape(text)
        tokens = self.tokenizer.encode(chat + text, add_special_tokens=False)
        if tokens[: len(before)] == before:
            return tokens[len(before) :]
        return self.tokenizer.encode(text, add_special_tokens=False)

    def _blocks(self, parts: Sequence[str | int]) -> list[dict[str, str]]:
        blocks = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            if is_text:  # joined first, so that two halves of a special token cannot meet after escaping
                blocks.append({"type": "text", "text": self.plain_text.escape("\n".join(map(str, run)))})
            else:
                blocks += [{"type": "image"} for _ in run]
        return blocks or [{"type": "text", "text": ""}]

    def _chat(self, turns: Turns) -> str:
        messages: list[Any] = [{"role": role, "content": self._blocks(parts)} for role, parts in turns]
        if not (template := getattr(self.processor, "chat_template", None)):
            return "\n".join("".join(block.get("text", "") for block in message["content"]) for message in messages)
        at_once = {"enable_thinking": False} if "enable_thinking" in str(template) else {}
        try:
            return self.processor.apply_chat_template(messages, add_generation_prompt=True, **at_once)
        except TemplateError as error:
            raise ValueError(f"The model's chat template refuses these messages: {error}") from error

    def _process(self, chat: str, pictures: list[Any], max_tiles: int | None) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        if pictures:
            pictures, arguments = within_budget(self.processor.image_processor, pictures, max_tiles)
            arguments["images"] = pictures
        if self.tokenizer.bos_token and chat.startswith(self.tokenizer.bos_token):
            arguments["add_special_tokens"] = False
        return dict(self.processor(text=[chat], return_tensors="pt", **arguments))

    def _lacks_image_tokens(self, inputs: dict[str, Any]) -> bool:
        """Without a chat template, some processors add the placeholders themselves and some do not."""
        if getattr(self.processor, "chat_template", None) or self.image_token_id is None:
            return False
        return not (inputs["input_ids"] == self.image_token_id).any()
