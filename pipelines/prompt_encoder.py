"""Turns a question into a VLM's inputs, in its own chat format."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from jinja2 import TemplateError
from PIL import Image
from transformers import PreTrainedConfig, ProcessorMixin

from ..processing.answer_text import THOUGHT_TAGS
from ..processing.plain_text import PlainText
from ..processing.prompts import prompt_parts
from ..processing.questions import Question
from ..processing.tile_budget import within_budget

PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
# The variables by which chat templates turn thinking off.
THINKING_SWITCH = re.compile(r"(?<![\w.'\"</])(enable_thinking|thinking(?= is defined| ?-?%}))")

type ModelInputs = dict[str, Any]  # whatever a processor gives its model
type Turns = Sequence[tuple[str, Sequence[str | int]]]  # each role with its text and the positions of its images


@dataclass
class Prompt:
    """`tokens` are `(1, length)` each; `vision` is the rest of the processor's output; `key` names its content:
    the limit on tiles, then each picture's hash.
    """

    tokens: dict[str, torch.Tensor]
    vision: ModelInputs
    key: tuple[int | str | None, ...]

    def __len__(self) -> int:
        return self.tokens["input_ids"].shape[1] if "input_ids" in self.tokens else 0


class PromptEncoder:
    def __init__(self, processor: ProcessorMixin, config: PreTrainedConfig, resolution: str) -> None:
        self.processor = processor
        self.resolution = resolution
        self.tokenizer = processor.tokenizer
        image_token = str(getattr(processor, "image_token", None))
        if not getattr(processor, "chat_template", None) and image_token in str(self.tokenizer.chat_template):
            processor.chat_template = self.tokenizer.chat_template  # Phi-4's processor drops it on loading
        self.plain_text = PlainText(self.tokenizer)
        self.image_token_id = getattr(config, "image_token_id", None)
        self.context = getattr(config.get_text_config(), "max_position_embeddings", None)

    def encode(
        self, question: Question, text: str, max_tiles: int | None, answer_prefix: str = "", system: str | None = None
    ) -> Prompt:
        """`answer_prefix` starts the model's own turn. The question's own system message wins over `system`."""
        turns = self.with_system([("user", prompt_parts(question, text))], question.system or system)
        return self.encode_turns(turns, question.pictures, question.picture_keys, max_tiles, answer_prefix)

    def with_system(self, turns: Turns, system: str | None) -> Turns:
        """Where the chat template has no place for a system message, it opens the first turn."""
        if not system:
            return turns
        if self._takes_system:
            return [("system", [system]), *turns]
        (role, parts), *later = turns
        return [(role, [system, *parts]), *later]

    @cached_property
    def _takes_system(self) -> bool:
        """Some templates refuse one, and some drop it without a word."""
        try:
            return "rhubarb" in self.chat([("system", ["rhubarb"]), ("user", ["?"])])
        except ValueError, TypeError:
            return False

    def encode_turns(
        self,
        turns: Turns,
        images: Sequence[Image.Image],
        keys: Sequence[str],
        max_tiles: int | None,
        answer_prefix: str = "",
    ) -> Prompt:
        """Tiles give way where the prompt would not fit the context."""
        order = [part for _, parts in turns for part in parts if isinstance(part, int)]
        chat = self.chat(turns)
        pictures = [images[index] for index in order]
        if getattr(self.processor, "chat_template", None):
            inputs = self._process(chat + answer_prefix, pictures, max_tiles)
        else:
            inputs = self._process_untemplated(chat, answer_prefix, pictures, max_tiles)
        inputs.pop("labels", None)  # PaliGemma's processor adds them unasked
        tokens = {name: inputs.pop(name) for name in PER_TOKEN if name in inputs}
        prompt = Prompt(tokens, inputs, (max_tiles, *(keys[index] for index in order)))
        if self.context and len(prompt) >= self.context:
            if pictures and max_tiles != 1:
                return self.encode_turns(turns, images, keys, max_tiles // 2 if max_tiles else 4, answer_prefix)
            raise ValueError(f"The prompt has {len(prompt):,} tokens; the model's context is {self.context:,}.")
        return prompt

    def continuation(self, text: str) -> list[int]:
        """Tokens of `text` as the start of the model's turn."""
        chat = self.chat([("user", ["?"])])
        joined = chat[-1].isspace() or chat.endswith((*self.tokenizer.all_special_tokens, *THOUGHT_TAGS))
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

    def chat(self, turns: Turns) -> str:
        contents = [self._blocks(parts) for _, parts in turns]
        template = getattr(self.processor, "chat_template", None)
        if not template:
            return "\n".join("".join(block.get("text", "") for block in content) for content in contents)
        messages = [{"role": role, "content": content} for (role, _), content in zip(turns, contents, strict=True)]
        thinking_off = dict.fromkeys(THINKING_SWITCH.findall(str(template)), False)
        try:
            return self.processor.apply_chat_template(messages, add_generation_prompt=True, **thinking_off)
        except TemplateError as error:
            raise ValueError(f"The model's chat template refuses these messages: {error}") from error

    def _process(self, chat: str, pictures: list[Image.Image], max_tiles: int | None) -> ModelInputs:
        arguments: ModelInputs = {}
        if pictures:
            pictures, arguments = within_budget(self.processor.image_processor, pictures, max_tiles, self.resolution)
            arguments["images"] = [pictures]  # LLaVA-OneVision takes a flat list for one image a prompt
        if self.tokenizer.bos_token and chat.startswith(self.tokenizer.bos_token):
            arguments["add_special_tokens"] = False
        return dict(self.processor(text=[chat], return_tensors="pt", **arguments))

    def _process_untemplated(
        self, text: str, answer_prefix: str, pictures: list[Image.Image], max_tiles: int | None
    ) -> ModelInputs:
        """Such a processor may end the prompt in a way of its own, so the prefix's tokens are added after it."""
        inputs = None
        if not (pictures and hasattr(self.processor, "image_seq_length")):  # PaliGemma's would only warn
            with suppress(ValueError):  # some add the images' placeholders themselves, and some refuse to
                inputs = self._process(text, pictures, max_tiles)
        if inputs is None or (pictures and self._lacks_image_tokens(inputs)):
            placeholders = str(getattr(self.processor, "image_token", "")) * len(pictures)
            inputs = self._process(placeholders + text, pictures, max_tiles)
        if answer_prefix:
            ids = torch.tensor([self.tokenizer.encode(answer_prefix, add_special_tokens=False)])
            # Type 1 is PaliGemma's for the answer, which its prompt does not see.
            ones = torch.ones_like(ids)
            tails = {"input_ids": ids, "attention_mask": ones, "token_type_ids": ones, "mm_token_type_ids": ones * 0}
            inputs |= {name: torch.cat([inputs[name], tail], dim=1) for name, tail in tails.items() if name in inputs}
        return inputs

    def _lacks_image_tokens(self, inputs: ModelInputs) -> bool:
        return self.image_token_id is not None and not (inputs["input_ids"] == self.image_token_id).any()
