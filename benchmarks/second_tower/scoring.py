"""Scores a LEO as `evaluate` does, but on the tower features that training has cached."""

from pathlib import Path

import torch
from splits import in_smolvlms_words

from leofusion import LeoProcessor, Question
from leofusion.configuration.configuration_v3fusion import MemberConfig
from leofusion.evaluation.metrics import relaxed_accuracy
from leofusion.pipelines.member_vlm import VlmMember
from leofusion.pipelines.members import ImageCache, Runtime
from leofusion.training.batches import Collator
from leofusion.training.conversations import conversation_of
from leofusion.training.frozen_towers import FrozenTowers
from leofusion.training.samples import SampleEncoder
from leofusion.training.trainable import load_leo


class Scored:
    def __init__(self, folder: Path, cache: Path) -> None:
        self.model = load_leo(str(folder), attn_implementation={"text_config": "eager"})
        self.processor = LeoProcessor.from_pretrained(folder)
        self.encode = SampleEncoder(self.processor, context=8192)
        self.towers = FrozenTowers(self.model, [], self.processor.image_processor, "cpu", torch.bfloat16)
        self.towers.open_cache(cache, 20, [], (0, 1))

    @torch.no_grad()
    def losses(self, rows: list[dict]) -> list[float]:
        """The negative log-likelihood of each row's answer."""
        collate, losses = Collator.for_leo(self.processor, self.towers.needs_pixels(), True, 8192), []
        for row in rows:
            batch = collate([self.encode(conversation_of(in_smolvlms_words(row)))])
            features = self.towers.model_inputs(batch.pop("images"))
            losses.append(self.model(**batch, **features, num_items_in_batch=1, use_cache=False).loss.item())
        return losses

    @torch.no_grad()
    def row_scores(self, rows: list[dict]) -> list[float]:
        """Accuracy on multiple choice, and ChartQA's relaxed accuracy on open questions."""
        questions, encoded = [Question.from_row(row) for row in rows], ImageCache(budget=2**32)
        for row, question in zip(rows, questions, strict=True):
            (image,) = self.encode(conversation_of(row)).images
            tokens = self.model.fuse_features(self.towers.features(image))
            encoded.put((1, *question.picture_keys), {"pooler_output": tokens})
        config = MemberConfig("leo", answer_prefix=" Answer:", choice_tiles=1, open_tiles=1, max_new_tokens=16)
        member = VlmMember(config, self.model, self.processor, encoded, Runtime())
        if rows[0]["choices"]:
            picks = [int(torch.as_tensor(output.log_probs).argmax()) for output in member.score_choices(questions)]
            return [float(pick == row["answer_index"]) for pick, row in zip(picks, rows, strict=True)]
        return [relaxed_accuracy(output.text, row) for output, row in zip(member.answer(questions), rows, strict=True)]
