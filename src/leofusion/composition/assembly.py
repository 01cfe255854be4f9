"""Joins loaded parts into a LEO and its processor, without copying their weights."""

import copy
from collections.abc import Sequence
from dataclasses import asdict

import torch
from transformers import GenerationConfig

from ..configuration.configuration_leo import LeoConfig
from ..modeling.modeling_leo import LeoForConditionalGeneration
from ..modeling.projectors import ChannelProjector, build_projector
from ..processing.image_processing_leo import LeoImageProcessor
from ..processing.processing_leo import LeoProcessor
from .parts import Language, Tower


def leo_from_parts(
    first: Tower,
    second: Tower,
    language: Language,
    sources: dict[str, str],
    fusion: str,
    active_towers: Sequence[str],
) -> LeoForConditionalGeneration:
    """`sources`, `fusion` and `active_towers` are as in `LeoConfig`."""
    towers = {"first": first, "second": second}
    config = LeoConfig(
        text_config=language.model.config,
        first_vision_config=first.model.config,
        second_vision_config=second.model.config,
        first_branch=first.branch.settings(),
        second_branch=second.branch.settings(),
        image_token_id=language.tokenizer.convert_tokens_to_ids(language.image_token),
        untrained_projectors=[name for name, tower in towers.items() if tower.projector_weights is None],
        sources=sources,
        fusion=fusion,
        active_towers=list(active_towers),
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
    return model.eval()


def processor_from_parts(first: Tower, language: Language, tokens_per_tile: int, max_tiles: int | None) -> LeoProcessor:
    tiling = first.tiling.copy()
    if max_tiles is not None:
        tiling["max_tiles"] = max_tiles
    image_processor = LeoImageProcessor(
        size={"height": first.branch.image_size, "width": first.branch.image_size},
        resample=first.resample,
        image_mean=first.branch.image_mean,
        image_std=first.branch.image_std,
        **tiling,
    )
    # The processor's template is the only one; a second would be saved to the same file.
    language.tokenizer.chat_template = None
    return LeoProcessor(
        image_processor,
        language.tokenizer,
        chat_template=language.chat_template,
        image_token=language.image_token,
        image_seq_length=tokens_per_tile,
        tile_markers=asdict(language.markers),
    )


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
