"""Encoders as members. SigLIP and CLIP score options by their text; DINOv2 and its like give features alone."""

from collections.abc import Sequence
from itertools import batched

import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import BaseImageProcessor, PreTrainedModel, PreTrainedTokenizerBase

from ..processing.member_outputs import MemberOutput, over_all_choices
from ..processing.plain_text import PlainText
from ..processing.questions import Question, RowError
from ..processing.tile_budget import not_a_sliver
from .members import ImageCache, Runtime

CAPTION = "a photo of a {option}."
SIGLIP_TOKENS = 64  # it pools the last position, and was trained on texts that are padded to this length


class ImageEncoder:
    """It finds all options alike. Its embedding is for a fitted head to read."""

    def __init__(
        self,
        model: PreTrainedModel,
        image_processor: BaseImageProcessor,
        cache: ImageCache[torch.Tensor],
        runtime: Runtime,
    ) -> None:
        self.model = model
        self.image_processor = image_processor
        self.cache = cache
        self.runtime = runtime

    @torch.no_grad()
    def score_choices(self, questions: Sequence[Question]) -> list[MemberOutput | RowError]:
        features = self._features(questions)
        outputs: list[MemberOutput | RowError] = []
        for question in questions:
            if not question.pictures:
                outputs.append(RowError("an encoder needs an image"))
                continue
            embedding = torch.stack([features[key] for key in question.picture_keys]).mean(0)
            logits = self._logits(embedding, question.options)
            outputs.append(MemberOutput(over_all_choices(question, logits), embedding=embedding))
        return outputs

    def _logits(self, embedding: torch.Tensor, options: Sequence[str]) -> torch.Tensor:
        return torch.zeros(len(options))

    def _features(self, questions: Sequence[Question]) -> dict[str, torch.Tensor]:
        """By picture key."""
        pictures = {key: picture for q in questions for key, picture in zip(q.picture_keys, q.pictures, strict=True)}
        features = {key: cached for key in pictures if (cached := self.cache.get(key)) is not None}
        for keys in batched([key for key in pictures if key not in features], self.runtime.batch_size, strict=False):
            for key, vector in zip(keys, self._encode([pictures[key] for key in keys]), strict=True):
                features[key] = vector
                self.cache.put(key, vector)
        return features

    def _encode(self, pictures: Sequence[Image.Image]) -> torch.Tensor:
        """`(pictures, width)`: the pooled output and the mean of the patches, side by side and each of length one."""
        inputs = self.image_processor(list(map(not_a_sliver, pictures)), return_tensors="pt", **self._whole_picture())
        inputs = inputs.to(self.model.device, self.model.dtype)
        output = getattr(self.model, "get_image_features", self.model)(**inputs)
        states = output.last_hidden_state
        pooled = getattr(output, "pooler_output", None)
        if states.ndim == 4:  # a convolutional network, whose pooled output is that mean
            parts = [states.mean((2, 3))]
        else:
            parts = [states[:, 0] if pooled is None else pooled, states.mean(1)]
        return torch.cat([normalize(part.float()) for part in parts], dim=1).cpu()

    def _whole_picture(self) -> dict[str, object]:
        """A crop to the centre would hide a defect at the edge."""
        crop = dict(getattr(self.image_processor, "crop_size", None) or {})
        if not crop or not self.image_processor.do_center_crop or hasattr(self.image_processor, "crop_pct"):
            return {}
        return {"size": {"height": crop["height"], "width": crop["width"]}, "do_center_crop": False}


class ImageTextEncoder(ImageEncoder):
    """It does not read the question. Each option's text is encoded once."""

    def __init__(
        self,
        model: PreTrainedModel,
        image_processor: BaseImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        cache: ImageCache[torch.Tensor],
        runtime: Runtime,
        caption: str | None = None,
    ) -> None:
        super().__init__(model, image_processor, cache, runtime)
        self.caption = caption or CAPTION
        self.tokenizer = tokenizer
        self.plain_text = PlainText(tokenizer)
        self.texts = ImageCache[torch.Tensor]()

    @torch.no_grad()
    def option_vectors(self, options: Sequence[str]) -> torch.Tensor:
        """`(options, width)`, each of length one."""
        vectors = {option: cached for option in options if (cached := self.texts.get(option)) is not None}
        missing = [option for option in options if option not in vectors]
        for batch in batched(missing, 4 * self.runtime.batch_size, strict=False):
            for option, vector in zip(batch, self._encode_texts(batch), strict=True):
                vectors[option] = vector
                self.texts.put(option, vector)
        return torch.stack([vectors[option] for option in options])

    def _logits(self, embedding: torch.Tensor, options: Sequence[str]) -> torch.Tensor:
        texts = self.option_vectors(options)
        image = normalize(embedding[: texts.shape[1]], dim=0)
        return self.model.logit_scale.float().exp().item() * texts @ image

    def _encode_texts(self, options: Sequence[str]) -> torch.Tensor:
        names = [option.replace("_", " ").strip().removesuffix(".").lower() for option in options]
        captions = [self.plain_text.escape(self.caption.replace("{option}", name)) for name in names]
        is_siglip = self.model.config.model_type.startswith("siglip")
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.tokenizer(
            captions,
            padding="max_length" if is_siglip else "longest",
            max_length=min(length, SIGLIP_TOKENS) if is_siglip else length,
            truncation=True,
            return_attention_mask=not is_siglip,
            return_tensors="pt",
        )
        output = self.model.get_text_features(**tokens.to(self.model.device))
        return normalize(output.pooler_output.float()).cpu()
