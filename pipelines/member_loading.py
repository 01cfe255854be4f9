"""Loads a member's model onto this machine, asking no more of the Hub than is needed."""

import inspect
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import torch
from huggingface_hub import HfApi, cached_assets_path, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MULTIMODAL_LM_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageTextToText,
    AutoModelForMultimodalLM,
    AutoModelForVisualQuestionAnswering,
    AutoProcessor,
    AutoTokenizer,
    BitsAndBytesConfig,
    PreTrainedConfig,
    PreTrainedModel,
    ProcessorMixin,
)
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_IMAGE_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES,
)
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME, IMAGE_PROCESSOR_NAME, PROCESSOR_NAME, cached_file

from ..configuration.configuration_v3fusion import EncoderKind, MemberConfig
from ..configuration.remote_code import installed_acceleration
from .member_blip import BlipMember
from .member_encoder import ImageEncoder, ImageTextEncoder
from .member_vlm import VlmMember
from .members import ImageCache, Runtime, best_dtype

VISION_ADAPTER = "vision-lora"  # the folder in which Phi-4-multimodal keeps the half of it that sees


class HubArguments(TypedDict):
    revision: str | None
    token: str | bool | None
    local_files_only: bool


def encoder_kind(member: MemberConfig, runtime: Runtime) -> EncoderKind | None:
    """From the model's config alone."""
    hub = HubArguments(revision=member.revision, token=runtime.token, local_files_only=runtime.local_files_only)
    path = _find(member, hub, CONFIG_NAME)
    model_type = json.loads(Path(path).read_bytes()).get("model_type") if path else None
    if model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return None
    if model_type in MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        return "image-text"
    return "image" if model_type in MODEL_FOR_IMAGE_MAPPING_NAMES else None


def load_member(member: MemberConfig, runtime: Runtime, cache: ImageCache) -> VlmMember | BlipMember | ImageEncoder:
    try:
        if member.encoder:
            return _load_encoder(member, runtime, cache)
        model, processor = _load_with_processor(member, runtime)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            reason = "it has code of its own. Read it, then pass trust_remote_members=True (--trust-remote-members)."
        else:
            reason = str(error).splitlines()[0]
        raise OSError(f"Cannot load member {member.name!r}: {reason}") from error
    _speed_up_towers(model)
    if _is_blip(model.config):
        return BlipMember(member, model, processor, cache)
    return VlmMember(member, model, processor, cache, runtime)


def _speed_up_towers(model: PreTrainedModel) -> None:
    if acceleration := installed_acceleration():
        for part in model.modules():
            if isinstance(part, PreTrainedModel) and "text" not in part.input_modalities:
                acceleration.use_tower_attention(part)


def _load_encoder(member: MemberConfig, runtime: Runtime, cache: ImageCache) -> ImageEncoder:
    if member.quantize:
        raise ValueError("an encoder has no language model to quantise; leave out `quantize`.")
    with _hub_arguments(member, runtime) as hub, _without_token_warnings():
        config = AutoConfig.from_pretrained(member.model, **hub)
        settings = _load_settings(config, runtime, hub)
        # A classifier's checkpoint has no weights for that layer, which would then be random.
        if "add_pooling_layer" in inspect.signature(MODEL_MAPPING[type(config)]).parameters:
            settings["add_pooling_layer"] = False
        model = AutoModel.from_pretrained(member.model, **settings).to(runtime.first_device()).eval()
        image_processor = AutoImageProcessor.from_pretrained(member.model, **hub)
        tokenizer = AutoTokenizer.from_pretrained(member.model, **hub) if member.encoder == "image-text" else None
    _speed_up_towers(model)
    if acceleration := installed_acceleration():
        acceleration.pack_linear_layers(model)
    if tokenizer is None:
        return ImageEncoder(model, image_processor, cache, runtime)
    if not hasattr(model, "logit_scale"):
        raise ValueError("it has no `logit_scale`, as SigLIP and CLIP have.")
    return ImageTextEncoder(model, image_processor, tokenizer, cache, runtime, member.prompt)


