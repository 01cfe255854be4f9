"""From a conversation to its tokens, and the ones among them that carry loss."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..processing.pictures import pixel_digest
from ..processing.tiling import count_tiles, share_budget
from .conversations import Conversation
from .tiles import TiledImage, as_asked, storable


class TooLong(ValueError):
    pass


@dataclass
class Sample:
    """`input_ids` has one placeholder a tile, which a batch widens to the tile's tokens; `length` is after that."""

    input_ids: list[int]
    supervised: list[bool]
    images: list[TiledImage]
    length: int


@dataclass
class SampleEncoder:
    processor: Any
    context: int

    def __call__(self, conversation: Conversation) -> Sample:
        """Tiles give way until it fits the context. It is never cut."""
        settings = self.processor.image_processor
        pieces = self.processor.split_at_answers(conversation.messages())
        sources = [storable(image) for image in conversation.images_as_read()]
        seen = [(picture.size, pixel_digest(picture)) for picture in map(as_asked, sources)]
        for max_tiles in range(self._most_tiles(len(sources)), 0, -1):
            grids = settings.tile_grids([(height, width) for (width, height), _ in seen], max_tiles, tile_budget=None)
            input_ids, supervised = self._tokens(pieces, iter(grids))
            length = len(input_ids) + (self.processor.image_seq_length - 1) * sum(count_tiles(*g) for g in grids)
            if length <= self.context:
                images = [TiledImage(s, digest, max_tiles) for s, (_, digest) in zip(sources, seen, strict=True)]
                return Sample(input_ids, supervised, images, length)
        raise TooLong(f"it has {length:,} tokens at one tile an image, and the context is {self.context:,}")

    def _most_tiles(self, images: int) -> int:
        settings = self.processor.image_processor
        if images and settings.tile_budget is not None:
            return min(settings.max_tiles, share_budget(settings.tile_budget, images))
        return settings.max_tiles if images else 1

    def _tokens(self, pieces: list[str], grids: Iterator[tuple[int, int]]) -> tuple[list[int], list[bool]]:
        tokenizer, placeholder = self.processor.tokenizer, re.escape(self.processor.image_token)
        pieces = [re.sub(placeholder, lambda _: self.processor.write_image(*next(grids), 1), piece) for piece in pieces]
        is_answer = b"".join(bytes([number % 2]) * len(piece) for number, piece in enumerate(pieces))
        # Tokenised whole, as at inference: a token may straddle two pieces.
        text = "".join(pieces)
        has_bos = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
        tokens = tokenizer(text, add_special_tokens=not has_bos, return_offsets_mapping=True, verbose=False)
        # A tokenizer that trims offsets gives a lone space none, at the place where it ends.
        return tokens.input_ids, [end > 0 and bool(is_answer[end - 1]) for _, end in tokens.offset_mapping]
