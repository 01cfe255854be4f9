"""Small random checkpoints of real encoders' classes, and folders of pictures that any encoder can tell apart."""

import numpy as np
import transformers as hf
from PIL import Image

from tests.support.tiny_leo import LAYERS, once, randomised, tiny_tokenizer

VISION = {**LAYERS, "image_size": 16, "patch_size": 8}
COLOURS = {"red pepper": (200, 40, 40), "lime": (40, 200, 40), "blueberry": (40, 40, 200)}


def save_image_text(folder, family):
    tokenizer = tiny_tokenizer(model_max_length=64)
    ids = {"bos_token_id": 1, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    text = {**LAYERS, "vocab_size": len(tokenizer), "max_position_embeddings": 64, **ids}
    randomised(
        hf.AutoModel.from_config(hf.AutoConfig.for_model(family, text_config=text, vision_config=VISION))
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if family == "siglip":
        hf.SiglipImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    else:
        hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16).save_pretrained(folder)


def save_image_encoder(folder, family):
    if family == "resnet":
        config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    else:
        config = hf.AutoConfig.for_model(family, **VISION)
        hf.BitImageProcessor(size={"shortest_edge": 24}, crop_size=16).save_pretrained(folder)
    randomised(hf.AutoModelForImageClassification.from_config(config)).save_pretrained(folder)


tiny_image_text, tiny_image_encoder = once(save_image_text), once(save_image_encoder)


def coloured(name, random):
    """Noise of its own keeps each picture from being a near copy of another."""
    noise = random.normal(0, 40, (8, 8, 3))
    return Image.fromarray((noise + COLOURS[name]).clip(0, 255).astype(np.uint8)).resize((32, 32))


def class_folders(root, each, seed=0):
    random = np.random.default_rng(seed)
    for name in COLOURS:
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            coloured(name, random).save(root / name / f"{seed}-{number}.png")
    return root
