"""The rival: transformers as its documentation shows it, on our prompts and tiles."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from leofusion import Question
from leofusion.configuration.configuration_v3fusion import MemberConfig
from leofusion.processing.prompts import prompt_text
from leofusion.processing.tile_budget import within_budget


class PlainMember:
    def __init__(self, config: MemberConfig, dtype: torch.dtype, device: str) -> None:
        source = {"pretrained_model_name_or_path": config.model, "revision": config.revision}
        self.config = config
        self.model = AutoModelForImageTextToText.from_pretrained(**source, dtype=dtype, device_map=device)
        self.processor = AutoProcessor.from_pretrained(**source, padding_side="left")

    def inputs(self, rows: Sequence[dict], answer_prefix: str = ""):
        questions = [Question.from_row(row) for row in rows]
        chats = [
            [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt_text(question)}]}]
            for question in questions
        ]
        texts = [text + answer_prefix for text in self.processor.apply_chat_template(chats, add_generation_prompt=True)]
        tiles = getattr(self.config, f"{questions[0].kind}_tiles")
        _, sizing = within_budget(
            self.processor.image_processor, [q.pictures[0] for q in questions], tiles, self.config.resolution
        )
        inputs = self.processor(
            text=texts, images=[q.pictures for q in questions], padding=True, return_tensors="pt", **sizing
        )
        return inputs.to(self.model.device, self.model.dtype)

    def generate(self, rows: Sequence[dict], batch_size: int) -> list[str]:
        """Batches hold rows of like length, as a careful user's would."""
        order, texts = sorted(range(len(rows)), key=lambda i: len(prompt_text(Question.from_row(rows[i])))), {}
        for batch in (order[start : start + batch_size] for start in range(0, len(rows), batch_size)):
            inputs = self.inputs([rows[i] for i in batch])
            length = 8 if rows[0]["choices"] else self.config.max_new_tokens
            tokens = self.model.generate(**inputs, max_new_tokens=length, do_sample=False)
            replies = self.processor.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
            texts.update(zip(batch, map(str.strip, replies), strict=True))
        return [texts[i] for i in range(len(rows))]

    @torch.no_grad()
    def letters(self, rows: Sequence[dict]) -> list[str]:
        """One forward pass a row, read after the member's answer prefix."""
        outputs = (
            self.model(**self.inputs([row], self.config.answer_prefix), logits_to_keep=1, use_cache=False)
            for row in rows
        )
        return [self.processor.decode(output.logits[0, -1].argmax()).strip() for output in outputs]
