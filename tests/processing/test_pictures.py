import base64
import io
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leofusion import Question, V3FusionPipeline
from leofusion.processing import pictures
from leofusion.processing.pictures import open_picture
from tests.support.tiny_leo import picture, tiny_leo, tiny_smolvlm

WHITE = [255, 255, 255]
RED = [255, 0, 0]


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def strip(mode, *pixels, palette=None):
    image = Image.new(mode, (len(pixels), 1))
    image.putdata(pixels)
    if palette:
        image.putpalette(palette)
    return image


SHOWN = {
    "transparent": (encoded(strip("RGBA", (0, 0, 0, 0), (255, 0, 0, 255), (0, 0, 0, 128))), [WHITE, RED, [127] * 3]),
    "grey with alpha": (encoded(strip("LA", (0, 0), (9, 255))), [WHITE, [9] * 3]),
    "colour key": (encoded(strip("RGB", (1, 2, 3), (255, 0, 0)), transparency=(1, 2, 3)), [WHITE, RED]),
    "palette": (encoded(strip("P", 1, 0, palette=[0, 0, 9, *RED])), [RED, [0, 0, 9]]),
    "see-through palette": (encoded(strip("P", 1, 0, palette=[0, 0, 9, *RED]), "GIF", transparency=0), [RED, WHITE]),
    "CMYK": (encoded(strip("CMYK", (0, 255, 255, 0), (0, 0, 0, 0)), "TIFF"), [RED, WHITE]),
    "CMYK JPEG": (encoded(strip("CMYK", (0, 255, 255, 0)), "JPEG", quality=100), [RED]),
    "16-bit": (encoded(strip("I;16", 0, 257 * 100, 65535)), [[0] * 3, [100] * 3, WHITE]),
    "dark 16-bit": (encoded(strip("I;16", 0, 255)), [[0] * 3, [1] * 3]),
    "float": (encoded(strip("F", 0.2, 1.0), "TIFF"), [[51] * 3, WHITE]),
    "one bit": (encoded(strip("1", 0, 1)), [[0] * 3, WHITE]),
}


@pytest.mark.parametrize("name", SHOWN)
def test_every_mode_gives_what_a_viewer_shows(name):
    content, pixels = SHOWN[name]
    assert np.asarray(open_picture(content)).tolist() == [pixels]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_photo_is_turned_once_as_its_exif_says(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = open_picture(encoded(picture(5, 3), exif=exif))
    assert np.array_equal(open_picture(upright), np.rot90(np.asarray(picture(5, 3)), turns))


def test_every_form_of_an_image_gives_the_same_pixels(tmp_path):
    image = picture(7, 5)
    path = tmp_path / "a.png"
    image.save(path)
    content = path.read_bytes()
    array = np.array(image)
    forms = [image, path, str(path), content, {"bytes": content, "path": "gone.png"}, {"path": str(path)}, array]
    forms += [torch.from_numpy(array).permute(2, 0, 1), f"data:image/png;base64,{base64.b64encode(content).decode()}"]
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert all(np.array_equal(open_picture(form), array) for form in [*forms, f"{url}/a.png"])
            with pytest.raises(ValueError, match="b.png': HTTP Error 404"):
                open_picture(f"{url}/b.png")
        finally:
            server.shutdown()


@pytest.mark.parametrize("model", [tiny_leo, tiny_smolvlm])
def test_an_image_one_pixel_wide_or_high_gets_an_answer(model):
    vqa = V3FusionPipeline(members=[{"model": str(model()), "answer_prefix": ""}], dtype="float32")
    for size in ((1, 1), (1, 300), (300, 1), (3, 3)):
        assert sum(vqa(picture(*size), "Which?", ["a", "b"])["probabilities"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("gone.png", "'gone.png': No such file"),
        (".", "'.': Is a directory"),
        (b"<html>", "of 6 bytes: it is not in a known image format"),
        (encoded(picture())[:500], "truncated"),
        (Image.new("RGB", (0, 4)), "it has no pixels"),
        (7, "of type int: expected a path"),
    ],
    ids=range(6),
)
def test_a_missing_or_broken_image_is_named_with_its_cause(source, cause):
    with pytest.raises(ValueError, match=f"^Cannot read image .*{cause}"):
        open_picture(source)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "TIFF", "WEBP"])
@given(st.lists(st.tuples(st.integers(0, 250), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_gives_a_picture_or_a_value_error(kind, changes):
    content = bytearray(encoded(picture(12, 12), kind))
    for position, byte in changes:
        content[position % len(content)] = byte
    try:
        assert open_picture(content, spent_pixels=pictures.MAX_PIXELS - 10**6).mode == "RGB"
    except ValueError as error:
        assert str(error).startswith("Cannot read image of ")


def test_a_question_s_images_share_the_limit_on_pixels(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 200)
    assert len(Question("Which?", (picture(10, 10),) * 2).pictures) == 2
    with pytest.raises(ValueError, match="10x10 pixels, after 200 in the question's other images; the limit is 200"):
        Question("Which?", (picture(10, 10),) * 3).pictures  # noqa: B018
