"""How many tiles a member gets, against its own processor."""

import pytest
from transformers import AutoImageProcessor, Idefics3ImageProcessor

from leofusion import MemberOutput, Question
from leofusion.processing.tile_budget import within_budget
from tests.support import tiny_members
from tests.support.stock_member import Stock, slot
from tests.support.tiny_families import MORE_FAMILIES
from tests.support.tiny_leo import picture

FAMILIES = tiny_members.FAMILIES | MORE_FAMILIES
TILED = ["smolvlm", "internvl", "leo", "llava_next", "onevision", "llama4", "lfm2_vl", "phi4"]


def tiles_in(inputs):
    pixels = inputs.get("pixel_values", inputs.get("image_pixel_values"))
    return len(pixels) if pixels.ndim == 3 else pixels.shape[:-3].numel()


def tiles(own, size):
    return tiles_in(own.member.prompts.encode(Question("?", (picture(*size),)), "?", own.config.choice_tiles).vision)


@pytest.mark.parametrize("family", [family for family in TILED if family != "smolvlm"])
def test_by_default_a_member_gets_its_own_processor_s_tiles(family):
    own, stock = slot(FAMILIES[family](), resolution="auto"), Stock(FAMILIES[family]())
    for size in [(20, 14), (46, 32), (130, 200)]:
        assert tiles(own, size) == tiles_in(stock.inputs(Question("?", (picture(*size),)), "?"))


@pytest.mark.parametrize(
    ("size", "resolution", "count"),
    [
        ((640, 446), "auto", 4 * 3 + 1),
        ((524, 1280), "auto", 4 * 2 + 1),
        ((300, 300), "auto", 2 * 2 + 1),
        ((160, 160), "auto", 1),
        ((300, 300), "processor", 4 * 4 + 1),
        ((640, 446), "native", 1),
        ((1024, 1024), "native", 2 * 2 + 1),
    ],
)
def test_smolvlm_s_tiles_at_its_real_sizes(size, resolution, count):
    images = Idefics3ImageProcessor(size={"longest_edge": 2048}, max_image_size={"longest_edge": 512})
    pictures, settings = within_budget(images, [picture(*size)], None, resolution)
    assert tiles_in(images(pictures, return_tensors="pt", **settings)) == count


@pytest.mark.parametrize("family", TILED)
@pytest.mark.parametrize("limit", [1, 2, 4])
def test_a_limit_on_tiles_holds_and_the_model_runs_under_it(family, limit):
    own = slot(FAMILIES[family](), resolution="auto", choice_tiles=limit)
    sizes = [(200, 200), (300, 90), (45, 31), (70, 210)]
    thumbnail = limit > 1 or family in ("llava_next", "onevision", "phi4")
    assert max(tiles(own, size) for size in sizes) == limit + thumbnail
    (output,) = own.consult([Question("Which?", (picture(*sizes[1]),), ("a", "b"))])
    assert isinstance(output, MemberOutput)


@pytest.mark.parametrize("family", ["smolvlm", "internvl"])
def test_native_resolution_gives_no_more_tiles_than_the_pixels_fill(family):
    own = slot(FAMILIES[family](), resolution="native")
    side = own.member.prompts.encode(Question("?", (picture(),)), "?", 1).vision["pixel_values"].shape[-1]
    assert tiles(own, (side // 2, side // 3)) == tiles(own, (side + 9, side - 9)) == 1
    assert tiles(own, (2 * side, 2 * side)) == 4 + 1


@pytest.mark.parametrize("size", [(40, 28), (20, 20), (33, 90), (200, 150)])
def test_a_leo_gets_the_tiles_that_its_base_gets(size):
    assert tiles(slot(FAMILIES["leo"]()), size) == tiles(slot(FAMILIES["smolvlm"](), resolution="auto"), size)
    assert AutoImageProcessor.from_pretrained(FAMILIES["leo"]()).max_tiles == 9
