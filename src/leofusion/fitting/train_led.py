"""Trains V3Fusion-LED with `Trainer`, and stops it by the answers that it generates for validation rows."""

import logging
import math
import tempfile
import time

import numpy as np
import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..configuration.manifest import LedTraining
from ..evaluation.metrics import LONG_ANSWER_METRICS, METRICS, references_of
from ..modeling.heads import by_question, responses_of
from ..modeling.led_head import LedExample, LedHead
from ..pipelines.members import best_dtype
from ..processing.questions import Row
from ..records.record_set import RecordSet
from .led_from_bart import WINDOW, load_led
from .recipe import FitSettings

BATCH = 16
MAX_EPOCHS = 30
PATIENCE = 3
MIN_STEPS_BETWEEN_CHECKS = 20
MAX_STEPS_BETWEEN_CHECKS = 1000
MAX_INPUT_TOKENS = 1024
MAX_ANSWER_TOKENS = 128
RATE_AT_768 = 5e-5  # for BART-base; narrower networks want more

logger = logging.getLogger("leofusion")


class KeepBest(TrainerCallback):
    """Scores generated answers at each log, keeps the best weights, and stops when they stall or time is up."""

    def __init__(self, head: LedHead, validation: RecordSet, minutes: float) -> None:
        self.head = head
        self.validation = validation
        self.deadline = time.monotonic() + 60 * minutes
        self.scores: list[float] = []
        self.weights: dict[str, torch.Tensor] = {}

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        control.should_training_stop |= time.monotonic() > self.deadline
        if state.global_step % args.logging_steps and not control.should_training_stop:
            return
        self.head.eval()
        ranking = self.head.rank(self.validation.questions, self.validation.outputs)
        self.head.train()
        self.scores.append(float(self.validation.score_ranking(ranking).mean()))
        logger.info("LED scores %.1f on validation rows after %d steps.", 100 * self.scores[-1], state.global_step)
        if self.scores[-1] >= max(self.scores):
            self.weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.head.state_dict().items()}
        # Until it writes a right word, it scores only what the members' unanimous answers earn.
        has_begun_to_learn = max(self.scores) > min(self.scores) or max(self.scores) == 1
        if has_begun_to_learn and len(self.scores) - 1 - np.argmax(self.scores) >= PATIENCE:
            control.should_training_stop = True


def _target(row: Row, responses: list[str], metric: str) -> str:
    """The reference with the highest score; of equals, one that a member said."""
    said = " ".join(responses).casefold()
    return max(references_of(row), key=lambda text: (METRICS[metric](text, row), text.casefold() in said))


def _examples(head: LedHead, train: RecordSet) -> list[LedExample]:
    """Also sets the head's lengths. It gets room for the typical row: longer ones are long because a member rambles."""
    rows = list(zip(train.questions, by_question(train.outputs), strict=True))
    typical = np.median([len(head.encode(question, outputs)["input_ids"]) for question, outputs in rows])
    head.max_length = min(MAX_INPUT_TOKENS, WINDOW * math.ceil(typical / WINDOW))
    examples = []
    for question, outputs in rows:
        answer = head.tokens(_target(question.row, responses_of(outputs), train.metric))
        labels = [*answer[:MAX_ANSWER_TOKENS], head.network.config.eos_token_id]
        examples.append(head.encode(question, outputs) | {"labels": labels})
    head.max_new_tokens = max(len(example["labels"]) for example in examples) + 4
    return examples


def train_led(train: RecordSet, validation: RecordSet, best: int, settings: FitSettings) -> tuple[LedHead, LedTraining]:
    network, tokenizer = load_led(settings.led_base, len(train.names))
    head = LedHead(
        tokenizer_bytes=torch.frombuffer(bytearray(tokenizer.to_str().encode()), dtype=torch.uint8),
        led={name: value for name, value in network.config.to_dict().items() if not name.startswith("_")},
        max_length=MAX_INPUT_TOKENS,
        max_new_tokens=MAX_ANSWER_TOKENS,
        best=best,
        long_answers=train.metric in LONG_ANSWER_METRICS,
        network=network,
    )
    examples = _examples(head, train)
    watcher = KeepBest(head, validation, settings.led_minutes)
    device = torch.accelerator.current_accelerator(check_available=True)
    between_checks = int(np.clip(len(examples) / BATCH / 2, MIN_STEPS_BETWEEN_CHECKS, MAX_STEPS_BETWEEN_CHECKS))
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            per_device_train_batch_size=BATCH,
            num_train_epochs=MAX_EPOCHS,
            learning_rate=RATE_AT_768 * 768 / network.config.d_model,
            lr_scheduler_type="constant_with_warmup",
            warmup_steps=MIN_STEPS_BETWEEN_CHECKS,
            weight_decay=0.01,
            logging_steps=between_checks,
            save_strategy="no",
            report_to="none",
            use_cpu=device is None,
            bf16=best_dtype(device or torch.device("cpu")) == torch.bfloat16,
            remove_unused_columns=False,
            seed=settings.seed,
        )
        trainer = Trainer(network, arguments, head.collate, examples, callbacks=[watcher])
        trainer.remove_callback(PrinterCallback)
        steps = trainer.train().global_step
    head.network = trainer.accelerator.unwrap_model(network, keep_fp32_wrapper=False)
    head.cpu().eval().load_state_dict(watcher.weights)
    return head, {"base": settings.led_base, "steps": steps, "validation_scores": watcher.scores}
