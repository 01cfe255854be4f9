"""V3Fusion-LED: a Longformer encoder-decoder that reads the question and all responses, and writes the answer."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from tokenizers import Tokenizer
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from ..processing.answer_text import normalize_answer, parse_choice
from ..processing.prompts import prompt_text
from ..processing.questions import Question
from .choice_evidence import ChoiceEvidence
from .consensus import answer_uncertainty
from .heads import Head, Opinions, Ranking

BATCH = 32


def separators(members: int) -> list[str]:
    return ["<boq>", "<eoq>", *(f"<{edge}oc{number}>" for number in range(1, members + 1) for edge in "be")]


def even_share(lengths: Sequence[int], room: int) -> int:
    """The largest cap on every length under which they sum to at most `room`."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return room // (len(lengths) - done)
        room -= length
    return max(lengths, default=0)


class LedHead(Head):
    """Settings: `led`, the network's config; `max_length` and `max_new_tokens`; `best`, the member to rectify to.

    The tokenizer is kept as bytes beside the weights, so that an ensemble stays one file of them.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor], network: Any = None, **settings: Any) -> None:
        super().__init__(tensors, **settings)
        self.network = network or AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**settings["led"]))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tensors["tokenizer_bytes"].cpu().numpy().tobytes().decode())
        tokenizer.encode_special_tokens = True  # a response that spells a separator stays text
        return tokenizer

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(" " + text.strip(), add_special_tokens=False).ids

    def encode(self, question: Question, opinions: Sequence[Any]) -> dict[str, list[int]]:
        """Eq. 8, with global attention on the question. Responses are shortened evenly to fit; it never is."""
        marks = [self.tokenizer.token_to_id(mark) for mark in separators(len(opinions))]
        text = prompt_text(question) if question.choices else f"{question.hint}\n{question.text}"
        ids: list[Any] = [self.network.config.bos_token_id, marks[0], *self.tokens(text), marks[1]]
        asked, frame = len(ids), len(ids) + 2 * len(opinions) + 1
        if frame > (limit := self.network.config.max_encoder_position_embeddings) - len(opinions):
            raise ValueError(f"The question has {asked:,} tokens; the LED head reads {limit:,} with the responses.")
        responses = [self.tokens(_response(question, opinion)) for opinion in opinions]
        room = min(limit - frame, max(self.settings["max_length"] - frame, 8 * len(opinions)))
        cap = even_share([len(response) for response in responses], room)
        for number, response in enumerate(responses, start=1):
            ids += [marks[2 * number], *response[:cap], marks[2 * number + 1]]
        ids.append(self.network.config.eos_token_id)
        return {"input_ids": ids, "global_attention_mask": [1] * asked + [0] * (len(ids) - asked)}

    def collate(self, examples: Sequence[Mapping[str, list[int]]]) -> dict[str, torch.Tensor]:
        fill = {"input_ids": self.network.config.pad_token_id, "labels": -100}
        rows = [{**example, "attention_mask": [1] * len(example["input_ids"])} for example in examples]
        batch = {name: pad_sequence([torch.tensor(r[name]) for r in rows], True, fill.get(name, 0)) for name in rows[0]}
        # LED would pad to its window itself, with a warning for every length.
        spare = -batch["input_ids"].shape[1] % max(self.network.config.attention_window)
        return {name: pad(ids, (0, spare * (name != "labels")), value=fill.get(name, 0)) for name, ids in batch.items()}

    @torch.no_grad()
    def write(self, examples: Sequence[Mapping[str, list[int]]]) -> list[tuple[str, float]]:
        """Each example's greedy answer and its probability."""
        order = sorted(range(len(examples)), key=lambda i: len(examples[i]["input_ids"]))
        results: dict[int, tuple[str, float]] = {}
        for batch in (order[start : start + BATCH] for start in range(0, len(order), BATCH)):
            inputs = {k: v.to(self.network.device) for k, v in self.collate([examples[i] for i in batch]).items()}
            output = self.network.generate(
                **inputs,
                max_new_tokens=self.settings["max_new_tokens"],
                output_scores=True,
                return_dict_in_generate=True,
            )
            tokens = output.sequences[:, 1:]
            steps = torch.stack([scores.log_softmax(-1).amax(-1) for scores in output.scores], dim=1)
            probabilities = (steps * (tokens != self.network.config.pad_token_id)).sum(1).exp().tolist()
            texts = [text.strip() for text in self.tokenizer.decode_batch(tokens.tolist())]
            results.update(zip(batch, zip(texts, probabilities, strict=True), strict=True))
        return [results[position] for position in range(len(examples))]

    def rank(self, questions: Sequence[Question], opinions: Opinions) -> Ranking:
        rows = list(zip(*opinions, strict=True))
        written = self.write([self.encode(question, row) for question, row in zip(questions, rows, strict=True)])
        if questions[0].choices:
            return self._over_options(questions, opinions, written)
        texts = [[text, row[self.settings["best"]].text or ""] for (text, _), row in zip(written, rows, strict=True)]
        values = torch.tensor([[max(probability, 1e-6), 0.0] for _, probability in written])
        uncertainty = torch.tensor([answer_uncertainty(row, [o.text or "" for o in row]) for row in rows])
        supported = self.was_fitted_for(questions)
        for number, row in enumerate(rows):
            forms = {normalize_answer(opinion.text or "") for opinion in row}
            if len(row) > 1 and len(forms) == 1 and normalize_answer(texts[number][0]) not in forms:
                # What every member said stands. The head's probability was of other words.
                texts[number][0] = texts[number][1]
                supported[number] = False
        return Ranking(values, texts, uncertainty, values.flip(1), supported)

    @staticmethod
    def _over_options(questions: Sequence[Question], opinions: Opinions, written: list[tuple[str, float]]) -> Ranking:
        """The option that was written leads the others by its probability; an answer that names none is unsupported."""
        evidence = ChoiceEvidence.gather(questions, opinions)
        probs = evidence.offered / evidence.offered.sum(1, keepdim=True)
        picks = [parse_choice(text, q.choices or ()) for q, (text, _) in zip(questions, written, strict=True)]
        for row, (pick, (_, probability)) in enumerate(zip(picks, written, strict=True)):
            if pick is not None:
                probs[row] *= 1 - probability
                probs[row, pick] += probability
        return evidence.ranking(probs.log(), torch.tensor([pick is not None for pick in picks]))


def _response(question: Question, opinion: Any) -> str:
    return question.choices[int(opinion.scores.argmax())] if question.choices else opinion.text or ""
