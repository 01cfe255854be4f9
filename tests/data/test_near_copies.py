import io
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from leofusion import V3FusionModel, V3FusionPipeline, evaluate, read_questions, record
from leofusion.data.groups import group_rows
from leofusion.data.near_copies import copy_clusters, sketch, to_bytes
from tests.support.synthetic_records import fitted
from tests.support.watched_member import Watched


def photo(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(12, 16, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((320, 240))


def resaved(picture, scale=1.0):
    file = io.BytesIO()
    picture.resize([round(side * scale) for side in picture.size]).save(file, "JPEG", quality=60)
    return file.getvalue()


def test_resaved_resized_and_slightly_moved_pictures_are_one_group_unless_the_user_groups_them():
    photos = list(map(photo, range(30)))
    forms = [*photos, *map(resaved, photos), *(resaved(own, 0.4) for own in photos)]
    forms += [own.crop((3, 1, 320, 238)) for own in photos]
    assert group_rows({"images": [form]} for form in forms).tolist() == list(range(30)) * 4
    assert group_rows({"images": [form], "group_id": n} for n, form in enumerate(forms)).tolist() == list(range(120))


def test_blank_pictures_and_one_shape_in_other_colours_stay_apart():
    pictures = []
    for colour in ("red", "green", "blue", "yellow"):
        pictures += [Image.new("RGB", (64, 64), colour), Image.new("RGB", (64, 64), "white")]
        ImageDraw.Draw(pictures[-1]).ellipse((10, 10, 50, 50), fill=colour)
    assert group_rows({"images": [picture]} for picture in pictures).tolist() == list(range(8))


def test_solar_cells_look_alike_but_stay_apart_and_their_copies_do_not(shared_data):
    cells = [Image.open(io.BytesIO(row["images"][0])) for row in read_questions(shared_data / "solar_cells", limit=400)]
    groups = group_rows({"images": [picture]} for picture in cells + [resaved(cell, 0.5) for cell in cells[:100]])
    assert len(set(groups[:400])) >= 394 and (groups[400:] == groups[:100]).mean() >= 0.98


@given(st.integers(0, 1000), st.integers(100, 300))
def test_the_search_finds_what_comparing_all_pairs_finds(seed, count):
    random = np.random.default_rng(seed)
    originals = random.integers(-100, 100, (count, 64))
    sketches = (originals[random.integers(count, size=2 * count)] + random.integers(-9, 9, (2 * count, 64))).astype(
        "i1"
    )
    blocks = random.integers(2, size=2 * count)
    near = (cdist(sketches, sketches, "cosine") <= 0.3**2 / 2) & (blocks[:, None] == blocks)
    plain = connected_components(near)[1]
    ours = copy_clusters(sketches, blocks)
    assert ((plain[:, None] == plain) == (ours[:, None] == ours)).all()


def test_one_long_burst_or_many_look_alikes_change_nothing_for_the_other_pictures():
    random = np.random.default_rng(0)
    scenes = np.repeat(random.normal(size=(100, 64)), 4, axis=0) + random.normal(0, 0.15, (400, 64))
    look_alikes = random.normal(size=64) + random.normal(0, 0.3, (250, 64))
    clusters = copy_clusters(np.array(list(map(to_bytes, [*scenes, *look_alikes]))))
    assert (len(set(clusters[:400])), len(set(clusters[400:]))) == (100, 250)


def test_pictures_that_members_download_are_sketched_too(tmp_path):
    rows = []
    for number, (seed, scale) in enumerate([(0, 1), (0, 0.5), (1, 1)]):
        (tmp_path / f"{number}.jpg").write_bytes(resaved(photo(seed), scale))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for number in range(3):
            rows.append({"image": f"http://127.0.0.1:{server.server_port}/{number}.jpg", "question": "Question 0"})
        record([Watched()], rows, tmp_path / "records")
        server.shutdown()
    assert group_rows(read_questions(tmp_path / "records")).tolist() == [0, 0, 1]


def test_stored_sketches_keep_their_values():
    assert np.abs(sketch(photo(0))[:6] - np.array([127, 5, 0, -84, -16, -12])).max() <= 1


def test_records_keep_copies_together_and_evaluate_leaves_out_copies_of_fitted_rows(tmp_path):
    def row(picture, number=0):
        return {"image": picture, "question": f"Question {number}", "choices": ["x", "y", "z"], "answer_index": 0}

    rows = [row(resaved(photo(seed), scale)) for seed in range(12) for scale in (1, 0.5)]
    record([Watched()], rows, tmp_path / "records")
    assert len(set(group_rows(read_questions(tmp_path / "records")))) == 12
    fitted(tmp_path / "records").save_pretrained(tmp_path / "ensemble")
    vqa = V3FusionPipeline(V3FusionModel.from_pretrained(tmp_path / "ensemble"), bind={"watched": Watched()})
    copies = [row(resaved(photo(seed), 0.7)) for seed in range(5)]
    new = [row(resaved(photo(99))), row(resaved(photo(99), 0.5)), row(resaved(photo(0)), number=1)]
    report = evaluate(vqa, copies + new)
    assert (report["left_out"], report["rows"], report["groups"]) == ({"fitted on": 5}, 3, 2)
