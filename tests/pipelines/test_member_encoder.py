import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from leofusion import Question, V3FusionModel, V3FusionPipeline, evaluate
from leofusion.processing.prompts import asks_for_a_name
from tests.support.tiny_encoders import tiny_image_encoder, tiny_image_text
from tests.support.tiny_leo import picture

OPTIONS = ["cat", "sea otter", "owl"]


class Reader:
    def score_choices(self, questions):
        return [list(range(len(question.choices))) for question in questions]

    def answer(self, questions):
        return ["a word"] * len(questions)


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_options_get_the_stock_model_s_probabilities(family):
    folder, image = tiny_image_text(family), picture(16, 16)
    padding = {"padding": "max_length", "return_attention_mask": False} if family == "siglip" else {"padding": True}
    texts = AutoTokenizer.from_pretrained(folder)(
        [f"a photo of a {name}." for name in OPTIONS], **padding, return_tensors="pt"
    )
    pixels = AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")
    stock = AutoModel.from_pretrained(folder)(**texts, **pixels).logits_per_image[0].softmax(-1)
    result = V3FusionPipeline(members=[folder], dtype="float32")(image, "What is this?", ["Cat", "sea_otter", "owl."])
    assert result["probabilities"] == pytest.approx(stock.tolist(), abs=1e-4)


def test_each_text_and_each_picture_is_encoded_once_among_a_thousand_options():
    vqa = V3FusionPipeline(members={"siglip": tiny_image_text("siglip")})
    model, seen = vqa.slots["siglip"].member.model, {"text": 0, "vision": 0}
    for part in seen:

        def count(_, inputs, output, part=part):
            seen[part] += len(output.last_hidden_state)

        getattr(model, f"{part}_model").register_forward_hook(count)
    options = [f"part {number}" for number in range(1000)]
    images = [picture(20 + number, 20) for number in range(3)]
    results = vqa(images, "Which part?", options) + vqa(images, "Which one?", options[::-1])
    assert seen == {"text": 1000, "vision": 3}
    assert [result["answer"] for result in results[:3]] == [result["answer"] for result in results[3:]]


@pytest.mark.parametrize("family", ["dinov2", "vit", "resnet"])
def test_an_image_encoder_gives_repeatable_features_and_no_answer(family):
    question = Question("Which?", (picture(),), ("a", "b"))
    pipelines = [V3FusionPipeline(members={"eye": tiny_image_encoder(family)}) for _ in range(2)]
    first, second = (vqa.slots["eye"].consult([question])[0] for vqa in pipelines)
    assert torch.equal(first.embedding, second.embedding) and first.log_probs[0] == first.log_probs[1]
    with pytest.raises(ValueError, match="an image encoder a `fit`"):
        pipelines[0](picture(), "Which?", ["a", "b"])


def test_a_mark_at_the_edge_is_seen():
    plain = Image.new("RGB", (96, 48), "grey")
    marked = plain.copy()
    ImageDraw.Draw(marked).rectangle((0, 0, 8, 47), "red")
    slot = V3FusionPipeline(members={"eye": tiny_image_encoder("dinov2")}).slots["eye"]
    first, second = slot.consult([Question("Which?", (image,), ("a", "b")) for image in (plain, marked)])
    assert not torch.allclose(first.embedding, second.embedding, atol=1e-3)


def test_an_unfitted_team_leaves_open_questions_to_those_who_read():
    vqa = V3FusionPipeline(members={"siglip": tiny_image_text("siglip"), "reader": Reader()})
    assert list(vqa(picture(), "What is it?")["members"]) == ["reader"]
    assert list(vqa(picture(), "What is it?", OPTIONS)["members"]) == ["siglip", "reader"]


@pytest.mark.parametrize(
    ("text", "options", "is_naming"),
    [
        ("Which product is this?", OPTIONS, True),
        ("what kind of bird is shown in the photo", OPTIONS, True),
        ("This is from our shop. What is it?", OPTIONS, True),
        ("Identify the animal.", OPTIONS, True),
        ("Which animal is faster?", OPTIONS, False),
        ("Which country has the highest bar?", ["Peru", "Chad"], False),
        ("Which state is highlighted?", ["Ohio", "Utah"], False),
        ("Which company is this?", ["Aldi", "Lidl"], False),
        ("What size is this?", ["12", "14"], False),
        ("What is this?", ["cat", "None of the above"], False),
        ("Is this a cat?", ["yes", "no"], False),
    ],
)
def test_only_a_question_for_the_name_of_a_thing_goes_to_the_namer(text, options, is_naming):
    assert asks_for_a_name(Question(text, ("a.jpg",), tuple(options))) == is_naming


def test_the_namer_answers_alone_and_is_not_loaded_for_other_questions():
    members = {"siglip": tiny_image_text("siglip"), "reader": Reader()}
    config = V3FusionPipeline(members=members).model.config
    config.tasks = {
        "choice": {**config.task("choice").to_dict(), "team": ["reader"], "policies": [{"stops": [], "cost": 1}]}
    }
    config.namer = "siglip"
    vqa = V3FusionPipeline(V3FusionModel(config), bind={"reader": Reader()})
    assert list(vqa(picture(), "Which is the fastest?", OPTIONS)["members"]) == ["reader"]
    assert vqa.slots["siglip"]._member is None
    rows = [
        {"image": picture(20 + n, 20), "question": "What is this?", "choices": OPTIONS, "answer_index": n % 3}
        for n in range(6)
    ]
    rows.append(rows[0] | {"question": "Which is the fastest?", "answer_index": 2})
    results = vqa(rows)
    assert [list(result["members"]) for result in results] == [["siglip"]] * 6 + [["reader"]]
    right = np.mean([result["answer_index"] == row["answer_index"] for result, row in zip(results, rows, strict=True)])
    assert evaluate(vqa, rows)["score"]["value"] == pytest.approx(right)
