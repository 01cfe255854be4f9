"""LEO: two vision towers whose projected tokens are interleaved, tile by tile, for one language model."""

import os
from collections.abc import Collection
from typing import Any, Self

import torch
from transformers import AutoModel, AutoModelForCausalLM, Cache, GenerationMixin, PreTrainedModel, initialization
from transformers.modeling_outputs import BaseModelOutputWithPooling, MultimodalCausalLMOutputWithPast
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from ..configuration.configuration_leo import LeoConfig
from ..configuration.remote_code import SelfContained, installed_acceleration
from ..processing.tile_budget import visual_tokens
from .model_card_leo import write_model_card
from .projectors import ChannelProjector, build_projector
from .token_fusion import FUSE, fill_placeholders
from .towers import encode_with


class LeoForConditionalGeneration(SelfContained, PreTrainedModel, GenerationMixin):
    """LEO, with its language model's head. It takes what `LeoProcessor` makes, and writes text with `generate`.

    Args:
        config: Its towers, their fusion and its language model.

    Example:
        >>> model = LeoForConditionalGeneration.from_pretrained("leo-small")
        >>> processor = LeoProcessor.from_pretrained("leo-small")
        >>> content = [{"type": "image", "path": "photo.jpg"}, {"type": "text", "text": "What is this?"}]
        >>> inputs = processor.apply_chat_template(
        ...     [{"role": "user", "content": content}],
        ...     add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt",
        ... )
        >>> tokens = model.generate(**inputs, max_new_tokens=40)
        >>> reply = processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    """

    config: LeoConfig
    source_file = __file__
    base_model_prefix = "model"
    input_modalities = ("image", "text")
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    # LEO has no attention of its own: each part accepts or refuses an implementation for itself.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True

    def __init__(self, config: LeoConfig) -> None:
        super().__init__(config)
        config.check_towers()  # `from_pretrained` applies its overrides after the config has checked itself
        self.first_tower = AutoModel.from_config(config.first_vision_config)
        self.second_tower = AutoModel.from_config(config.second_vision_config)
        # Kept whole, head included: some families scale or cap their logits, or add a loss term.
        language_model = AutoModelForCausalLM.from_config(config.text_config)
        embedding_size = language_model.get_input_embeddings().embedding_dim
        self.first_projector = build_projector(config.branch("first"), embedding_size)
        self.second_projector = build_projector(config.branch("second"), embedding_size)
        if config.fusion == "channel":
            self.channel_projector = ChannelProjector(embedding_size)
        self.language_model = language_model
        if getattr(config, "quantization_config", None) is not None:
            # The one list of a model's own that quantisers skip. It is not set always, as it also bars float16.
            self._keep_in_fp32_modules = [name for name, _ in self.named_children() if name != "language_model"]
        self.post_init()
        # vLLM takes `AutoModel` for a model without a head: it holds the output layer, and wants hidden states.
        self.is_headless = str(config.text_config._attn_implementation).startswith("vllm")
        if self.is_headless:
            self.set_output_embeddings(torch.nn.Identity())
        elif acceleration := installed_acceleration():
            for tower in (self.first_tower, self.second_tower):
                acceleration.use_sam_attention(tower)
                acceleration.use_tower_attention(tower)

    def speed_up(self) -> Self:
        """For inference in bfloat16 on a CPU, where leofusion is installed: pack the linear layers.

        Returns:
            The model itself. Once packed, it cannot be saved or trained.

        Example:
            >>> model = AutoModel.from_pretrained("leo-small", dtype="bfloat16").speed_up()
        """
        if acceleration := installed_acceleration():
            acceleration.pack_linear_layers(self)
        return self

    def get_decoder(self) -> torch.nn.Module:
        return self.language_model.get_decoder()

    def get_input_embeddings(self) -> torch.nn.Module:
        return self.language_model.get_input_embeddings()

    def set_input_embeddings(self, value: torch.nn.Module) -> None:
        self.language_model.set_input_embeddings(value)

    def get_output_embeddings(self) -> torch.nn.Module:
        return self.language_model.get_output_embeddings()

    def set_output_embeddings(self, new_embeddings: torch.nn.Module) -> None:
        self.language_model.set_output_embeddings(new_embeddings)

    def _init_weights(self, module: torch.nn.Module) -> None:
        if isinstance(module, ChannelProjector):
            initialization.eye_(module.weight)
        else:
            super()._init_weights(module)

    def encode_tiles(self, pixel_values: torch.Tensor, skip: Collection[str] = ()) -> dict[str, torch.Tensor]:
        """Each active tower's features before its projector: [tiles, tokens, feature_size]."""
        return {
            name: encode_with(getattr(self, f"{name}_tower"), name, self.config, pixel_values)
            for name in self.config.active_towers
            if name not in skip
        }

    def fuse_features(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        """Project what `encode_tiles` gave, and join it: [tiles, config.tokens_per_tile, embedding size]."""
        tokens = [getattr(self, f"{name}_projector")(features[name]) for name in self.config.active_towers]
        fused = FUSE[self.config.fusion]([stream.to(tokens[0].device) for stream in tokens])
        return self.channel_projector(fused) if self.config.joins_channels else fused

    @can_return_tuple
    def get_image_features(self, pixel_values: torch.Tensor, **kwargs: Any) -> BaseModelOutputWithPooling:
        """`pooler_output` holds the tokens that the language model reads, one row per tile."""
        return BaseModelOutputWithPooling(pooler_output=self.fuse_features(self.encode_tiles(pixel_values)))

    @can_return_tuple
    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        pixel_values: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        mm_encoder_outputs: dict[str, BaseModelOutputWithPooling] | None = None,
        tile_features: dict[str, torch.Tensor] | None = None,
        **kwargs: Any,
    ) -> MultimodalCausalLMOutputWithPast:
        """One pass. The arguments that are not listed are those of transformers' language models.

        Args:
            pixel_values: [tiles, 3, size, size], in the order of the placeholders.
            mm_encoder_outputs: `{"image": get_image_features(...)}`, in place of `pixel_values`.
            tile_features: As `encode_tiles` gives them. They stand in for the towers that they name.

        Returns:
            The `logits`, the `loss` if there are `labels`, and the visual tokens in `image_outputs`.
        """
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Pass exactly one of input_ids and inputs_embeds.")
        image = (mm_encoder_outputs or {}).get("image")
        if pixel_values is not None or tile_features is not None:
            if image is not None:
                raise ValueError("Pass pixel_values or mm_encoder_outputs, not both.")
            features = dict(tile_features or {})
            if pixel_values is not None:
                features |= self.encode_tiles(pixel_values, skip=features)
            image = BaseModelOutputWithPooling(pooler_output=self.fuse_features(features))

        embeddings = self.get_input_embeddings()(input_ids) if inputs_embeds is None else inputs_embeds
        if image is not None:
            tokens = visual_tokens(image.pooler_output)
            is_placeholder = self._find_placeholders(input_ids, embeddings)
            embeddings = fill_placeholders(embeddings, is_placeholder, tokens)
        if position_ids is None and isinstance(attention_mask, torch.Tensor) and attention_mask.ndim == 2:
            # Left padding must not shift positions, or a prompt's logits would depend on its batch.
            positions = (attention_mask.long().cumsum(-1) - 1).clamp(min=0)
            position_ids = positions[:, -embeddings.shape[1] :]

        kwargs |= {"attention_mask": attention_mask, "position_ids": position_ids, "cache": cache, "return_dict": True}
        if self.is_headless:
            return self.get_decoder()(inputs_embeds=embeddings, **kwargs)
        outputs = self.language_model(inputs_embeds=embeddings, labels=labels, logits_to_keep=logits_to_keep, **kwargs)
        fields = {name: outputs.get(name) for name in ("loss", "logits", "cache", "hidden_states", "attentions")}
        return MultimodalCausalLMOutputWithPast(**fields, image_outputs=image)

    def _find_placeholders(self, input_ids: torch.Tensor | None, embeddings: torch.Tensor) -> torch.Tensor:
        if input_ids is not None:
            return input_ids == self.config.image_token_id
        placeholder = self.get_input_embeddings()(torch.tensor(self.config.image_token_id, device=embeddings.device))
        return (embeddings == placeholder).all(-1)

    def write_companions(self, folder: str | os.PathLike[str]) -> None:
        super().write_companions(folder)
        write_model_card(self.config, folder)
