"""Loads a vision tower, or a language model, that was published by itself."""

from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ..configuration.configuration_leo import Branch
from ..configuration.configuration_v3fusion import Json
from ..pipelines.members import Dtype
from .chat_formats import INTERNVL_IMAGE_TOKEN, INTERNVL_MARKERS, PLAIN_TEMPLATE, accept_images
from .checkpoints import load_complete, read_config, read_weights
from .intern_layouts import load_internlm2, load_internvit
from .intern_tokenizer import load_internlm2_tokenizer
from .parts import Language, Tower

# Architectures whose last hidden state is one feature per patch, in reading order.
TOWER_TYPES = {
    *["sam", "sam_vision_model", "siglip", "siglip_vision_model", "clip", "clip_vision_model"],
    *["dinov2", "dinov2_with_registers", "internvl_vision", "intern_vit_6b"],
}


def check_tower(source: str) -> Json:
    published = read_config(source)
    if published["model_type"] not in TOWER_TYPES:
        raise ValueError(
            f"{source!r} is a {published['model_type']} model; a tower is a SAM, SigLIP, CLIP, DINOv2 or InternViT."
        )
    return published


def load_tower(source: str, dtype: Dtype) -> Tower:
    """The tower at its pretrained size. `resize_tower` chooses its unshuffle."""
    published = check_tower(source)
    if published["model_type"] == "intern_vit_6b":
        model = load_internvit(source, published, read_weights(source), dtype)
        return Tower(model, Branch(model.config, unshuffle=1))
    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    config = getattr(config, "vision_config", config)
    if config.model_type == "siglip_vision_model":
        config.vision_use_head = False  # LEO reads patches, not the pooled image
    model = load_complete(AutoModel, source, config=config, dtype=dtype)
    return tower_with_preprocessing(model, source, unshuffle=1)


def tower_with_preprocessing(model: PreTrainedModel, source: str, unshuffle: int, projector: str = "mlp") -> Tower:
    try:
        images = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"{source!r} has no image processor that says how to normalise its input.") from error
    interpolation = "bilinear" if images.resample == Image.Resampling.BILINEAR else "bicubic"
    branch = Branch(model.config, unshuffle, projector, interpolation, images.image_mean, images.image_std)
    return Tower(model, branch, int(images.resample))


def load_language(source: str, dtype: Dtype) -> Language:
    """A causal language model, given the paper's image tokens and a chat template that writes them."""
    published = read_config(source)
    if published["model_type"] == "internlm2":
        model = load_internlm2(source, published, read_weights(source), dtype)
        tokenizer = load_internlm2_tokenizer(source)
    elif published["model_type"] in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        model = load_complete(AutoModelForCausalLM, source, dtype=dtype)
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    else:
        raise ValueError(
            f"{source!r} is a {published['model_type']} model, not a causal language model of transformers."
        )

    tokenizer.add_tokens([INTERNVL_MARKERS.start, INTERNVL_MARKERS.end, INTERNVL_IMAGE_TOKEN], special_tokens=True)
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer))
    text_template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
    template = accept_images(text_template, INTERNVL_IMAGE_TOKEN)
    return Language(model, tokenizer, model.generation_config, template, INTERNVL_IMAGE_TOKEN, INTERNVL_MARKERS)
