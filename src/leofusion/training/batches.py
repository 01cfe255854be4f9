"""From samples to the inputs of one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import torch
from torch.nn.utils.rnn import pad_sequence

from ..processing.image_processing_leo import LeoImageProcessor
from ..processing.processing_leo import LeoProcessor
from .samples import Sample
from .tiles import BatchImage, TiledImage

IGNORED = -100
# A CPU keeps a compiled kernel, of several megabytes, for each shape that it meets; a GPU's matrix units like it too.
LENGTH_MULTIPLE = 16


class TrainingBatch(TypedDict):
    """The model's arguments, but for `images`, which `FrozenTowers` turns into features.

    The tensors are [rows, length]. With the mask `logits_to_keep`, `shift_labels` is flat and has only its places.
    """

    input_ids: torch.Tensor
    labels: torch.Tensor
    shift_labels: torch.Tensor
    logits_to_keep: NotRequired[torch.Tensor]
    images: list[BatchImage]


@dataclass
class Collator:
    """Pads on the right, where causal attention hides the padding without a mask.

    Args:
        needs_pixels: Whether an image has to be decoded, or its features are at hand.
        context: Padding stops there, as a model may have no position beyond it.
    """

    image_processor: LeoImageProcessor
    image_token_id: int
    pad_token_id: int
    tokens_per_tile: int
    needs_pixels: Callable[[TiledImage], bool]
    sparse_logits: bool
    context: int

    @classmethod
    def for_leo(
        cls, processor: LeoProcessor, needs_pixels: Callable[[TiledImage], bool], sparse_logits: bool, context: int
    ) -> Collator:
        """It keeps only what it needs of the processor, as it is copied into each worker."""
        return cls(
            image_processor=processor.image_processor,
            image_token_id=processor.image_token_id,
            pad_token_id=processor.tokenizer.pad_token_id,
            tokens_per_tile=processor.image_seq_length,
            needs_pixels=needs_pixels,
            sparse_logits=sparse_logits,
            context=context,
        )

    def __call__(self, places: Sequence[Sample | None]) -> TrainingBatch:
        samples = [sample for sample in places if sample]
        if not samples:
            # A process that has no row left still makes its pass, since the others wait for its gradients.
            samples = [Sample(input_ids=[self.pad_token_id] * 2, supervised=[False] * 2, images=[], length=2)]
        id_rows, label_rows = zip(*map(self._widened, samples), strict=True)
        labels = self._padded(label_rows, IGNORED)
        shift_labels = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
        batch = TrainingBatch(
            input_ids=self._padded(id_rows, self.pad_token_id),
            labels=labels,
            shift_labels=shift_labels,
            images=[self._loaded(image) for sample in samples for image in sample.images],
        )
        if self.sparse_logits:
            has_label = shift_labels != IGNORED
            batch["logits_to_keep"] = has_label
            batch["shift_labels"] = shift_labels[has_label]
        return batch

    def _loaded(self, image: TiledImage) -> BatchImage:
        pixel_values = image.pixel_values(self.image_processor) if self.needs_pixels(image) else None
        return BatchImage(image, pixel_values)

    def _widened(self, sample: Sample) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.tensor(sample.input_ids)
        repeats = torch.where(ids == self.image_token_id, self.tokens_per_tile, 1)
        labels = ids.masked_fill(~torch.tensor(sample.supervised), IGNORED)
        return ids.repeat_interleave(repeats), labels.repeat_interleave(repeats)

    def _padded(self, rows: Sequence[torch.Tensor], value: int) -> torch.Tensor:
        batch = pad_sequence(list(rows), batch_first=True, padding_value=value)
        length = batch.shape[1]
        room = max(0, self.context - length)
        padding = min(-length % LENGTH_MULTIPLE, room)
        return torch.nn.functional.pad(batch, (0, padding), value=value)
