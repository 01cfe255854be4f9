"""The web page, in a real browser."""

import io
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import serving
from tests.support.synthetic_records import choice_rows, fitted, with_live_members
from tests.support.tiny_leo import picture

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="no Chromium on the PATH")
DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.png", {type: "image/png"}));
    document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
MARKUP = "<img src=x onerror=alert(1)>"


class Sure:
    def score_choices(self, questions):
        return [[0.997, 0.001, 0.001, 0.001]] * len(questions)

    def embed(self, questions):
        return [[0.0] * 12] * len(questions)


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"]).new_page()


def ask(page, url, image, choices=()):
    page.goto(url)
    image.save(content := io.BytesIO(), "PNG")
    page.evaluate(DROP, list(content.getvalue()))
    expect(page.get_by_alt_text("Your image")).to_be_visible()
    page.get_by_label("Question").fill("Which is it?")
    page.get_by_label("Choices").fill("\n".join(choices))
    page.get_by_role("button", name="Ask").click()


def test_an_ensemble_shows_its_verdict_and_each_member_and_text_stays_text(page, monkeypatch):
    monkeypatch.setenv("LEOFUSION_API_KEY", "sesame")
    asked = {"question": "Which is it?", "choices": [MARKUP, "b", "c", "d"]}
    model = fitted([row | asked for row in choice_rows(1500, embeddings=True)])
    first, *others = model.config.task("choice").team
    vqa = with_live_members(model, {config.name: Sure() for config in model.config.member_configs})
    with serving(vqa) as url:
        ask(page, url, picture(), [MARKUP, "b", "c", "d"])
        expect(page.get_by_role("status")).to_contain_text("API key is missing")
        page.get_by_label("API key").fill("sesame")
        page.get_by_role("button", name="Ask").click()
        expect(page.locator("#answer")).to_have_text(MARKUP)
    expect(page.locator("#verified")).to_have_text("Verified")
    expect(page.locator("#members tr")).to_contain_text(
        [MARKUP, f"{first}100%0%0%0%", *(f"{n}Skipped" for n in others)]
    )
    assert others and page.locator("#result img").count() == 0


def test_a_leo_shows_its_tiles(page, leo_url):
    ask(page, leo_url, picture(100, 66))
    expect(page.locator("#details")).to_contain_text("2 × 3 tiles")
    expect(page.locator("#verified")).to_have_text("Not verified")
    boxes = [tile.bounding_box() for tile in page.locator("#tiles span").all()]
    assert (len({box["y"] for box in boxes}), len({box["x"] for box in boxes})) == (2, 3)
