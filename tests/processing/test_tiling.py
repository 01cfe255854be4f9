import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import GotOcr2ImageProcessor, Idefics3ImageProcessor

from leofusion.processing.image_processing_leo import LeoImageProcessor
from leofusion.processing.tiling import count_tiles, share_budget

sides = st.integers(1, 5000)


def choose_grid(height, width, tile, max_tiles, tiling="native"):
    return LeoImageProcessor(tiling=tiling).tile_grids([(height, width)], max_tiles, None, tile)[0]


@pytest.mark.parametrize(
    ("width", "height", "grid"), [(1344, 896, (2, 3)), (2048, 1280, (2, 3)), (896, 1344, (3, 2)), (300, 200, (2, 3))]
)
def test_the_paper_s_grids(width, height, grid):
    assert choose_grid(height, width, 448, 6, "aspect_ratio") == grid


@given(height=sides, width=sides)
def test_tiling_by_aspect_ratio_is_internvl_s(height, width):
    stock = GotOcr2ImageProcessor(size={"height": 448, "width": 448}, crop_to_patches=True)
    expected = stock.get_number_of_image_patches(height, width, {})
    assert count_tiles(*choose_grid(height, width, 448, 12, "aspect_ratio")) == expected


@pytest.mark.parametrize(("width", "height"), [(524, 1280), (4000, 3000), (3000, 700), (1100, 1100)])
def test_tiling_by_longest_edge_is_smolvlm_s_for_all_but_small_pictures(width, height):
    stock = Idefics3ImageProcessor(size={"longest_edge": 2048}, max_image_size={"longest_edge": 512})
    _, *expected = stock.get_number_of_image_patches(height, width, {})
    assert choose_grid(height, width, 512, 16, "longest_edge") == tuple(expected)


@given(height=sides, width=sides, max_tiles=st.integers(1, 12))
def test_the_native_grid_is_the_closest_in_shape_of_those_that_the_pixels_fill(height, width, max_tiles):
    allowed = [
        (rows, columns)
        for rows in range(1, 13)
        for columns in range(1, 13)
        if rows * columns <= max_tiles and (rows * columns - 1) * 448**2 < height * width
    ]
    rows, columns = choose_grid(height, width, 448, max_tiles)
    assert (rows, columns) in allowed
    assert abs(columns / rows - width / height) == min(abs(c / r - width / height) for r, c in allowed)


@pytest.mark.parametrize("tiling", ["native", "aspect_ratio", "longest_edge"])
@given(sizes=st.lists(st.tuples(sides, sides), min_size=1, max_size=6), spare=st.integers(0, 30))
def test_a_budget_is_never_exceeded(tiling, sizes, spare):
    budget = len(sizes) + spare
    limit = share_budget(budget, len(sizes))
    assert sum(count_tiles(*choose_grid(*size, 448, limit, tiling)) for size in sizes) <= budget
