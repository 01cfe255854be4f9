"""The review page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from leofusion.data.review_log import read_review_log

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="no Chromium on the PATH")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])


@pytest.fixture(scope="module")
def page(browser):
    return browser.new_page()


def press(page, *keys, left):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#counts")).to_contain_text(f"· {left} left")


def answers(out):
    return [entry.answer for entry in read_review_log(out).values()]


def test_by_keyboard_alone_and_text_stays_text(page, reviewing, vqa, out, monkeypatch):
    monkeypatch.setenv("LEOFUSION_API_KEY", "sesame")
    options = [MARKUP, "pear", "plum"]
    with reviewing(vqa, question=MARKUP, choices=options) as url:
        page.goto(url)
        expect(page.get_by_label("API key")).to_be_focused()
        press(page, *"sesame", "Enter", left=12)
        expect(page.locator("#accept")).to_be_enabled()
        expect(page.get_by_role("heading")).to_have_text(MARKUP)
        suggested = options[page.locator("img").evaluate("image => image.naturalWidth") % 3]
        press(page, "Enter", left=11)
        press(page, "3", left=10)
        press(page, "ArrowLeft", left=11)
        press(page, "1", left=10)
        expect(page.get_by_role("status")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 1
        press(page, "ArrowRight", left=9)
        press(page, *"kiwi", "Enter", left=9)
        expect(page.get_by_role("status")).to_contain_text("no option")
        press(page, "ArrowDown", "Enter", left=8)
        press(page, "4", left=7)
    assert answers(out) == [suggested, MARKUP, None, "kiwi", "kiwi"]
    page.keyboard.press("2")
    expect(page.get_by_role("status")).to_contain_text("No answer from the server")


def test_a_long_list_is_likeliest_first_once_the_model_answers_and_digits_are_text(page, reviewing, vqa, member, out):
    member.may_answer.clear()
    with reviewing(vqa, choices=[f"{number} items" for number in range(1000)]) as url:
        try:
            page.goto(url)
            expect(page.locator("#accept")).to_contain_text("Working")
        finally:
            member.may_answer.set()
        width = page.locator("img").evaluate("image => image.naturalWidth")
        expect(page.get_by_role("option").first).to_contain_text(f"{width} items")
        expect(page.locator("#more")).to_contain_text("900 more")
        press(page, *"7 it", "Enter", left=11)
    assert answers(out) == ["7 items"]


def test_open_questions_to_the_end_without_a_model(page, reviewing, photos, out):
    with reviewing(data=[{"image": str(photos / "0.png")}]) as url:
        page.goto(url)
        press(page, left=1)
        expect(page.locator("#accept")).to_be_hidden()
        press(page, "Enter", *"12 kg", "Enter", left=0)
        expect(page.get_by_role("heading")).to_contain_text("No row is left")
        press(page, "ArrowLeft", left=1)
        press(page, *"13", "Enter", left=0)
    assert answers(out) == ["13"]


def test_on_a_phone_the_picture_and_the_first_options_fit_one_screen(browser, reviewing, vqa, out):
    size = {"width": 360, "height": 740}
    phone = browser.new_page(viewport=size, has_touch=True, is_mobile=True, color_scheme="dark")
    with reviewing(vqa, choices=["apple", "pear", "long" * 40]) as url:
        phone.goto(url)
        pear = phone.get_by_role("option", name="pear")
        for part in (phone.locator("img"), pear, phone.get_by_role("button", name="Undo")):
            expect(part).to_be_in_viewport(ratio=1)
        assert phone.evaluate("document.documentElement.scrollWidth") == 360
        pear.tap()
        press(phone, left=11)
    assert answers(out) == ["pear"]
