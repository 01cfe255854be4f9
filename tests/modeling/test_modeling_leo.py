import pytest
import torch
from torch.nn import functional as F
from transformers import AutoModel, TextIteratorStreamer, pipeline

from tests.support.tiny_leo import TILE, encode, load, picture, tiny_leo, user

VIDEO = {"type": "video", "video": [picture(seed=3), picture(seed=4)]}
MIXED = [
    [user(picture(96, 64), "What is this?")],
    [user("No image here, and a rather longer question than the others.")],
    [user(picture(seed=1), "or", picture(64, 32, seed=2)), {"role": "assistant", "content": "A"}, user("Why?")],
    [{"role": "user", "content": [VIDEO, {"type": "text", "text": "Is it safe?"}]}],
    [user(picture(1, 500), "One pixel wide?")],
]


@pytest.fixture(scope="module")
def leo():
    return load(tiny_leo())


def answers(model, inputs, **kwargs):
    tokens = model.generate(**inputs, min_new_tokens=6, max_new_tokens=6, **kwargs)
    return tokens[:, inputs["input_ids"].shape[1] :].tolist()


def test_logits_follow_the_paper_written_plainly(leo):
    model, processor = leo
    inputs = encode(processor, MIXED[0])
    tiles = inputs["pixel_values"]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    sam_tiles = (F.interpolate(tiles * 0.5 + 0.5, 64, mode="bilinear") - mean) / std
    first = model.first_tower(tiles).last_hidden_state.view(7, 4, 4, -1)
    second = model.second_tower(sam_tiles).last_hidden_state.permute(0, 2, 3, 1)
    visual = (
        projector(grid[tile, y * r : y * r + r, x * r : x * r + r].flatten())
        for tile in range(7)
        for y in range(2)
        for x in range(2)
        for grid, r, projector in [(first, 2, model.first_projector), (second, 4, model.second_projector)]
    )
    table = model.get_input_embeddings().weight
    sequence = [next(visual) if token == processor.image_token_id else table[token] for token in inputs["input_ids"][0]]
    assert next(visual, None) is None
    expected = model.language_model(inputs_embeds=torch.stack(sequence)[None]).logits
    torch.testing.assert_close(model(**inputs).logits, expected, atol=1e-4, rtol=0)


def test_a_mixed_batch_gives_each_prompt_its_own_logits(leo):
    model, processor = leo
    batched = model(**encode(processor, MIXED)).logits
    for row, conversation in zip(batched, MIXED, strict=True):
        single = model(**encode(processor, conversation)).logits[0]
        torch.testing.assert_close(row[-len(single) :], single, atol=1e-4, rtol=0)


@pytest.mark.parametrize("beams", [1, 3])
def test_batched_equals_single_and_cached_equals_uncached(leo, beams):
    model, processor = leo
    singles = [answers(model, encode(processor, conversation), num_beams=beams)[0] for conversation in MIXED]
    assert len(set(map(tuple, singles))) > 1
    assert answers(model, encode(processor, MIXED), num_beams=beams) == singles
    assert answers(model, encode(processor, MIXED), num_beams=beams, use_cache=False) == singles


def test_a_static_cache_gives_the_same_answers(leo):
    model, processor = leo
    inputs = encode(processor, MIXED)
    assert answers(model, inputs, cache_implementation="static") == answers(model, inputs)


def test_generation_encodes_each_tile_once(leo):
    model, processor = leo
    seen = []
    with model.second_tower.register_forward_hook(lambda _, __, output: seen.append(len(output[0]))):
        answers(model, encode(processor, MIXED[0]), num_beams=2)
    assert sum(seen) == 7


def test_streaming_yields_the_answer(leo):
    model, processor = leo
    streamer = TextIteratorStreamer(processor.tokenizer, skip_prompt=True)
    (answer,) = answers(model, encode(processor, MIXED[0]), streamer=streamer)
    assert "".join(streamer) == processor.decode(answer)


