"""Joins loaded parts into a LEO and its processor, without copying their weights."""

import copy
from dataclasses import asdict
from typing import Any

import torch
from transformers import GenerationConfig

from ..configuration.configuration_leo import LeoConfig
from ..modeling.modeling_leo import LeoForConditionalGeneration
from ..modeling.projectors import ChannelProjector, build_projector
from ..processing.image_processing_leo import LeoImageProcessor
from ..processing.processing_leo import LeoProcessor
from .parts import Language, Tower


def assemble(
    first: Tower, second: Tower, language: Language, max_tiles: int | None, **settings: Any
) -> tuple[LeoForConditionalGeneration, LeoProcessor]:
    """`settings` are further fields of `LeoConfig`."""
    towers = {"first": first, "second": second}
    tokenizer = language.tokenizer
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    # The processor's template is the only one; a second would be saved to the same file.
    tokenizer.chat_template = None
    config = LeoConfig(
        text_config=language.model.config,
        first_vision_config=first.model.config,
        second_vision_config=second.model.config,
        first_branch=first.branch.settings(),
        second_branch=second.branch.settings(),
        image_token_id=tokenizer.convert_tokens_to_ids(language.image_token),
        untrained_projectors=[name for name, tower in towers.items() if tower.projector_weights is None],
        **settings,
    )
    with torch.device("meta"):
        model = LeoForConditionalGeneration(config)
    model.language_model = language.model
    embedding_size = language.model.get_input_embeddings().embedding_dim
    if config.fusion == "channel":
        model.channel_projector = ChannelProjector(embedding_size).to(language.model.dtype)
    for name, tower in towers.items():
        projector = build_projector(tower.branch, embedding_size)
        if tower.projector_weights is not None:
            projector.load_state_dict(tower.projector_weights)
        setattr(model, f"{name}_tower", tower.model)
        setattr(model, f"{name}_projector", projector.to(language.model.dtype))
    model.generation_config = _generation_config(language, config.image_token_id)

    image_processor = LeoImageProcessor(
        size={"height": first.branch.image_size, "width": first.branch.image_size},
        resample=first.resample,
        image_mean=first.branch.image_mean,
        image_std=first.branch.image_std,
        **first.tiling | ({} if max_tiles is None else {"max_tiles": max_tiles}),
    )
    processor = LeoProcessor(
        image_processor,
        tokenizer,
        chat_template=language.chat_template,
        image_token=language.image_token,
        image_seq_length=config.tokens_per_tile,
        tile_markers=asdict(language.markers),
    )
    return model.eval(), processor


def _generation_config(language: Language, image_token_id: int) -> GenerationConfig:
    generation = copy.deepcopy(language.generation_config)
    ends = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
    ends = [*ends, language.tokenizer.eos_token_id]
    if "<|im_end|>" in language.chat_template:  # InternLM2 ends a turn with it, and names another token as its end
        ends.append(language.tokenizer.get_added_vocab().get("<|im_end|>"))
    generation.eos_token_id = [token for token in dict.fromkeys(ends) if token is not None] or None
    generation.pad_token_id = language.tokenizer.pad_token_id
    # A generated placeholder would have no image to stand for when the text is read again.
    generation.suppress_tokens = [*(generation.suppress_tokens or []), image_token_id]
    generation._from_model_config = False
    return generation
