"""Finds where a local model puts its answer: after any thoughts, and for multiple choice at an option's letter."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from string import ascii_uppercase as LETTERS

import torch
from PIL import Image, ImageDraw
from torch.nn.functional import linear
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..processing.answer_text import THINKING_TOKENS, THOUGHT_END, THOUGHT_START, THOUGHT_TAGS
from ..processing.questions import Question
from .prompt_encoder import Prompt, PromptEncoder
from .runner_generate import GenerateRunner

COMMON_PREFIXES = ("", " Answer:", "Answer:", " The answer is", "The answer is")
ENOUGH_MASS = 0.8


def letter_tokens(tokenizer: PreTrainedTokenizerBase) -> list[list[int]]:
    """For A, B, ... as far as the vocabulary has them: the tokens that spell the letter, after a space or not."""
    table = []
    for letter in LETTERS:
        encodings = [tokenizer.encode(text, add_special_tokens=False) for text in (letter, f" {letter}", f"\n{letter}")]
        last_tokens = {tokens[-1] for tokens in encodings if tokens}
        spellings = sorted(token for token in last_tokens if tokenizer.decode([token]).strip().upper() == letter)
        if not spellings:
            break
        table.append(spellings)
    return table


def letter_log_probs(log_probs: torch.Tensor, letters: Sequence[list[int]]) -> torch.Tensor:
    """`(..., vocabulary)` to `(..., letters)`, summing each letter's spellings."""
    return torch.stack([log_probs[..., tokens].logsumexp(-1) for tokens in letters], dim=-1)


def probes() -> list[Question]:
    """Easy questions whose answer is not A, since "A" also starts sentences."""
    picture = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(picture).ellipse((42, 42, 182, 182), fill="red")
    return [
        Question("What colour is the shape?", (picture,), ("green", "red", "blue")),
        Question("Which shape is shown?", (picture,), ("square", "triangle", "circle")),
    ]


def find_answer_prefix(
    tokenizer: PreTrainedTokenizerBase,
    responses: Sequence[list[int]],
    letters: Sequence[list[int]],
    mass: Callable[[str], float],
) -> str:
    """The text after which the letters hold the most probability.

    `responses` are the model's own answers to the probes, whose prefixes are tried first; `mass(prefix)` is the
    mean probability of an offered letter right after `prefix`.
    """
    right_letters = {token for tokens in letters[1:3] for token in tokens}
    own_prefixes = []
    for response in responses:
        steps = [step for step, token in enumerate(response) if token in right_letters]
        if steps:
            # Decoded behind another token, since some tokenizers drop a leading space.
            decoded = tokenizer.decode([letters[0][0], *response[: steps[0]]])
            own_prefixes.append(decoded.lstrip()[1:])
    masses = {}
    for prefix in dict.fromkeys([*sorted(own_prefixes, key=len), *COMMON_PREFIXES]):
        masses[prefix] = mass(prefix)
        if masses[prefix] >= ENOUGH_MASS:
            break
    return max(masses, key=masses.__getitem__)


class Float32Logits:
    """Some tokens' logits in float32. In bfloat16 a logit near 20 moves in steps of an eighth, so options tie.

    Make it before the output layer is packed, which hides its weights.
    """

    def __init__(self, model: PreTrainedModel, tokens: Sequence[int]) -> None:
        self.model = model
        self.tokens = list(tokens)
        head = model.get_output_embeddings()
        is_plain = type(head) is torch.nn.Linear and not head.weight.is_meta
        self.applies = is_plain and head.weight.dtype in (torch.bfloat16, torch.float16)
        if self.applies:
            self.weight = head.weight[self.tokens].detach().float()
            self.bias = None if head.bias is None else head.bias[self.tokens].detach().float()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """On the output layer, so that whatever the model then does to its logits, such as capping them, is done."""
        if not self.applies:
            yield
            return
        with self.model.get_output_embeddings().register_forward_hook(self._recompute):
            yield

    def _recompute(self, _: torch.nn.Module, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
        logits = logits.float()
        states = inputs[0].to(self.weight)
        logits[..., self.tokens] = linear(states, self.weight, self.bias).to(logits.device)
        return logits


class Thinking:
    """Lets a model that cannot be told not to think finish its thoughts, so that its answer is read after them.

    `closing_tag` is `None` until the model, or its chat template, is seen to begin a thought.
    """

    def __init__(self, prompts: PromptEncoder, runner: GenerateRunner) -> None:
        self.prompts = prompts
        self.runner = runner
        last_line = prompts.chat([("user", ["?"])]).rstrip().rpartition("?")[2]
        self.closing_tag = next((end for start, end in THOUGHT_TAGS.items() if last_line.endswith(start)), None)

    def begins_in(self, response: Sequence[int]) -> bool:
        """Whether this response is the first sign that the model thinks."""
        if self.closing_tag is not None:
            return False
        text = self.prompts.tokenizer.decode(response).lstrip()
        self.closing_tag = next((end for start, end in THOUGHT_TAGS.items() if text.startswith(start)), None)
        return self.closing_tag is not None

    def thoughts(self, prompts: Sequence[Prompt]) -> list[str]:
        """What the model writes after each prompt, up to its answer. Thoughts that run too long are closed for it."""
        room = (self.prompts.context or 2**31) - max(map(len, prompts), default=0)
        limit = max(1, min(THINKING_TOKENS, room // 2))
        written = {response.position: response.tokens for response in self.runner.responses(prompts, limit)}
        return [self._thought(written[position], prompt) for position, prompt in enumerate(prompts)]

    def _thought(self, tokens: list[int], prompt: Prompt) -> str:
        text = self.prompts.tokenizer.decode(tokens)
        start = re.match(rf"\s*(?:{THOUGHT_START.pattern})", text)
        end = re.search(rf"(?:{THOUGHT_END.pattern})\s*(?:<answer>)?", text)
        if not (start or end or self._opens_a_thought(prompt)):
            return ""  # this time it answered at once
        start_tag = start[0] if start else ""
        body = text[len(start_tag) : end.start() if end else None]
        return start_tag + self.prompts.plain_text.escape(body) + (end[0] if end else f"\n{self.closing_tag}\n\n")

    def _opens_a_thought(self, prompt: Prompt) -> bool:
        last_words = self.prompts.tokenizer.decode(prompt.tokens["input_ids"][0, -24:])
        return last_words.rstrip().endswith(tuple(THOUGHT_TAGS))
