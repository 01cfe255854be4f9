"""BLIP-VQA as a member. It has no chat format and knows no letters, so it scores whole options."""

from collections.abc import Sequence

import torch
from PIL import Image
from transformers import BatchEncoding, PreTrainedModel, ProcessorMixin

from ..configuration.configuration_v3fusion import MemberConfig
from ..processing.member_outputs import MemberOutput, over_all_choices
from ..processing.plain_text import PlainText
from ..processing.prompts import prompt_text
from ..processing.questions import Question
from ..processing.tile_budget import not_a_sliver
from .members import ImageCache
from .runner_generate import GreedyLikelihood


class BlipMember:
    """One question at a time: BLIP's decoder attends to a question's padding, so batching would change answers."""

    def __init__(
        self, config: MemberConfig, model: PreTrainedModel, processor: ProcessorMixin, cache: ImageCache[torch.Tensor]
    ) -> None:
        self.config = config
        self.model = model
        self.processor = processor
        self.cache = cache
        self.tokenizer = processor.tokenizer
        self.text_config = model.config.text_config
        self.plain_text = PlainText(self.tokenizer)

    @torch.no_grad()
    def score_choices(self, questions: Sequence[Question]) -> list[MemberOutput]:
        outputs = []
        for question in questions:
            states, embedding = self._read(question)
            scores = over_all_choices(question, self._likelihoods(states, question.options))
            outputs.append(MemberOutput(scores, embedding=embedding))
        return outputs

    @torch.no_grad()
    def answer(self, questions: Sequence[Question]) -> list[MemberOutput]:
        outputs = []
        for question in questions:
            states, embedding = self._read(question)
            likelihood = GreedyLikelihood()
            tokens = self.model.text_decoder.generate(
                input_ids=torch.tensor([[self.text_config.bos_token_id]], device=states.device),
                encoder_hidden_states=states,
                eos_token_id=self.text_config.sep_token_id,
                pad_token_id=self.text_config.pad_token_id,
                max_new_tokens=self.config.max_new_tokens,
                logits_processor=[likelihood],
            )
            written, steps = likelihood.written(tokens)
            text = self.tokenizer.decode(written[0], skip_special_tokens=True)
            outputs.append(MemberOutput(text=text, log_likelihood=steps.sum().item(), embedding=embedding))
        return outputs

    @torch.no_grad()
    def rate(self, questions: Sequence[Question], answers: Sequence[Sequence[str]]) -> list[list[float]]:
        return [
            self._likelihoods(self._read(q)[0], texts).tolist() for q, texts in zip(questions, answers, strict=True)
        ]

    def _read(self, question: Question) -> tuple[torch.Tensor, torch.Tensor | None]:
        """`(1, tokens, width)` states of the question read against the images' patches, and the patches' mean."""
        key = tuple(question.picture_keys)
        patches = self.cache.get(key)
        if patches is None:
            pictures = question.pictures or [Image.new("RGB", (32, 32), "white")]  # BLIP cannot run without one
            pictures = list(map(not_a_sliver, pictures))
            pixels = self.processor(images=pictures, return_tensors="pt").to(self.model.device, self.model.dtype)
            patches = self.model.vision_model(**pixels).last_hidden_state.flatten(0, 1)[None]
            self.cache.put(key, patches)
        text = prompt_text(question, "names", self.config.prompt) if self.config.prompt else question.text
        tokens = self._tokens([text]).input_ids
        states = self.model.text_encoder(input_ids=tokens, encoder_hidden_states=patches).last_hidden_state
        return states, patches[0].float().mean(0).cpu() if key else None

    def _likelihoods(self, states: torch.Tensor, texts: Sequence[str]) -> torch.Tensor:
        answers = self._tokens([text.strip().removesuffix(".") for text in texts])
        answers.input_ids[:, 0] = self.text_config.bos_token_id
        logits = self.model.text_decoder(
            input_ids=answers.input_ids[:, :-1],
            encoder_hidden_states=states.expand(len(texts), -1, -1),
            use_cache=False,
        ).logits
        log_probs = logits.float().log_softmax(-1).gather(-1, answers.input_ids[:, 1:, None])[..., 0]
        return (log_probs * answers.attention_mask[:, 1:]).sum(1)

    def _tokens(self, texts: Sequence[str]) -> BatchEncoding:
        return self.tokenizer(
            [self.plain_text.escape(text) for text in texts],
            padding=True,
            truncation=True,
            max_length=self.text_config.max_position_embeddings,
            return_tensors="pt",
        ).to(self.model.device)
