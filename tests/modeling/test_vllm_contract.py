"""What the transformers backend of vLLM 0.36 asks of a model and its processor, with plain attention in its place."""

import re

import pytest
import torch
from transformers import AttentionInterface, AutoConfig, AutoModel

from tests.support.tiny_leo import encode, load, picture, tiny_leo, user


@pytest.fixture(scope="module")
def leo():
    return load(tiny_leo(), dtype=torch.float32)


def test_the_engine_gets_hidden_states_through_its_own_attention(leo):
    model, processor = leo
    inputs, layers = encode(processor, [user(picture(70, 40), "What is it?")]), []

    def attention(module, query, key, value, mask, scaling, marker=None, **_):
        layers.append((module.layer_idx, marker, mask))
        output = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scaling, enable_gqa=True
        )
        return output.transpose(1, 2), None

    AttentionInterface.register("vllm", attention)
    config = AutoConfig.from_pretrained(tiny_leo())
    config.get_text_config()._attn_implementation = "vllm"
    hosted = AutoModel.from_config(config, dtype=torch.float32).eval()
    weights = model.state_dict()
    (head,) = (weights.pop(name) for name in list(weights) if re.fullmatch(r"(.+\.)?lm_head.+", name))
    hosted.load_state_dict(weights)
    assert hosted.is_backend_compatible() and len(hosted.get_decoder().layers) == config.text_config.num_hidden_layers

    with torch.no_grad():
        embeddings, ids = hosted.get_input_embeddings()(inputs.input_ids), inputs.input_ids
        tokens = hosted.get_image_features(inputs.pixel_values, return_dict=True).pooler_output
        embeddings[ids == processor.image_token_id] = tokens.flatten(0, -2)
        positions = torch.arange(ids.shape[1])[None]
        hidden = hosted(
            input_ids=None,
            inputs_embeds=embeddings,
            use_cache=False,
            position_ids=positions,
            return_dict=False,
            marker=7,
        )[0]
        torch.testing.assert_close(hidden @ head.T, model(**inputs).logits, atol=1e-4, rtol=1e-4)
    assert layers == [(layer, 7, None) for layer in range(config.text_config.num_hidden_layers)]


def test_the_processor_says_where_each_image_lies_and_how_large_it_is(leo):
    _, processor = leo
    images = [picture(100, 40), picture(20, 20)]
    prompt = processor.image_token * 2
    inputs = processor(text=prompt, images=images, return_text_replacement_offsets=True, return_tensors="pt")
    promised = processor._get_num_multimodal_tokens(image_sizes=[(image.height, image.width) for image in images])
    (offsets,) = inputs.pop("text_replacement_offsets")
    assert [entry["type"] for entry in offsets] == ["image", "image"]
    assert [entry["replacement"].count(processor.image_token) for entry in offsets] == promised["num_image_tokens"]
    assert sum(promised["num_image_patches"]) == len(inputs.pixel_values) > 2
    assert set(inputs) == {"input_ids", "attention_mask", "pixel_values"}
