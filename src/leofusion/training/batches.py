"""From samples to the inputs of one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from .samples import Sample
from .tiles import TiledImage

IGNORED = -100
# A CPU keeps a compiled kernel, of several megabytes, for each shape that it meets; a GPU's matrix units like it too.
LENGTH_MULTIPLE = 16


@dataclass
class Collator:
    """Pads on the right, where causal attention hides the padding without a mask.

    Args:
        needs_pixels: Whether an image has to be decoded, or its features are at hand.
        context: Padding stops there, as a model may have no position beyond it.
    """

    image_processor: Any
    image_token_id: int
    pad_token_id: int
    tokens_per_tile: int
    needs_pixels: Callable[[TiledImage], bool]
    sparse_logits: bool
    context: int

    @classmethod
    def for_leo(
        cls, processor: Any, needs_pixels: Callable[[TiledImage], bool], sparse_logits: bool, context: int
    ) -> Collator:
        """It keeps only what it needs of the processor, as it is copied into each worker."""
        tokens = processor.image_token_id, processor.tokenizer.pad_token_id, processor.image_seq_length
        return cls(processor.image_processor, *tokens, needs_pixels, sparse_logits, context)

    def __call__(self, places: Sequence[Sample | None]) -> dict[str, Any]:
        # A process that has no row left still makes its pass, since the others wait for its gradients.
        samples = [sample for sample in places if sample] or [Sample([self.pad_token_id] * 2, [False] * 2, [], 2)]
        ids, labels = zip(*map(self._widened, samples), strict=True)
        batch: dict[str, Any] = {"input_ids": self._padded(ids, self.pad_token_id)}
        batch["labels"] = self._padded(labels, IGNORED)
        batch["shift_labels"] = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        if self.sparse_logits:
            batch["logits_to_keep"] = batch["shift_labels"] != IGNORED
            batch["shift_labels"] = batch["shift_labels"][batch["logits_to_keep"]]
        batch["images"] = [
            (image, image.pixel_values(self.image_processor) if self.needs_pixels(image) else None)
            for sample in samples
            for image in sample.images
        ]
        return batch

    def _widened(self, sample: Sample) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.tensor(sample.input_ids)
        repeats = torch.where(ids == self.image_token_id, self.tokens_per_tile, 1)
        labels = ids.masked_fill(~torch.tensor(sample.supervised), IGNORED)
        return ids.repeat_interleave(repeats), labels.repeat_interleave(repeats)

    def _padded(self, rows: Sequence[torch.Tensor], value: int) -> torch.Tensor:
        batch = pad_sequence(list(rows), batch_first=True, padding_value=value)
        more = min(-batch.shape[1] % LENGTH_MULTIPLE, max(0, self.context - batch.shape[1]))
        return torch.nn.functional.pad(batch, (0, more), value=value)