@contextmanager
def _without_token_warnings() -> Iterator[None]:
    """SigLIP's default config names special tokens outside its vocabulary, which no encoder uses."""

    def is_other(record: logging.LogRecord) -> bool:
        return "_token_id must be" not in record.getMessage()

    logger = logging.getLogger("transformers.configuration_utils")
    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)


def member_dtype(device: torch.device, config: PreTrainedConfig) -> torch.dtype:
    """Gemma's activations overflow float16, so it gets bfloat16 even where that is emulated."""
    dtype = best_dtype(device)
    is_gemma = "gemma" in config.get_text_config().model_type
    return torch.bfloat16 if dtype == torch.float16 and is_gemma else dtype


def quantization(bits: str, dtype: torch.dtype, **settings: Any) -> BitsAndBytesConfig:
    """`bits` is "4bit" or "8bit"."""
    four_bits = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
    return BitsAndBytesConfig(**{f"load_in_{bits}": True}, **four_bits, **settings)


def _load_with_processor(member: MemberConfig, runtime: Runtime) -> tuple[PreTrainedModel, ProcessorMixin]:
    with _hub_arguments(member, runtime) as hub:

        def load_processor() -> ProcessorMixin:
            return AutoProcessor.from_pretrained(member.model, trust_remote_code=runtime.trust_remote_code, **hub)

        adapter = None if _find(member, hub, CONFIG_NAME) else _find(member, hub, ADAPTER_CONFIG_NAME)
        if adapter is None:
            return _load_model(member, runtime, hub), load_processor()
        settings = json.loads(Path(adapter).read_text(encoding="utf-8"))
        base = replace(member, model=settings.get("base_model_name_or_path"), revision=settings.get("revision"))
        if base.model in (None, "", member.model):
            raise ValueError(f"its {ADAPTER_CONFIG_NAME} names no base model.")
        model, processor = _load_with_processor(base, runtime)
        model.load_adapter(member.model, adapter_kwargs=dict(hub))
        if _find(member, hub, PROCESSOR_NAME) or _find(member, hub, IMAGE_PROCESSOR_NAME):
            processor = load_processor()
        return model.eval(), processor


def _load_settings(config: PreTrainedConfig, runtime: Runtime, hub: HubArguments) -> dict[str, Any]:
    """For `from_pretrained`."""
    device = runtime.first_device()
    try:
        torch.empty(0, device=device)
    except RuntimeError, AssertionError:
        raise ValueError(f"this machine has no device {device}.") from None
    dtype = runtime.chosen_dtype() or member_dtype(device, config)
    settings: dict[str, Any] = {"dtype": dtype, "trust_remote_code": runtime.trust_remote_code, **hub}
    if hub["local_files_only"]:  # the Auto classes' search for an adapter does not heed it otherwise
        settings["adapter_kwargs"] = {"local_files_only": True}
    return settings


def _load_model(member: MemberConfig, runtime: Runtime, hub: HubArguments) -> PreTrainedModel:
    config = AutoConfig.from_pretrained(member.model, trust_remote_code=runtime.trust_remote_code, **hub)
    device = runtime.first_device()
    settings = _load_settings(config, runtime, hub)
    dtype = settings["dtype"]
    is_quantized = getattr(config, "quantization_config", None) is not None
    if member.quantize and is_quantized:
        raise ValueError("it is stored quantised already; leave out `quantize`.")
    if member.quantize:
        whole = _beside_the_decoder(config, runtime)
        settings["quantization_config"] = quantization(member.quantize, dtype, llm_int8_skip_modules=whole)
    # Only where it is needed, since a device map needs accelerate.
    if member.quantize or is_quantized or runtime.device == "auto":
        settings["device_map"] = "auto" if runtime.device == "auto" else {"": device}
    model = _auto_class(config).from_pretrained(member.model, **settings)
    if "device_map" not in settings:
        model.to(device)
    if config.model_type == "phi4_multimodal" and _find(member, hub, f"{VISION_ADAPTER}/{ADAPTER_CONFIG_NAME}"):
        model.load_adapter(member.model, adapter_kwargs={**hub, "subfolder": VISION_ADAPTER})
    return model.eval()


