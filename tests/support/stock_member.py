"""The oracle for live members: the stock model under its own processor, one prompt at a time, with nothing cached."""

import torch
from transformers import AutoConfig, AutoModel, AutoModelForMultimodalLM, AutoProcessor

from leofusion.pipelines.member_binding import make_slots
from leofusion.pipelines.members import Runtime
from tests.support.tiny_leo import user


def slot(folder, dtype=torch.float32, device="cpu", **settings):
    settings = {"answer_prefix": "", "max_new_tokens": 5, "resolution": "processor", **settings}
    (only,) = make_slots([folder], Runtime(device, dtype), **settings).values()
    return only


class Stock:
    def __init__(self, folder, dtype=torch.float32):
        auto = AutoModel if AutoConfig.from_pretrained(folder).model_type == "leo" else AutoModelForMultimodalLM
        self.model = auto.from_pretrained(folder, dtype=dtype)
        self.processor = AutoProcessor.from_pretrained(folder)
        self.processor.chat_template = self.processor.chat_template or self.processor.tokenizer.chat_template

    def inputs(self, question, text):
        if not self.processor.chat_template:
            text = getattr(self.processor, "image_token", "") * len(question.images) + text
            inputs = self.processor(text=[text], images=[list(question.images)], return_tensors="pt")
            return {name: value for name, value in inputs.items() if name != "labels"}
        return self.processor.apply_chat_template(
            [user(*question.images, text)],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self.model.dtype)

    @torch.no_grad()
    def log_probs(self, question, text, forced=()):
        inputs = self.inputs(question, text)
        for name, tail in (
            ("input_ids", forced),
            ("attention_mask", [1] * len(forced)),
            ("mm_token_type_ids", [0] * len(forced)),
            ("token_type_ids", [self.model.config.model_type == "paligemma"] * len(forced)),
        ):
            if name in inputs:
                inputs[name] = torch.cat([inputs[name], torch.tensor([tail], dtype=torch.long)], dim=1)
        return self.model(**inputs).logits[0, -len(forced) - 1 :].log_softmax(-1)

    def likelihood(self, member, question, text, answer):
        totals = []
        for spelling in {answer.capitalize(), answer.lower()}:
            tokens = member.prompts.continuation(spelling)
            assert self.processor.tokenizer.decode(tokens).strip() == spelling
            steps = self.log_probs(question, text, tokens)
            totals.append(sum(steps[i, token] for i, token in enumerate(tokens)) + steps[-1, member.stops].logsumexp(0))
        return torch.stack(totals).logsumexp(0)
