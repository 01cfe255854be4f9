"""LEO's dynamic high resolution: how many tiles an image gets, and how they are written into a prompt."""

from dataclasses import dataclass

import torch
from transformers.models.got_ocr2.image_processing_got_ocr2 import get_optimal_tiled_canvas


def aspect_ratio_grid(height: int, width: int, tile_size: int, max_tiles: int) -> tuple[int, int]:
    """InternVL's (rows, columns), and the paper's: those closest to the image's aspect ratio."""
    columns, rows = get_optimal_tiled_canvas((height, width), (tile_size, tile_size), 1, max_tiles)
    return rows, columns


def count_tiles(rows: int, columns: int) -> int:
    """With the thumbnail, which a lone tile does not need."""
    return 1 if rows * columns == 1 else rows * columns + 1


def share_budget(tile_budget: int, images: int) -> int:
    """The `max_tiles` at which that many images, thumbnails included, stay within the budget."""
    if tile_budget < images:
        raise ValueError(f"A prompt has {images} images, which need a tile each, but tile_budget is {tile_budget}.")
    return max(1, tile_budget // images - 1)


def cut_tiles(canvas: torch.Tensor, tile_size: int) -> torch.Tensor:
    """[3, rows * size, columns * size] -> [rows * columns, 3, size, size], in reading order."""
    return canvas.unfold(1, tile_size, tile_size).unfold(2, tile_size, tile_size).flatten(1, 2).transpose(0, 1)


@dataclass(frozen=True)
class TileMarkers:
    """The text that a language model expects around an image's tokens. `tile` may hold `{row}` and `{column}`."""

    start: str = ""
    tile: str = ""
    row_end: str = ""
    grid_end: str = ""
    thumbnail: str = ""
    end: str = ""

    def write(self, rows: int, columns: int, tokens: str) -> str:
        """One image in a prompt, where `tokens` is the placeholders of one tile."""
        grid = ""
        if rows * columns > 1:
            for row in range(1, rows + 1):
                for column in range(1, columns + 1):
                    grid += self.tile.replace("{row}", str(row)).replace("{column}", str(column)) + tokens
                grid += self.row_end
            grid += self.grid_end
        return self.start + grid + self.thumbnail + tokens + self.end
