"""Lets a local model that cannot be told not to think finish its thoughts, so that its answer is read after them."""

import re
from collections.abc import Sequence
from typing import Any

from ..processing.replies import THINKING_TOKENS, THOUGHT_END, THOUGHT_START, THOUGHT_TAGS
from .prompt_encoder import Prompt, PromptEncoder


class Thinking:
    """`closing_tag` is `None` until the model, or its chat template, is seen to begin a thought."""

    def __init__(self, prompts: PromptEncoder, runner: Any) -> None:
        self.prompts = prompts
        self.runner = runner
        self.closing_tag: str | None = None
        last_line = prompts.chat([("user", ["?"])]).rstrip().rpartition("?")[2]
        self._note(next((tag for tag in THOUGHT_TAGS if last_line.endswith(tag)), ""))

    def begins_in(self, response: Sequence[int]) -> bool:
        """Whether this response is the first sign that the model thinks."""
        return self.closing_tag is None and self._note(self.prompts.tokenizer.decode(response))

    def _note(self, text: str) -> bool:
        if tag := next((tag for tag in THOUGHT_TAGS if text.lstrip().startswith(tag)), None):
            self.closing_tag = THOUGHT_TAGS[tag]
        return tag is not None

    def thoughts(self, prompts: Sequence[Prompt]) -> list[str]:
        """What the model writes after each prompt, up to its answer. Thoughts that run too long are closed for it."""
        room = (self.prompts.context or 2**31) - max(map(len, prompts), default=0)
        responses = self.runner.responses(prompts, max(1, min(THINKING_TOKENS, room // 2)))
        written = {position: tokens for position, tokens, *_ in responses}
        return [self._thought(written[position], prompt) for position, prompt in enumerate(prompts)]

    def _thought(self, tokens: list[int], prompt: Prompt) -> str:
        text = self.prompts.tokenizer.decode(tokens)
        start = re.match(rf"\s*(?:{THOUGHT_START.pattern})", text)
        end = re.search(rf"(?:{THOUGHT_END.pattern})\s*(?:<answer>)?", text)
        if not (start or end or self._opens_a_thought(prompt)):
            return ""  # this time it answered at once
        opening = start[0] if start else ""
        body = text[len(opening) : end.start() if end else None]
        return opening + self.prompts.plain_text.escape(body) + (end[0] if end else f"\n{self.closing_tag}\n\n")

    def _opens_a_thought(self, prompt: Prompt) -> bool:
        last_words = self.prompts.tokenizer.decode(prompt.tokens["input_ids"][0, -24:])
        return last_words.rstrip().endswith(tuple(THOUGHT_TAGS))
