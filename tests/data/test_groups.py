import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components

from leofusion.data.groups import group_rows
from leofusion.data.image_marks import image_digests


def test_an_image_is_known_by_its_content(tmp_path):
    (tmp_path / "a.png").write_bytes(b"picture")
    images = [str(tmp_path / "a.png"), b"picture", b"other", "https://example.com/a", str(tmp_path / "absent.png")]
    file, *others = image_digests({"images": images})
    assert file == others[0] and len(set(others)) == 4


def test_pictures_are_known_by_their_pixels():
    red = Image.new("P", (2, 3))
    blue = Image.new("P", (2, 3))
    red.putpalette([255, 0, 0])
    blue.putpalette([0, 0, 255])
    pictures = [red, red.copy(), blue, red.transpose(Image.Transpose.ROTATE_90)]
    assert group_rows({"images": [picture]} for picture in pictures).tolist() == [0, 0, 1, 2]


def test_stored_digests_stand_in_for_images():
    digests = image_digests({"images": [b"1"]})
    rows = [{"images": [b"1"]}, {}, {"image_digests": digests}, {"image_digests": repr(digests)}, {}]
    assert group_rows(rows).tolist() == [0, 1, 0, 0, 2]


KEY = st.none() | st.sampled_from("abcdef")
IMAGES = st.lists(st.sampled_from([b"a", b"b", b"c", b"d"]), max_size=2)


@given(st.lists(st.fixed_dictionaries({"group_id": KEY, "image_id": KEY, "images": IMAGES}), min_size=1))
def test_groups_are_the_connected_components(rows):
    def linked(a, b):
        return any(a[key] and a[key] == b[key] for key in ("group_id", "image_id")) or {*a["images"]} & {*b["images"]}

    _, expected = connected_components(np.array([[bool(linked(a, b)) for b in rows] for a in rows]))
    assert group_rows(rows).tolist() == expected.tolist()
