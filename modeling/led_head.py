"""V3Fusion-LED: a Longformer encoder-decoder that reads the question and all responses, and writes the answer."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForSeq2SeqLM, PreTrainedModel

from ..configuration.configuration_v3fusion import Json
from ..processing.answer_text import normalize_answer, parse_choice
from ..processing.member_outputs import MemberOutput
from ..processing.prompts import prompt_text
from ..processing.questions import Question
from .choice_heads import ChoiceFeatures
from .consensus import answer_uncertainty
from .heads import FittedOpenHead, Ranking, TeamOutputs, by_question, frozen, responses_of

BATCH = 32

type LedExample = dict[str, list[int]]  # the network's inputs by name


class WrittenAnswer(NamedTuple):
    text: str
    probability: float


def separators(members: int) -> list[str]:
    return ["<boq>", "<eoq>", *(f"<{edge}oc{number}>" for number in range(1, members + 1) for edge in "be")]


def even_share(lengths: Sequence[int], room: int) -> int:
    """The largest cap on every length under which they sum to at most `room`."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return room // (len(lengths) - done)
        room -= length
    return max(lengths, default=0)


class LedHead(FittedOpenHead):
    """
    Args:
        tokenizer_bytes: The tokenizer's JSON, kept beside the weights so that an ensemble stays one file of them.
        led: The network's config.
        max_length, max_new_tokens: The longest input and answer, in tokens.
        network: The network itself, where it is not to be built from `led`.
    """

    type_name = "led"
    setting_names = ("led", "max_length", "max_new_tokens", "best", "long_answers")

    def __init__(
        self,
        tokenizer_bytes: torch.Tensor,
        led: Json,
        max_length: int,
        max_new_tokens: int,
        best: int,
        long_answers: bool,
        request_keys: torch.Tensor | None = None,
        network: PreTrainedModel | None = None,
    ) -> None:
        super().__init__(best, long_answers, request_keys)
        self.tokenizer_bytes = frozen(tokenizer_bytes)
        self.led = led
        self.max_length = max_length
        self.max_new_tokens = max_new_tokens
        self.network: PreTrainedModel = network or AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**led))

    def shapes(self) -> dict[str, list[int]]:
        return {name: shape for name, shape in super().shapes().items() if not name.startswith("network.")}

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer_bytes.cpu().numpy().tobytes().decode())
        tokenizer.encode_special_tokens = True  # a response that spells a separator stays text
        return tokenizer

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(" " + text.strip(), add_special_tokens=False).ids

    def encode(self, question: Question, outputs: Sequence[MemberOutput]) -> LedExample:
        """Eq. 8, with global attention on the question. Responses are shortened evenly to fit; it never is."""
        config = self.network.config
        marks = [self.tokenizer.token_to_id(mark) or 0 for mark in separators(len(outputs))]
        text = prompt_text(question) if question.choices else f"{question.hint}\n{question.text}"
        ids = [config.bos_token_id, marks[0], *self.tokens(text), marks[1]]
        question_length = len(ids)
        frame_length = question_length + 2 * len(outputs) + 1
        limit = config.max_encoder_position_embeddings
        if frame_length > limit - len(outputs):
            raise ValueError(
                f"The question has {question_length:,} tokens; the LED head reads {limit:,} with the responses."
            )
        responses = [self.tokens(_response(question, output)) for output in outputs]
        room = min(limit - frame_length, max(self.max_length - frame_length, 8 * len(outputs)))
        cap = even_share([len(response) for response in responses], room)
        for number, response in enumerate(responses, start=1):
            ids += [marks[2 * number], *response[:cap], marks[2 * number + 1]]
        ids.append(config.eos_token_id)
        return {"input_ids": ids, "global_attention_mask": [1] * question_length + [0] * (len(ids) - question_length)}

    def collate(self, examples: Sequence[LedExample]) -> dict[str, torch.Tensor]:
        fill = {"input_ids": self.network.config.pad_token_id, "labels": -100}
        rows = [{**example, "attention_mask": [1] * len(example["input_ids"])} for example in examples]
        # LED would pad to its window itself, with a warning for every length.
        spare = -max(len(row["input_ids"]) for row in rows) % max(self.network.config.attention_window)
        batch = {}
        for name in rows[0]:
            value = fill.get(name, 0)
            padded = pad_sequence([torch.tensor(row[name]) for row in rows], batch_first=True, padding_value=value)
            batch[name] = padded if name == "labels" else pad(padded, (0, spare), value=value)
        return batch

    @torch.no_grad()
    def write(self, examples: Sequence[LedExample]) -> list[WrittenAnswer]:
        """Each example's greedy answer."""
        order = sorted(range(len(examples)), key=lambda position: len(examples[position]["input_ids"]))
        answers: dict[int, WrittenAnswer] = {}
        for positions in batched(order, BATCH, strict=False):
            batch = self.collate([examples[position] for position in positions])
            output = self.network.generate(
                **{name: tensor.to(self.network.device) for name, tensor in batch.items()},
                max_new_tokens=self.max_new_tokens,
                output_scores=True,
                return_dict_in_generate=True,
            )
            tokens = output.sequences[:, 1:]
            steps = torch.stack([scores.log_softmax(-1).amax(-1) for scores in output.scores], dim=1)
            probabilities = (steps * (tokens != self.network.config.pad_token_id)).sum(1).exp().tolist()
            texts = self.tokenizer.decode_batch(tokens.tolist())
            for position, text, probability in zip(positions, texts, probabilities, strict=True):
                answers[position] = WrittenAnswer(text.strip(), probability)
        return [answers[position] for position in range(len(examples))]

    def rank(self, questions: Sequence[Question], outputs: TeamOutputs) -> Ranking:
        rows = by_question(outputs)
        answers = self.write([self.encode(question, row) for question, row in zip(questions, rows, strict=True)])
        if questions[0].choices:
            return _over_options(questions, outputs, answers)
        supported = self.was_fitted_for(questions)
        texts = []
        for number, (answer, row) in enumerate(zip(answers, rows, strict=True)):
            responses = responses_of(row)
            forms = set(map(normalize_answer, responses))
            # What every member said stands. The head's probability was of other words.
            is_overruled = len(row) > 1 and len(forms) == 1 and normalize_answer(answer.text) not in forms
            texts.append([responses[self.best] if is_overruled else answer.text, responses[self.best]])
            supported[number] &= not is_overruled
        values = torch.tensor([[max(answer.probability, 1e-6), 0.0] for answer in answers])
        uncertainty = torch.tensor([answer_uncertainty(row, responses_of(row)) for row in rows])
        return Ranking(values, texts, uncertainty, rectified=values.flip(1), supported=supported)


def _over_options(questions: Sequence[Question], outputs: TeamOutputs, answers: Sequence[WrittenAnswer]) -> Ranking:
    """The option that was written leads the others by its probability; an answer that names none is unsupported."""
    features = ChoiceFeatures.gather(questions, outputs)
    probs = features.offered / features.offered.sum(1, keepdim=True)
    supported = torch.zeros(len(questions), dtype=torch.bool)
    for row, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        pick = parse_choice(answer.text, question.choices or ())
        if pick is not None:
            probs[row] *= 1 - answer.probability
            probs[row, pick] += answer.probability
            supported[row] = True
    return features.ranking(probs.log(), supported)


def _response(question: Question, output: MemberOutput) -> str:
    if question.choices and output.log_probs is not None:
        return question.choices[int(output.log_probs.argmax())]
    return output.text or ""
