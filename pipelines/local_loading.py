"""Loads a member's model onto this machine."""

import os
from typing import Any

import torch
from huggingface_hub import HfApi, is_offline_mode
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    AutoModelForVisualQuestionAnswering,
    AutoProcessor,
    BitsAndBytesConfig,
)

from ..configuration.member_spec import MemberSpec
from ..modeling.cpu_kernels import cpu_has, speed_up_towers
from .blip_member import BlipMember
from .image_cache import ImageCache
from .runtime import Runtime
from .vlm_member import VlmMember


def best_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware computes in it: emulated, it is slower than float32."""
    if device.type == "cpu":
        return torch.bfloat16 if cpu_has("avx512_bf16") or cpu_has("amx_bf16") else torch.float32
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


def pin(spec: MemberSpec, runtime: Runtime) -> None:
    """Check that the member exists, and fix it to a Hub commit or an absolute path."""
    if spec.model is None:
        return
    if os.path.isdir(spec.model):
        if not os.path.isfile(os.path.join(spec.model, "config.json")):
            raise ValueError(f"Unknown member {spec.name!r}: the folder has no config.json.")
        spec.model = os.path.abspath(spec.model)
        return
    try:
        commit = HfApi(token=runtime.token).resolve_revision(
            spec.model, revision=spec.revision, local_files_only=runtime.local_files_only or is_offline_mode()
        )
    except Exception as error:
        raise ValueError(
            f"Unknown member {spec.name!r}: neither a folder nor a Hub model within reach ({type(error).__name__})."
        ) from error
    spec.revision = commit.resolved


def _hub_is_out_of_reach(spec: MemberSpec, runtime: Runtime) -> bool:
    """Asked once: left to itself, a processor retries for minutes before it settles for the cache."""
    if spec.model is None or os.path.isdir(spec.model):
        return False
    try:
        HfApi(token=runtime.token).model_info(spec.model, revision=spec.revision, timeout=10)
    except HfHubHTTPError:  # it answered, and loading will say what
        return False
    except (httpx.TransportError, OfflineModeIsEnabled):
        return True
    return False


def load_member(spec: MemberSpec, runtime: Runtime, cache: ImageCache) -> VlmMember | BlipMember:
    source = {
        "revision": spec.revision,
        "token": runtime.token,
        "trust_remote_code": runtime.trust_remote_code,
        "local_files_only": runtime.local_files_only or _hub_is_out_of_reach(spec, runtime),
    }
    device = runtime.first_device()
    dtype = best_dtype(device) if runtime.dtype in (None, "auto") else runtime.dtype
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    try:
        config = AutoConfig.from_pretrained(spec.model, **source)
        is_blip = "BlipForQuestionAnswering" in (config.architectures or ())
        auto = AutoModelForVisualQuestionAnswering if is_blip else AutoModelForImageTextToText
        placing: dict[str, Any] = {"dtype": dtype, "device_map": "auto" if runtime.device == "auto" else {"": device}}
        if spec.quantize:
            whole = _beside_the_decoder(auto, config, runtime)
            placing["quantization_config"] = quantization(spec.quantize, dtype, llm_int8_skip_modules=whole)
        model = auto.from_pretrained(spec.model, **placing, **source)
        processor = AutoProcessor.from_pretrained(spec.model, **source)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            reason = "it has code of its own. Read it, then pass trust_remote_members=True (--trust-remote-members)."
        else:
            reason = str(error).splitlines()[0]
        raise OSError(f"Cannot load member {spec.name!r}: {reason}") from error
    speed_up_towers(model)
    if is_blip:
        return BlipMember(spec, model, processor, cache)
    return VlmMember(spec, model, processor, cache, runtime)