def _auto_class(config: PreTrainedConfig) -> Any:
    if _is_blip(config):
        return AutoModelForVisualQuestionAnswering
    if type(config) in MODEL_FOR_MULTIMODAL_LM_MAPPING and type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForMultimodalLM
    return AutoModelForImageTextToText


def _is_blip(config: PreTrainedConfig) -> bool:
    return "BlipForQuestionAnswering" in (config.architectures or ())


def _beside_the_decoder(config: PreTrainedConfig, runtime: Runtime) -> list[str]:
    """The linear layers of towers, projectors and the output head, which lose much by quantising and weigh little."""
    with torch.device("meta"):
        model = _auto_class(config).from_config(config, trust_remote_code=runtime.trust_remote_code)
    inside = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    return [name for name, part in model.named_modules() if isinstance(part, torch.nn.Linear) and part not in inside]


def _find(member: MemberConfig, hub: HubArguments, name: str) -> str | None:
    """The path of one of the member's files; `None` if it has none such. Loading says why, if that matters."""
    try:
        return cached_file(member.model, name, **hub)
    except OSError:
        return None


@contextmanager
def _hub_arguments(member: MemberConfig, runtime: Runtime) -> Iterator[HubArguments]:
    """A commit that has loaded before loads again without a request.

    Left to itself, a processor makes a dozen, and without a network retries for minutes. The cache alone cannot say
    whether a missing file is not there or not yet downloaded, so a load that ends well notes the files it had.
    """
    is_folder = os.path.isdir(member.model or "")
    if os.path.isabs(member.model or "") and not is_folder:
        raise OSError(f"its folder {member.model} is gone; say where it is now with bind (--bind NAME,model=FOLDER).")
    at_hand = runtime.local_files_only or is_folder or _has_loaded(member, runtime)
    offline = at_hand or _hub_is_out_of_reach(member, runtime)
    yield HubArguments(revision=member.revision, token=runtime.token, local_files_only=offline)
    snapshot = None if offline else _snapshot(member, runtime)
    if snapshot:
        with suppress(OSError):
            files = [str(path.relative_to(snapshot)) for path in snapshot.rglob("*")]
            _list_of_files(snapshot).write_text(json.dumps(files))


def _snapshot(member: MemberConfig, runtime: Runtime) -> Path | None:
    """The cache's folder, if the member is pinned to a commit. Code of a member's own may lie in other repositories."""
    config = try_to_load_from_cache(member.model or "", CONFIG_NAME, revision=member.revision)
    if runtime.trust_remote_code or not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if folder.name == member.revision else None


def _list_of_files(snapshot: Path) -> Path:
    return cached_assets_path("leofusion", "loaded", snapshot.parents[1].name) / f"{snapshot.name}.json"


def _has_loaded(member: MemberConfig, runtime: Runtime) -> bool:
    with suppress(OSError, ValueError):
        snapshot = _snapshot(member, runtime)
        if snapshot:
            files = json.loads(_list_of_files(snapshot).read_text())
            return all((snapshot / name).exists() for name in files)
    return False


def _hub_is_out_of_reach(member: MemberConfig, runtime: Runtime) -> bool:
    try:
        HfApi(token=runtime.token).model_info(member.model or "", revision=member.revision, timeout=10)
    except HfHubHTTPError:  # it answered, and loading will say what
        return False
    except httpx.TransportError, OfflineModeIsEnabled:
        return True
    return False
