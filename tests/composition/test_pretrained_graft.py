"""LEOs made of real weights. One test per model, so that only one is in memory at a time."""

import json

import pytest
import torch
from PIL import Image, ImageDraw
from transformers import AutoModelForImageTextToText, AutoProcessor

from leofusion.composition import compose
from tests.support.isolation import run_without_leofusion
from tests.support.tiny_leo import encode, load, load_first_tower_only, user

pytestmark = pytest.mark.pretrained

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What colour is the circle?"
BY_REMOTE_CODE = """
import json
from transformers import AutoModel, AutoProcessor

folder, image, question = sys.argv[1:]
model = AutoModel.from_pretrained(folder, trust_remote_code=True, dtype="float32")
processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
seeing = [{"role": "user", "content": [{"type": "image", "path": image}, {"type": "text", "text": question}]}]
reading = [{"role": "user", "content": "What is the capital of France?"}]


def answers(conversations, **kwargs):
    inputs = processor.apply_chat_template(
        conversations, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    tokens = model.generate(**inputs, max_new_tokens=8, **kwargs)[:, inputs["input_ids"].shape[1] :]
    return processor.batch_decode(tokens, skip_special_tokens=True)


singles = answers([seeing]) + answers([reading])
print(json.dumps([singles, answers([seeing, reading]), answers([seeing], use_cache=False)]))
"""


def red_circle():
    image = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(image).ellipse((100, 100, 412, 412), fill="red")
    return image.resize((160, 160))  # one tile


@pytest.fixture(scope="module")
def graft(tmp_path_factory):
    return compose(SMOLVLM, "facebook/sam-vit-base", tmp_path_factory.mktemp("graft"))


def test_smolvlm_with_sam_generates_by_remote_code(graft, tmp_path):
    red_circle().save(tmp_path / "circle.png")
    printed = run_without_leofusion(BY_REMOTE_CODE, graft, tmp_path / "circle.png", QUESTION)
    singles, batched, uncached = json.loads(printed.splitlines()[-1])
    assert batched == singles and uncached == singles[:1]
    assert "red" in singles[0].lower() and "Paris" in singles[1]


@torch.no_grad()
def test_without_sam_it_is_smolvlm(graft):
    model, processor = load_first_tower_only(graft, dtype=torch.float32)
    sam = model.config.branch("second")
    assert (sam.image_size, sam.unshuffle, sam.tokens_per_side**2) == (512, 4, 64)

    stock, question = AutoProcessor.from_pretrained(SMOLVLM), [user(red_circle(), QUESTION)]
    inputs = encode(stock, question, processor_kwargs={"do_image_splitting": False, "size": {"longest_edge": 512}})
    expected = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)(**inputs).logits
    torch.testing.assert_close(model(**encode(processor, question)).logits, expected, atol=1e-3, rtol=0)

    wide = [user(red_circle().resize((1536, 1024)), QUESTION)]
    stock_ids = encode(stock, wide)["input_ids"]
    assert torch.equal(encode(processor, wide)["input_ids"], stock_ids)


@torch.no_grad()
def test_separate_parts_keep_the_language_models_knowledge(tmp_path):
    towers = {"first": "facebook/dinov2-small", "second": "facebook/sam-vit-base"}
    model, processor = load(compose(**towers, language_model="HuggingFaceTB/SmolLM2-135M-Instruct", out=tmp_path))
    inputs = encode(processor, [user("What is the capital of France?")])
    assert "Paris" in processor.decode(model.generate(**inputs, max_new_tokens=10)[0])
    assert [model.config.branch(tower).image_size for tower in towers] == [448, 1024]
    assert model.config.tokens_per_tile == 512