def test_encoded_images_and_a_cache_can_be_reused(leo):
    model, processor = leo
    inputs = encode(processor, MIXED)
    expected = model(**inputs).logits[:, -1:]
    image = model.get_image_features(inputs["pixel_values"], return_dict=True)
    assert image.pooler_output.shape == (len(inputs["pixel_values"]), 8, 32)
    ids, mask, encoded = inputs["input_ids"], inputs["attention_mask"], {"image": image}

    prefix = model(ids[:, :-1], attention_mask=mask[:, :-1], mm_encoder_outputs=encoded, use_cache=True)
    continued = model(ids[:, -1:], attention_mask=mask, cache=prefix.cache)
    torch.testing.assert_close(continued.logits, expected, atol=1e-4, rtol=0)

    image.pooler_output = list(image.pooler_output)
    embeddings = model.get_input_embeddings()(ids)
    output = model(inputs_embeds=embeddings, attention_mask=mask, mm_encoder_outputs=encoded, logits_to_keep=1)
    torch.testing.assert_close(output.logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_loss_is_cross_entropy_on_the_labels_and_reaches_both_projectors(checkpointing):
    model, processor = load(tiny_leo())
    if checkpointing:
        model.activation_checkpointing_enable()
    inputs = encode(processor, MIXED)
    labels = inputs["input_ids"].clone()
    labels[:, :-3] = -100
    output = model.train()(**inputs, labels=labels)
    torch.testing.assert_close(output.loss, F.cross_entropy(output.logits[:, -4:-1].mT, labels[:, -3:]))
    output.loss.backward()
    projectors = {name: weight for name, weight in model.named_parameters() if "projector" in name}
    assert {name.split(".")[0] for name in projectors} == {"first_projector", "second_projector"}
    assert all(weight.grad.abs().sum() > 0 for weight in projectors.values())


@pytest.mark.parametrize("settings", [{"dtype": torch.bfloat16}, {"attn_implementation": "eager"}])
def test_other_dtypes_and_attention_give_close_logits(leo, settings):
    model, processor = leo
    inputs = encode(processor, MIXED[0])
    other = AutoModel.from_pretrained(tiny_leo(), **settings)
    assert {weight.dtype for weight in other.parameters()} == {settings.get("dtype", torch.float32)}
    assert F.cosine_similarity(other(**inputs).logits.float(), model(**inputs).logits, dim=-1).mean() > 0.99


def test_a_model_spread_over_devices_gives_the_same_answers(leo, tmp_path):
    model, processor = leo
    places = {name: "disk" if name.startswith("second") else "cpu" for name, _ in model.named_children()}
    spread = AutoModel.from_pretrained(tiny_leo(), device_map=places, offload_folder=tmp_path)
    assert answers(spread, encode(processor, MIXED)) == answers(model, encode(processor, MIXED))


def test_the_stock_pipeline_runs_leo(leo):
    model, processor = leo
    ask = pipeline("image-text-to-text", model=str(tiny_leo()))
    (result,) = ask(text=MIXED[0], return_full_text=False, generate_kwargs={"min_new_tokens": 6, "max_new_tokens": 6})
    (answer,) = answers(model, encode(processor, MIXED[0]))
    assert result["generated_text"].strip() == processor.decode(answer, skip_special_tokens=True).strip()


def test_inputs_that_do_not_fit_are_named(leo):
    model, processor = leo
    inputs = encode(processor, MIXED[0])
    with pytest.raises(ValueError, match="56 image tokens, but the images give 48"):
        model(inputs["input_ids"], inputs["pixel_values"][1:])
    with pytest.raises(ValueError, match=rf"\[tiles, 3, {TILE}, {TILE}\], not \[1, 7,"):
        model(inputs["input_ids"], inputs["pixel_values"][None])
    with pytest.raises(ValueError, match="not both"):
        model(**inputs, mm_encoder_outputs={"image": model.get_image_features(inputs["pixel_values"])})
