"""Writes a SmolVLM as the two files that llama.cpp loads, so that both can run the same weights."""

import json
from pathlib import Path

import gguf
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

# llama.cpp hands a template plain strings, with its own marker for each image.
TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}:{{ message.content }}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def export(source, folder: Path, kind: str = "BF16") -> tuple[Path, Path]:
    """The language model's file and the tower's. `kind` is a ggml type for the matrices, such as Q8_0."""
    model, processor = AutoModelForImageTextToText.from_pretrained(source), AutoProcessor.from_pretrained(source)
    weights, paths = model.state_dict(), (folder / f"model-{kind}.gguf", folder / f"mmproj-{kind}.gguf")
    text = model.config.text_config
    language = {"lm_head.weight": weights["lm_head.weight"]}
    for name, weight in model.model.text_model.state_dict().items():
        # llama.cpp rotates neighbouring channels, where transformers pairs a head's two halves.
        turned = name.endswith(("q_proj.weight", "k_proj.weight"))
        language[f"model.{name}"] = (
            weight.unflatten(0, (-1, 2, text.head_dim // 2)).transpose(1, 2).flatten(0, 2) if turned else weight
        )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, text.num_hidden_layers)
    _write(_language_header(paths[0], text, processor.tokenizer), language, names, kind)
    vision = {name: weight for name, weight in weights.items() if ".vision_model." in name or ".connector." in name}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, model.config.vision_config.num_hidden_layers)
    _write(_vision_header(paths[1], model.config, processor.image_processor), vision, names, kind)
    return paths


def _language_header(path, config, tokenizer):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    tokens, added = range(config.vocab_size), tokenizer.added_tokens_decoder
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(tokens)))
    writer.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_eos_token_id(tokenizer.convert_tokens_to_ids("<end_of_utterance>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    return writer


def _vision_header(path, config, images):
    writer, tower = gguf.GGUFWriter(path, "clip"), config.vision_config
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config.text_config.hidden_size)
    writer.add_vision_projector_scale_factor(config.scale_factor)
    writer.add_vision_image_size(tower.image_size)
    writer.add_vision_patch_size(tower.patch_size)
    writer.add_vision_embedding_length(tower.hidden_size)
    writer.add_vision_feed_forward_length(tower.intermediate_size)
    writer.add_vision_block_count(tower.num_hidden_layers)
    writer.add_vision_head_count(tower.num_attention_heads)
    writer.add_vision_attention_layernorm_eps(tower.layer_norm_eps)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(list(images.image_mean))
    writer.add_vision_image_std(list(images.image_std))
    return writer


def _write(writer, weights, names, kind):
    for name, weight in weights.items():
        is_matrix = weight.ndim == 2 and "position_embedding" not in name
        stored = gguf.GGMLQuantizationType[kind if is_matrix else "F32"]
        values = gguf.quantize(weight.to(torch.float32).numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
