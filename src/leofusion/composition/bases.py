"""Takes a pretrained vision-language model apart, into LEO's first tower and its language side."""

from collections.abc import Sequence

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    ProcessorMixin,
)

from ..configuration.configuration_leo import Branch
from ..configuration.configuration_v3fusion import Json
from ..pipelines.members import Dtype
from ..processing.tiling import TileMarkers
from .chat_formats import INTERNVL_FORMATS, INTERNVL_IMAGE_TOKEN, INTERNVL_MARKERS, SMOLVLM_MARKERS, internvl_template
from .checkpoints import load_complete, read_config, read_weights
from .intern_layouts import load_internlm2, load_internvit
from .intern_tokenizer import load_internlm2_tokenizer
from .parts import PAPER_TILES, Language, Tower, Weights
from .separate_parts import tower_with_preprocessing


def load_base(source: str, dtype: Dtype) -> tuple[Tower, Language]:
    published = read_config(source)
    if published["model_type"] in ("idefics3", "smolvlm"):
        return _load_smolvlm(source, dtype)
    if published["model_type"] == "internvl":
        return _load_internvl(source, published, dtype)
    if published["model_type"] == "internvl_chat":
        return _load_original_internvl(source, published, dtype)
    raise ValueError(
        f"{source!r} is a {published['model_type']} model; a base is a SmolVLM, an Idefics3 or an InternVL. "
        "Other models join as separate parts: first, second and language_model."
    )


def _load_smolvlm(source: str, dtype: Dtype) -> tuple[Tower, Language]:
    base = load_complete(AutoModelForImageTextToText, source, dtype=dtype)
    tower = tower_with_preprocessing(base.model.vision_model, source, base.config.scale_factor, projector="linear")
    tower.projector_weights = base.model.connector.modality_projection.proj.state_dict()
    images = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    side = images.size["longest_edge"] // images.max_image_size["longest_edge"] if images.do_image_splitting else 1
    tower.tiling = {"tiling": "longest_edge", "max_side": side, "max_tiles": side**2}
    return tower, _language_of(base, source, SMOLVLM_MARKERS)


def _load_internvl(source: str, published: Json, dtype: Dtype) -> tuple[Tower, Language]:
    _require(source, published, vision_feature_layer=[-1], projector_hidden_act=["gelu"])
    base = load_complete(AutoModelForImageTextToText, source, dtype=dtype)
    tower = tower_with_preprocessing(base.model.vision_tower, source, round(1 / base.config.downsample_ratio))
    tower.projector_weights = base.model.multi_modal_projector.state_dict()
    tower.tiling["max_tiles"] = AutoImageProcessor.from_pretrained(source, trust_remote_code=False).max_patches
    return tower, _language_of(base, source, INTERNVL_MARKERS)


def _language_of(base: PreTrainedModel, source: str, markers: TileMarkers) -> Language:
    decoder = base.get_decoder()
    head = base.get_output_embeddings()
    decoder.config.tie_word_embeddings = head.weight is base.get_input_embeddings().weight
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(decoder.config, dtype=base.dtype)
    setattr(model, model.base_model_prefix, decoder)
    model.set_output_embeddings(head)

    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    processor_config, _ = ProcessorMixin.get_processor_dict(source)
    template = processor_config.get("chat_template") or tokenizer.chat_template
    if not template:
        raise ValueError(f"{source!r} has no chat template; use the instruction-tuned model of its family.")
    image_token = tokenizer.convert_ids_to_tokens(base.config.image_token_id)
    return Language(model, tokenizer, base.generation_config, template, image_token, markers)


def _load_original_internvl(source: str, published: Json, dtype: Dtype) -> tuple[Tower, Language]:
    _require(source, published, select_layer=[-1], force_image_size=[published["vision_config"]["image_size"], None])
    with_defaults = {"ps_version": "v1", "template": None} | published
    _require(source, with_defaults, ps_version=["v2"], template=list(INTERNVL_FORMATS))
    _require(source, published["llm_config"], model_type=["internlm2", "llama", "qwen2", "qwen3"])
    weights = read_weights(source)
    language = _original_language(source, published, _under("language_model.", weights), dtype)
    return _original_tower(source, published, weights, language.model.dtype), language


def _original_language(source: str, published: Json, weights: Weights, dtype: Dtype) -> Language:
    text = published["llm_config"]
    if text["model_type"] == "internlm2":
        model = load_internlm2(source, text, weights, dtype)
        tokenizer = load_internlm2_tokenizer(source)
    else:
        # These configs name their own code, and FlashAttention whatever the machine.
        kept = {key: value for key, value in text.items() if not key.endswith(("auto_map", "attn_implementation"))}
        config = AutoConfig.for_model(**kept)
        model_class = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        model = load_complete(model_class, source, config=config, state_dict=weights, dtype=dtype)
        tokenizer = AutoTokenizer.from_pretrained(source, config=config, trust_remote_code=False)
    # Written into the template, so that a prompt is whole whether or not its caller adds special tokens.
    bos_token = tokenizer.decode(tokenizer("")["input_ids"])
    template = internvl_template(published["template"], published.get("system_message"), bos_token)
    generation = GenerationConfig(eos_token_id=tokenizer.convert_tokens_to_ids("<|im_end|>"))
    return Language(model, tokenizer, generation, template, INTERNVL_IMAGE_TOKEN, INTERNVL_MARKERS)


def _original_tower(source: str, published: Json, weights: Weights, dtype: Dtype) -> Tower:
    encoder = load_internvit(source, published["vision_config"], _under("vision_model.", weights), dtype)
    unshuffle = round(1 / published["downsample_ratio"])
    tower = Tower(encoder, Branch(encoder.config, unshuffle))
    tower.tiling["max_tiles"] = published.get("max_dynamic_patch", PAPER_TILES)
    tower.projector_weights = {
        f"{layer}.{key}": tensor
        for index, layer in {0: "layer_norm", 1: "linear_1", 3: "linear_2"}.items()
        for key, tensor in _under(f"mlp1.{index}.", weights).items()
    }
    return tower


def _under(prefix: str, weights: Weights) -> Weights:
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def _require(source: str, published: Json, **allowed: Sequence[object]) -> None:
    """Refuse a variant that would convert without complaint and then compute something else."""
    for key, values in allowed.items():
        if key in published and published[key] not in values:
            raise ValueError(f"{source!r} has {key}={published[key]!r}; compose supports {values}.")
