"""Loads a member's model onto this machine."""

from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    AutoModelForVisualQuestionAnswering,
    AutoProcessor,
    BitsAndBytesConfig,
    PreTrainedModel,
)

from ..configuration.member_spec import MemberSpec
from ..modeling.attention_kernels import use_tower_attention
from ..modeling.packed_linear import computes_in_bfloat16
from .blip_member import BlipMember
from .hub_access import source_of
from .image_cache import ImageCache
from .runtime import Runtime
from .vlm_member import VlmMember


def best_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware computes in it: emulated, it is slower than float32."""
    if device.type == "cpu":
        return torch.bfloat16 if computes_in_bfloat16() else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.float16 if device.type == "mps" else torch.bfloat16


def quantization(bits: str, dtype: torch.dtype, **settings: Any) -> BitsAndBytesConfig:
    """`bits` is "4bit" or "8bit"."""
    four_bits = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
    return BitsAndBytesConfig(**{f"load_in_{bits}": True}, **four_bits, **settings)


def _beside_the_decoder(auto: Any, config: Any, runtime: Runtime) -> list[str]:
    """The linear layers of towers, projectors and the output head, which lose much by quantising and weigh little."""
    with torch.device("meta"):
        model = auto.from_config(config, trust_remote_code=runtime.trust_remote_code)
    inside = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    return [name for name, part in model.named_modules() if isinstance(part, torch.nn.Linear) and part not in inside]


def load_member(spec: MemberSpec, runtime: Runtime, cache: ImageCache) -> VlmMember | BlipMember:
    try:
        with source_of(spec, runtime) as source:
            model = _load_model(spec, runtime, source)
            processor = AutoProcessor.from_pretrained(spec.model, **source)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            reason = "it has code of its own. Read it, then pass trust_remote_members=True (--trust-remote-members)."
        else:
            reason = str(error).splitlines()[0]
        raise OSError(f"Cannot load member {spec.name!r}: {reason}") from error
    for part in model.modules():
        if isinstance(part, PreTrainedModel) and "text" not in part.input_modalities:
            use_tower_attention(part)
    if _is_blip(model.config):
        return BlipMember(spec, model, processor, cache)
    return VlmMember(spec, model, processor, cache, runtime)


def _is_blip(config: Any) -> bool:
    return "BlipForQuestionAnswering" in (config.architectures or ())


def _load_model(spec: MemberSpec, runtime: Runtime, source: dict[str, Any]) -> Any:
    config, device = AutoConfig.from_pretrained(spec.model, **source), runtime.first_device()
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError):
        raise ValueError(f"this machine has no device {device}.") from None
    auto = AutoModelForVisualQuestionAnswering if _is_blip(config) else AutoModelForImageTextToText
    dtype = best_dtype(device) if runtime.dtype in (None, "auto") else runtime.dtype
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    settings: dict[str, Any] = {"dtype": dtype, **source}
    if source["local_files_only"]:  # the Auto classes' search for an adapter does not heed it otherwise
        settings["adapter_kwargs"] = {"local_files_only": True}
    if spec.quantize:
        whole = _beside_the_decoder(auto, config, runtime)
        settings["quantization_config"] = quantization(spec.quantize, dtype, llm_int8_skip_modules=whole)
    if spec.quantize or runtime.device == "auto":
        return auto.from_pretrained(
            spec.model, device_map="auto" if runtime.device == "auto" else {"": device}, **settings
        )
    return auto.from_pretrained(spec.model, **settings).to(device)  # a device map would need accelerate
