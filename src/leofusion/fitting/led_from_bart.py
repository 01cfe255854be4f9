"""Starts V3Fusion-LED from a BART or an LED checkpoint."""

import re

import torch
from tokenizers import Tokenizer
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
    LEDConfig,
    LEDForConditionalGeneration,
    PreTrainedModel,
)

from ..modeling.led_head import separators

WINDOW = 64  # inputs are padded to a multiple of it, and most are short
ENCODER_POSITIONS = 4096
BART_OFFSET = 2  # BART's position tables start with two unused rows
# Dropout on attention and activations is left at LED's 0: on a CPU it takes a quarter of a training step.
SHARED_SETTINGS = (
    "vocab_size d_model encoder_layers decoder_layers encoder_attention_heads decoder_attention_heads encoder_ffn_dim "
    "decoder_ffn_dim activation_function dropout pad_token_id bos_token_id eos_token_id decoder_start_token_id"
)
PROJECTIONS = {"q_proj": "query", "k_proj": "key", "v_proj": "value"}


def led_from_bart(bart: PreTrainedModel, window: int = WINDOW) -> LEDForConditionalGeneration:
    """Global attention starts as a copy of local attention, and the encoder's positions repeat BART's."""
    config = LEDConfig(
        **{name: getattr(bart.config, name) for name in SHARED_SETTINGS.split()},
        max_encoder_position_embeddings=ENCODER_POSITIONS,
        max_decoder_position_embeddings=bart.config.max_position_embeddings,
        attention_window=window,
    )
    weights = {}
    for name, tensor in bart.state_dict().items():
        if "embed_positions" in name:
            tensor = tensor[BART_OFFSET:]
            if ".encoder." in name:
                tensor = tensor[torch.arange(ENCODER_POSITIONS) % len(tensor)]
        for led_name in _led_names(name):
            weights[led_name] = tensor
    led = LEDForConditionalGeneration(config)
    led.load_state_dict(weights)
    return led


def _led_names(bart_name: str) -> list[str]:
    """The LED weights that start from this one of BART's."""
    name = re.sub(r"^model\.", "led.", bart_name)
    match = re.fullmatch(r"(led\.encoder\..*\.self_attn)\.(\w+)\.(weight|bias)", name)
    if match is None:
        return [name]
    layer, projection, kind = match.groups()
    if projection == "out_proj":
        return [f"{layer}.output.{kind}"]
    local = f"{layer}.longformer_self_attn.{PROJECTIONS[projection]}"
    return [f"{local}.{kind}", f"{local}_global.{kind}"]


def load_led(source: str, members: int) -> tuple[LEDForConditionalGeneration, Tokenizer]:
    """The network and its tokenizer, with Eq. 8's separators added."""
    network = AutoModelForSeq2SeqLM.from_pretrained(source, dtype=torch.float32)
    if network.config.model_type not in ("bart", "led"):
        raise ValueError(f"LED starts from a BART or an LED checkpoint; {source} is a {network.config.model_type}.")
    if network.config.model_type == "bart":
        network = led_from_bart(network)
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.add_tokens(separators(members), special_tokens=True)
    network.resize_token_embeddings(max(len(tokenizer), network.config.vocab_size), mean_resizing=False)
    # A summariser's beams and minimum length are not saved with the ensemble, so they must not act before either.
    network.generation_config = GenerationConfig.from_model_config(network.config)
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return network, tokenizer.backend_tokenizer
