"""Small random checkpoints of the real classes of VLM families whose weights are too large to test with."""

import shutil

import torch
import transformers as hf
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support.tiny_internvl import save_native
from tests.support.tiny_leo import LAYERS, llama_config, once, randomised, tiny_leo, tiny_smolvlm, tiny_tokenizer


def template(image):
    return (
        "{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' }}{% for block in message.content %}"
        f"{{{{ block.text if block.type == 'text' else '{image}' }}}}"
        "{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}"
        "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )


def save_llava_next(folder):
    tokenizer, grids = tiny_tokenizer(["<image>"]), [[16, 32], [32, 16], [32, 32]]
    config = hf.LlavaNextConfig(
        vision_config=hf.CLIPVisionConfig(**LAYERS, image_size=16, patch_size=8),
        text_config=llama_config(tokenizer),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_grid_pinpoints=grids,
    )
    randomised(hf.LlavaNextForConditionalGeneration(config)).save_pretrained(folder)
    images = hf.LlavaNextImageProcessor(size={"shortest_edge": 16}, crop_size=16, image_grid_pinpoints=grids)
    hf.LlavaNextProcessor(
        images, tokenizer, 8, "default", chat_template=template("<image>"), num_additional_image_tokens=1
    ).save_pretrained(folder)


def save_qwen(folder, version):
    special = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
    tokenizer = tiny_tokenizer(special)
    names = ["image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id"]
    text = {**LAYERS, "num_key_value_heads": 2, "vocab_size": len(tokenizer), "bos_token_id": None}
    text |= {
        "eos_token_id": tokenizer.eos_token_id,
        "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]},
    }
    vision = {
        "depth": 2,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_heads": 4,
        "out_hidden_size": 32,
        "patch_size": 4,
    }
    if version == "qwen3_vl":
        text["head_dim"], vision["deepstack_visual_indexes"], vision["num_position_embeddings"] = 8, [0], 16
    else:
        vision |= {"window_size": 16, "fullatt_block_indexes": [1]}
    ids = dict(zip(names, tokenizer.convert_tokens_to_ids(special), strict=True))
    config = hf.AutoConfig.for_model(version, text_config=text, vision_config=vision, **ids)
    randomised(hf.AutoModelForImageTextToText.from_config(config)).save_pretrained(folder)
    images = hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 48 * 48})
    processor = hf.Qwen3VLProcessor if version == "qwen3_vl" else hf.Qwen2_5_VLProcessor
    videos = hf.Qwen3VLVideoProcessor() if version == "qwen3_vl" else hf.Qwen2VLVideoProcessor()
    chat = template("<|vision_start|><|image_pad|><|vision_end|>")
    processor(images, tokenizer, videos, chat_template=chat).save_pretrained(folder)


def save_git(folder):
    """No chat template, no image token, and no way to pass an encoded image."""
    tokenizer = tiny_tokenizer()
    ids = {"bos_token_id": 1, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    vision = {**LAYERS, "image_size": 16, "patch_size": 8}
    config = hf.GitConfig(vision_config=vision, vocab_size=len(tokenizer), **LAYERS, **ids)
    randomised(hf.GitForCausalLM(config)).save_pretrained(folder)
    hf.GitProcessor(hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16), tokenizer).save_pretrained(folder)


def save_bart(folder):
    tokenizer = tiny_tokenizer(bos_token="<|im_start|>")
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 64}.items()
    }
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    config = hf.BartConfig(
        vocab_size=len(tokenizer), d_model=32, max_position_embeddings=256, dropout=0.0, **sizes, **ids
    )
    torch.manual_seed(0)
    hf.BartForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


tiny_qwen, tiny_git, tiny_bart = once(save_qwen), once(save_git), once(save_bart)
FAMILIES = {
    "smolvlm": tiny_smolvlm,
    "llava_next": once(save_llava_next),
    "qwen2_5_vl": lambda: tiny_qwen("qwen2_5_vl"),
    "qwen3_vl": lambda: tiny_qwen("qwen3_vl"),
    "internvl": once(save_native),
    "leo": tiny_leo,
}


def widened(checkpoint, folder):
    """bitsandbytes' 4-bit kernel for CPUs needs layers as wide as its blocks."""
    config = AutoConfig.from_pretrained(shutil.copytree(checkpoint, folder))
    config.text_config.update({"hidden_size": 64, "intermediate_size": 64, "head_dim": 16})
    randomised(AutoModelForImageTextToText.from_config(config)).save_pretrained(folder)
    return folder
