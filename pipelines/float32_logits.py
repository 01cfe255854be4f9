"""Some tokens' logits in float32. In bfloat16 a logit near 20 moves in steps of an eighth, so options tie."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import linear


class Float32Logits:
    """Make it before the output layer is packed, which hides its weights."""

    def __init__(self, model: Any, tokens: Sequence[int]) -> None:
        self.model = model
        self.tokens = list(tokens)
        head = model.get_output_embeddings()
        is_plain = type(head) is torch.nn.Linear and not head.weight.is_meta
        self.applies = is_plain and head.weight.dtype in (torch.bfloat16, torch.float16)
        if self.applies:
            self.weight = head.weight[self.tokens].detach().float()
            self.bias = None if head.bias is None else head.bias[self.tokens].detach().float()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """On the output layer, so that whatever the model then does to its logits, such as capping them, is done."""
        if not self.applies:
            yield
            return
        with self.model.get_output_embeddings().register_forward_hook(self._recompute):
            yield

    def _recompute(self, _: Any, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
        logits = logits.float()
        states = inputs[0].to(self.weight)
        logits[..., self.tokens] = linear(states, self.weight, self.bias).to(logits.device)
        return logits
