"""Trains V3Fusion-LED with `Trainer`, and stops it by the answers that it generates for validation rows."""

import logging
import math
import tempfile
import time
from typing import Any

import numpy as np
import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from ..evaluation.metrics import METRICS, references_of
from ..modeling.led_head import LedHead
from ..pipelines.local_loading import best_dtype
from ..processing.questions import Question
from .fitness import LONG_ANSWER_METRICS
from .led_from_bart import WINDOW, load_led
from .pool import Pool
from .recipes import Settings

BATCH, MAX_EPOCHS, PATIENCE = 16, 30, 3
MIN_STEPS_BETWEEN_CHECKS, MAX_STEPS_BETWEEN_CHECKS = 20, 1000
MAX_INPUT_TOKENS, MAX_ANSWER_TOKENS = 1024, 128
RATE_AT_768 = 5e-5  # for BART-base; narrower networks want more

logger = logging.getLogger("leofusion")


class KeepBest(TrainerCallback):
    """Scores generated answers at each log, keeps the best weights, and stops when they stall or time is up."""

    def __init__(self, head: LedHead, validation: Pool, minutes: float) -> None:
        self.head, self.validation, self.deadline = head, validation, time.monotonic() + 60 * minutes
        self.scores: list[float] = []
        self.weights: dict[str, torch.Tensor] = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_training_stop |= time.monotonic() > self.deadline
        if state.global_step % args.logging_steps and not control.should_training_stop:
            return
        self.head.eval()
        ranking = self.head.rank(self.validation.questions, self.validation.opinions)
        self.head.train()
        self.scores.append(float(self.validation.credit(ranking).mean()))
        logger.info("LED scores %.1f on validation rows after %d steps.", 100 * self.scores[-1], state.global_step)
        if self.scores[-1] >= max(self.scores):
            self.weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.head.state_dict().items()}
        # Until it writes a right word, it scores only what the members' unanimous answers earn.
        has_begun_to_learn = max(self.scores) > min(self.scores) or max(self.scores) == 1
        if has_begun_to_learn and len(self.scores) - 1 - np.argmax(self.scores) >= PATIENCE:
            control.should_training_stop = True


def target(pool: Pool, question: Question, responses: str) -> str:
    """The reference with the most credit; of equals, one that a member said."""
    references = references_of(question.row)
    return max(references, key=lambda text: (METRICS[pool.metric](text, question.row), text.casefold() in responses))


def train_led(train: Pool, validation: Pool, best: int, settings: Settings) -> tuple[LedHead, dict[str, Any]]:
    network, tokenizer = load_led(settings.led_base, len(train.names))
    head = LedHead(
        {"tokenizer_bytes": torch.frombuffer(bytearray(tokenizer.to_str().encode()), dtype=torch.uint8)},
        network,
        kind="led",
        led={name: value for name, value in network.config.to_dict().items() if not name.startswith("_")},
        best=best,
        long_answers=train.metric in LONG_ANSWER_METRICS,
        max_length=MAX_INPUT_TOKENS,
    )
    rows = list(zip(train.questions, zip(*train.opinions, strict=True), strict=True))
    # Room for the typical row: the longer ones are long because a member rambles.
    typical = np.median([len(head.encode(*row)["input_ids"]) for row in rows])
    head.settings["max_length"] = min(MAX_INPUT_TOKENS, WINDOW * math.ceil(typical / WINDOW))
    examples = []
    for question, opinions in rows:
        answer = head.tokens(target(train, question, " ".join(opinion.text or "" for opinion in opinions).casefold()))
        examples.append(
            head.encode(question, opinions) | {"labels": [*answer[:MAX_ANSWER_TOKENS], network.config.eos_token_id]}
        )
    head.settings["max_new_tokens"] = max(len(example["labels"]) for example in examples) + 4
    watcher, device = KeepBest(head, validation, settings.led_minutes), torch.accelerator.current_accelerator(True)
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
