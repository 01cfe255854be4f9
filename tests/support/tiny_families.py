"""Small random checkpoints of the families whose processors or caches have ways of their own."""

import transformers as hf

from tests.support.tiny_leo import LAYERS, llama_config, once, randomised, tiny_tokenizer
from tests.support.tiny_members import template

SQUARE = {"height": 16, "width": 16}
VISION = {**LAYERS, "image_size": 16, "patch_size": 4}


def named_tokenizer(more=(), **names):
    return tiny_tokenizer([*names.values(), *more], extra_special_tokens=names, bos_token="<|im_start|>")


def text_settings(tokenizer, **settings):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    return {**LAYERS, **ids, "num_key_value_heads": 2, "vocab_size": len(tokenizer), **settings}


def save(folder, config, processor):
    randomised(hf.AutoModelForMultimodalLM.from_config(config)).save_pretrained(folder)
    processor.save_pretrained(folder)


def save_onevision(folder):
    tokenizer = tiny_tokenizer(["<image>", "<video>"])
    grids = [[16 * rows, 16 * columns] for rows in (1, 2, 3) for columns in (1, 2, 3)]
    config = hf.LlavaOnevisionConfig(
        vision_config=hf.SiglipVisionConfig(**VISION, vision_use_head=False),
        text_config=llama_config(tokenizer),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        video_token_index=tokenizer.convert_tokens_to_ids("<video>"),
        image_grid_pinpoints=grids,
    )
    images = hf.LlavaOnevisionImageProcessor(size=SQUARE, image_grid_pinpoints=grids)
    videos = hf.LlavaOnevisionVideoProcessor()
    save(folder, config, hf.LlavaOnevisionProcessor(images, tokenizer, videos, 16, "full", template("<image>")))


def save_lfm2_vl(folder):
    marks = [f"<|img_row_{row}_col_{column}|>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = tiny_tokenizer(["<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>", *marks])
    config = hf.Lfm2VlConfig(
        vision_config={**LAYERS, "patch_size": 4, "num_patches": 16, "vision_use_head": False},
        text_config=text_settings(tokenizer, layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        projector_hidden_size=32,
    )
    sizes = {"tile_size": 16, "encoder_patch_size": 4, "min_image_tokens": 1, "max_image_tokens": 64, "max_tiles": 6}
    save(folder, config, hf.Lfm2VlProcessor(hf.Lfm2VlImageProcessor(**sizes), tokenizer, template("<image>")))


def save_paligemma(folder):
    tokenizer = named_tokenizer(image_token="<image>")
    images = hf.SiglipImageProcessor(size=SQUARE)
    images.image_seq_length = 16
    processor = hf.PaliGemmaProcessor(images, tokenizer)
    config = hf.PaliGemmaConfig(
        vision_config={**VISION, "model_type": "siglip_vision_model", "vision_use_head": False},
        text_config=text_settings(tokenizer, model_type="gemma", head_dim=8),
        image_token_index=tokenizer.image_token_id,
        projection_dim=32,
        hidden_size=32,
    )
    save(folder, config, processor)


def save_gemma3(folder):
    tokenizer = named_tokenizer(image_token="<image_soft_token>", boi_token="<start_of_image>", eoi_token="<end>")
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
    config = hf.Gemma3Config(
        vision_config={**VISION, "vision_use_head": False},
        text_config=text_settings(tokenizer, head_dim=8, **layers),
        mm_tokens_per_image=4,
        **{f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("image", "boi", "eoi")},
    )
    save(
        folder,
        config,
        hf.Gemma3Processor(hf.Gemma3ImageProcessor(size=SQUARE), tokenizer, template("<start_of_image>"), 4),
    )


def save_pixtral(folder):
    tokenizer = tiny_tokenizer(["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    config = hf.LlavaConfig(
        vision_config=hf.PixtralVisionConfig(**LAYERS, image_size=32, patch_size=8),
        text_config=hf.MistralConfig(**text_settings(tokenizer, sliding_window=None)),
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        vision_feature_select_strategy="full",
        vision_feature_layer=-1,
    )
    images = hf.PixtralImageProcessor(size={"longest_edge": 32}, patch_size={"height": 8, "width": 8})
    save(folder, config, hf.PixtralProcessor(images, tokenizer, 8, chat_template=template("[IMG]")))


def save_llama4(folder):
    marks = ["image", "image_start", "image_end", "patch", "tile_x_separator", "tile_y_separator"]
    tokenizer = tiny_tokenizer([f"<|{mark}|>" for mark in marks])
    widths = {"intermediate_size": 128, "projector_input_dim": 32, "projector_output_dim": 32, "vision_output_dim": 32}
    config = hf.Llama4Config(
        vision_config=VISION | widths,
        text_config=text_settings(tokenizer, head_dim=8, intermediate_size_mlp=48, num_local_experts=2),
        image_token_index=tokenizer.convert_tokens_to_ids("<|patch|>"),
    )
    images = hf.Llama4ImageProcessor(size=SQUARE, max_patches=9)
    save(folder, config, hf.Llama4Processor(images, tokenizer, 4, chat_template=template("<|image|>")))


def save_phi4(folder):
    tokenizer = named_tokenizer(image_token="<|image|>", audio_token="<|audio|>")
    widths = ["hidden_size", "intermediate_size", "ext_pw_out_channel", "depthwise_separable_out_channel"]
    audio = dict.fromkeys([*widths, "nemo_conv_channels"], 16) | {"num_blocks": 1, "num_attention_heads": 2}
    config = hf.Phi4MultimodalConfig(
        **text_settings(tokenizer),
        vision_config={
            **LAYERS,
            "image_size": 160,
            "patch_size": 5,
            "crop_size": 160,
            "image_token_id": tokenizer.image_token_id,
        },
        audio_config={**audio, "audio_token_id": tokenizer.audio_token_id},
    )
    images = hf.Phi4MultimodalImageProcessor(size={"height": 160, "width": 160}, patch_size=5, dynamic_hd=4)
    sounds = hf.Phi4MultimodalFeatureExtractor()
    save(folder, config, hf.Phi4MultimodalProcessor(images, sounds, tokenizer, chat_template=template("<|image|>")))


MORE_FAMILIES = {
    "onevision": once(save_onevision),
    "lfm2_vl": once(save_lfm2_vl),
    "paligemma": once(save_paligemma),
    "gemma3": once(save_gemma3),
    "pixtral": once(save_pixtral),
    "llama4": once(save_llama4),
    "phi4": once(save_phi4),
}
