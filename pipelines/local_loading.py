"""Loads a member's model onto this machine."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MULTIMODAL_LM_MAPPING,
    AutoConfig,
    AutoModelForImageTextToText,
    AutoModelForMultimodalLM,
    AutoModelForVisualQuestionAnswering,
    AutoProcessor,
    BitsAndBytesConfig,
    PreTrainedModel,
)
from transformers.utils import (
    ADAPTER_CONFIG_NAME,
    CONFIG_NAME,
    IMAGE_PROCESSOR_NAME,
    PROCESSOR_NAME,
    cached_file,
)

from ..configuration.member_spec import MemberSpec
from ..modeling.attention_kernels import use_tower_attention
from ..modeling.packed_linear import computes_in_bfloat16
from .blip_member import BlipMember
from .hub_access import source_of
from .image_cache import ImageCache
from .runtime import Runtime
from .vlm_member import VlmMember

VISION_ADAPTER = "vision-lora"  # the folder in which Phi-4-multimodal keeps the half of it that sees


def best_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware computes in it: emulated, it is slower than float32."""
    if device.type == "cpu":
        return torch.bfloat16 if computes_in_bfloat16() else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.float16 if device.type == "mps" else torch.bfloat16


def member_dtype(device: torch.device, config: Any) -> torch.dtype:
    """Gemma's activations overflow float16, so it gets bfloat16 even where that is emulated."""
    dtype = best_dtype(device)
    is_gemma = "gemma" in config.get_text_config().model_type
    return torch.bfloat16 if dtype == torch.float16 and is_gemma else dtype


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
        model, processor = _load_with_processor(spec, runtime)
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


def _load_with_processor(spec: MemberSpec, runtime: Runtime) -> tuple[Any, Any]:
    with source_of(spec, runtime) as source:
        adapter = None if _find(spec, source, CONFIG_NAME) else _find(spec, source, ADAPTER_CONFIG_NAME)
        if adapter is None:
            model = _load_model(spec, runtime, source)
            if model.config.model_type == "phi4_multimodal":
                _add_vision_adapter(model, spec, source)
            return model, AutoProcessor.from_pretrained(spec.model, **source)
        settings = json.loads(Path(adapter).read_text(encoding="utf-8"))
        if (origin := settings.get("base_model_name_or_path")) in (None, "", spec.model):
            raise ValueError(f"its {ADAPTER_CONFIG_NAME} names no base model.")
        model, processor = _load_with_processor(replace(spec, model=origin, revision=settings.get("revision")), runtime)
        model.load_adapter(spec.model, adapter_kwargs=_hub_arguments(source))
        if _find(spec, source, PROCESSOR_NAME) or _find(spec, source, IMAGE_PROCESSOR_NAME):
            processor = AutoProcessor.from_pretrained(spec.model, **source)
        return model.eval(), processor


def _add_vision_adapter(model: Any, spec: MemberSpec, source: Mapping[str, Any]) -> None:
    if _find(spec, source, f"{VISION_ADAPTER}/{ADAPTER_CONFIG_NAME}"):
        model.load_adapter(spec.model, adapter_kwargs=_hub_arguments(source) | {"subfolder": VISION_ADAPTER})
        model.eval()


def _hub_arguments(source: Mapping[str, Any]) -> dict[str, Any]:
    return {name: source[name] for name in ("revision", "token", "local_files_only")}


def _find(spec: MemberSpec, source: Mapping[str, Any], name: str) -> str | None:
    """The path of one of the member's files; `None` if it has none such. Loading says why, if that matters."""
    try:
        return cached_file(spec.model, name, **_hub_arguments(source))
    except OSError:
        return None


def _auto_class(config: Any) -> Any:
    if _is_blip(config):
        return AutoModelForVisualQuestionAnswering
    also_hears = (
        type(config) in MODEL_FOR_MULTIMODAL_LM_MAPPING and type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    return AutoModelForMultimodalLM if also_hears else AutoModelForImageTextToText


def _is_blip(config: Any) -> bool:
    return "BlipForQuestionAnswering" in (config.architectures or ())


def _load_model(spec: MemberSpec, runtime: Runtime, source: dict[str, Any]) -> Any:
    config, device = AutoConfig.from_pretrained(spec.model, **source), runtime.first_device()
    try:
        torch.empty(0, device=device)
    except RuntimeError, AssertionError:
        raise ValueError(f"this machine has no device {device}.") from None
    auto = _auto_class(config)
    dtype = member_dtype(device, config) if runtime.dtype in (None, "auto") else runtime.dtype
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    settings: dict[str, Any] = {"dtype": dtype, **source}
    if source["local_files_only"]:  # the Auto classes' search for an adapter does not heed it otherwise
        settings["adapter_kwargs"] = {"local_files_only": True}
    is_quantized = getattr(config, "quantization_config", None) is not None
    if spec.quantize and is_quantized:
        raise ValueError("it is stored quantised already; leave out `quantize`.")
    if spec.quantize:
        whole = _beside_the_decoder(auto, config, runtime)
        settings["quantization_config"] = quantization(spec.quantize, dtype, llm_int8_skip_modules=whole)
    if spec.quantize or is_quantized or runtime.device == "auto":
        return auto.from_pretrained(
            spec.model, device_map="auto" if runtime.device == "auto" else {"": device}, **settings
        )
    return auto.from_pretrained(spec.model, **settings).to(device)  # a device map would need accelerate
