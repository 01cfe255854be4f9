"""From a conversation to its tokens, and the ones among them that carry loss."""

import re
from dataclasses import dataclass
from itertools import chain

from ..processing.processing_leo import LeoProcessor
from ..processing.tiling import count_tiles, share_budget
from .conversations import TrainingConversation
from .tiles import TiledImage, stored_pages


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
    processor: LeoProcessor
    context: int

    def __call__(self, conversation: TrainingConversation) -> Sample:
        """Tiles give way until it fits the context. It is never cut."""
        documents = list(map(stored_pages, conversation.images))
        paged = conversation.with_pages([[page.source for page in pages] for pages in documents])
        pieces = self.processor.split_at_answers(paged.messages())
        all_pages = list(chain.from_iterable(documents))
        pages = [all_pages[position] for position in paged.reading_order()]
        sizes = [page.size for page in pages]
        for max_tiles in range(self._most_tiles(len(pages)), 0, -1):
            grids = self.processor.image_processor.tile_grids(sizes, max_tiles, tile_budget=None)
            input_ids, supervised = self._tokens(self._with_tiles(pieces, grids))
            tiles = sum(count_tiles(rows, columns) for rows, columns in grids)
            length = len(input_ids) + tiles * (self.processor.image_seq_length - 1)
            if length <= self.context:
                images = [TiledImage(page.source, page.digest, max_tiles) for page in pages]
                return Sample(input_ids, supervised, images, length)
        raise TooLong(f"it has {length:,} tokens at one tile an image, and the context is {self.context:,}")

    def _most_tiles(self, images: int) -> int:
        image_processor = self.processor.image_processor
        if not images:
            return 1
        if image_processor.tile_budget is None:
            return image_processor.max_tiles
        return min(image_processor.max_tiles, share_budget(image_processor.tile_budget, images))

    def _with_tiles(self, pieces: list[str], grids: list[tuple[int, int]]) -> list[str]:
        """Each image's token becomes its markers, with one placeholder a tile."""
        written = (self.processor.write_image(rows, columns, tokens_per_tile=1) for rows, columns in grids)
        image_token = re.escape(self.processor.image_token)
        return [re.sub(image_token, lambda _: next(written), piece) for piece in pieces]

    def _tokens(self, pieces: list[str]) -> tuple[list[int], list[bool]]:
        """The tokens, and whether each ends in an answer, which every second piece is."""
        tokenizer = self.processor.tokenizer
        is_answer: list[bool] = []  # by character
        for number, piece in enumerate(pieces):
            is_answer += [number % 2 == 1] * len(piece)
        # Tokenised whole, as at inference: a token may straddle two pieces.
        text = "".join(pieces)
        has_bos = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
        tokens = tokenizer(text, add_special_tokens=not has_bos, return_offsets_mapping=True, verbose=False)
        # A tokenizer that trims offsets gives a lone space none, at the place where it ends.
        return tokens.input_ids, [end > 0 and is_answer[end - 1] for _, end in tokens.offset_mapping]
