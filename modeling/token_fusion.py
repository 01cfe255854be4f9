"""Joins the towers' tokens with each other, and then with the text."""

from collections.abc import Sequence

import torch


def interleave(tokens: Sequence[torch.Tensor]) -> torch.Tensor:
    """Tile-level post-adaptation fusion, a1 b1 a2 b2 ...: k times [tiles, n, d] -> [tiles, k * n, d]."""
    return torch.stack(list(tokens), dim=2).flatten(1, 2)


def concatenate_sequences(tokens: Sequence[torch.Tensor]) -> torch.Tensor:
    """a1 a2 ... b1 b2 ...: k times [tiles, n, d] -> [tiles, k * n, d]."""
    return torch.cat(list(tokens), dim=1)


def concatenate_channels(tokens: Sequence[torch.Tensor]) -> torch.Tensor:
    """(a1 b1) (a2 b2) ...: k times [tiles, n, d] -> [tiles, n, k * d]."""
    return torch.cat(list(tokens), dim=2)


FUSE = {"interleave": interleave, "sequence": concatenate_sequences, "channel": concatenate_channels}


def fill_placeholders(embeddings: torch.Tensor, is_placeholder: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Put visual tokens [n, d], in reading order, at the n marked places [batch, length] of [batch, length, d]."""
    placeholders = int(is_placeholder.sum())
    if placeholders != len(tokens):
        raise ValueError(
            f"The prompts hold {placeholders} image tokens, but the images give {len(tokens)}: pass the processor's "
            "output whole, and check that its image_seq_length equals the model's config.tokens_per_tile."
        )
    return embeddings.masked_scatter(is_placeholder[..., None].to(embeddings.device), tokens.to(embeddings))
