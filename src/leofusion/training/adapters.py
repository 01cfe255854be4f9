"""LoRA on the language model, with whole copies of the other parts that train."""

import re

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers.pytorch_utils import Conv1D

from ..modeling.modeling_leo import LeoForConditionalGeneration


def add_adapters(model: LeoForConditionalGeneration, parts: list[str], rank: int) -> PeftModel:
    """Every linear layer of the language model but its head gets one."""
    head = model.get_output_embeddings()
    # Whole paths, as the towers have layers of the same short names.
    patterns = {
        _in_any_block(path)
        for path, module in model.language_model.named_modules(prefix="language_model")
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not head
    }
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="|".join(sorted(patterns)),
        modules_to_save=[part for part in parts if part != "language_model"],
    )
    return get_peft_model(model, config)


def _in_any_block(path: str) -> str:
    """A pattern for a path such as `layers.3.mlp`, with any number in the place of the 3."""
    return r"\.".join(r"\d+" if step.isdecimal() else re.escape(step) for step in path.split("."))
