"""Runs a decoder over many sequences as one row: no padding, and a shared prefix is read once."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch.nn import functional as F
from transformers import PreTrainedModel

from .attention_kernels import STOCK_ATTENTION, register_attention

ATTENTION = "leofusion_runs"
PASS_TOKENS = 512  # in one pass: enough to hide the reading of the weights, few enough to stay in the cache
# A CPU keeps a compiled kernel for each shape that it meets, so passes come in few lengths.
LENGTH_MULTIPLE = 16


@dataclass(eq=False)
class TokenRun:
    """Tokens that go on from `parent`, and see only it and themselves.

    Attributes:
        embeddings: `(tokens, width)`.
        keep: Whether other runs will go on from this one.
        kv_cache: If so, each layer's keys and values once it is read: `(2, heads, end, head width)`.
        states: Its last hidden states, `(tokens, width)`, once it is read.
    """

    embeddings: torch.Tensor
    parent: TokenRun | None = None
    keep: bool = False
    start: int = 0
    kv_cache: list[torch.Tensor] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.start = self.parent.end if self.parent else self.start
        self.states = self.embeddings[:0]
        self.end: int = self.start + len(self.embeddings)


class DecoderAttention(Protocol):
    layer_idx: int


class PlacedRun(NamedTuple):
    """A run in a pass: its `span` of the row, and the additive `mask` of its queries, if it has more than one."""

    run: TokenRun
    span: slice
    mask: torch.Tensor | None


def run_attention(
    module: DecoderAttention,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    token_runs: list[PlacedRun] | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """transformers' interface. Given `token_runs`, the one row holds those, each after its parent, then padding."""
    if token_runs is None:
        return STOCK_ATTENTION(module, query, key, value, attention_mask, **kwargs)
    output = torch.zeros_like(query)
    keys_and_values = torch.cat([key, value])
    for run, span, mask in token_runs:
        kv_cache = keys_and_values[:, :, span]
        if run.parent:
            kv_cache = torch.cat([run.parent.kv_cache[module.layer_idx], kv_cache], dim=2)
        if run.keep:
            run.kv_cache.append(kv_cache if run.parent else kv_cache.clone())
        # The query heads that share a key head are taken as more queries. On a CPU, float32 is the faster here.
        queries = query[:, :, span].reshape(1, key.shape[1], -1, query.shape[3]).float()
        keys, values = kv_cache.float().split(1)
        attended = F.scaled_dot_product_attention(queries, keys, values, mask, scale=kwargs["scaling"])
        output[:, :, span] = attended.reshape(1, query.shape[1], -1, query.shape[3])
    return output.transpose(1, 2), None


class RunReader:
    def __init__(self, decoder: PreTrainedModel) -> None:
        register_attention(ATTENTION, run_attention)
        decoder.set_attn_implementation(ATTENTION)
        self.decoder = decoder
        self.groups = decoder.config.num_attention_heads // decoder.config.num_key_value_heads

    def read(self, runs: deque[TokenRun]) -> None:
        """Empties `runs`, so that a piece of a long prompt is freed once the next is read. Parents come first."""
        while runs:
            self._read_pass(self._next_pass(runs))

    def _next_pass(self, runs: deque[TokenRun]) -> list[PlacedRun]:
        """Takes as many runs as fit, and at least one."""
        placed: list[PlacedRun] = []
        start = 0
        while runs:
            end = start + len(runs[0].embeddings)
            if placed and end > PASS_TOKENS:
                break
            run = runs.popleft()
            placed.append(PlacedRun(run, slice(start, end), self._causal_mask(run)))
            start = end
        return placed

    def _read_pass(self, placed: list[PlacedRun]) -> None:
        embeddings = torch.cat([run.embeddings for run, _, _ in placed])
        positions = torch.cat([torch.arange(run.start, run.end) for run, _, _ in placed])
        length = len(positions)
        padding = -length % LENGTH_MULTIPLE if length > LENGTH_MULTIPLE else 0
        states = self.decoder(
            inputs_embeds=F.pad(embeddings, (0, 0, 0, padding))[None],
            position_ids=F.pad(positions, (0, padding))[None],
            attention_mask=torch.empty(1, 1, 0, 0),  # a finished mask, so that none is built
            use_cache=False,
            token_runs=placed,
        ).last_hidden_state[0]
        for run, span, _ in placed:
            run.states = states[span]
            run.parent = None

    def _causal_mask(self, run: TokenRun) -> torch.Tensor | None:
        if len(run.embeddings) == 1:
            return None
        mask = torch.full((len(run.embeddings), run.end), -torch.inf).triu(run.start + 1)
        return mask.repeat(self.groups, 1)
