"""The page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.http import call
from tests.support.network import Gate, eventually
from tests.support.watched import (
    ADMIN_KEY,
    ANSWER_TOKENS,
    MARKUP,
    USER_KEY,
    proxy_to,
    scheduler_without_a_model,
    status_of,
    watched_network,
)

PATIENCE_MS = 120_000
TAG = MARKUP[: MARKUP.index(">") + 1]
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with watched_network(tmp_path_factory.mktemp("watched")) as network:
        yield network


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"], timeout=PATIENCE_MS
        )


@pytest.fixture
def page(browser):
    """No script may fail, and nothing may be against the policy."""
    faults = []
    with browser.new_context(reduced_motion="reduce", viewport={"width": 1400, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        yield page
    assert faults == []


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_its_files_need_no_key_and_allow_nothing_from_elsewhere(network):
    for path in ("/", "/page/main.js", "/page/page.css"):
        reply = call(network.url + path)
        policy = reply.headers["content-security-policy"]
        assert reply.status == 200 and policy.startswith("default-src 'none'")
        assert "unsafe" not in policy and "//" not in policy + reply.text.replace("// ", "")
    assert call(f"{network.url}/page/../serving.py").status == 401


def test_an_admin_watches_a_chat_and_a_loss_from_behind_a_prefix(network, page):
    with proxy_to(network.url, "/team/chat") as front:
        page.goto(f"http://127.0.0.1:{front.port}/team/chat")
        page.wait_for_url("**/team/chat/")
        give_key(page, "wrong")
        expect(page.get_by_role("alert")).to_have_text("That key was refused.")
        give_key(page, ADMIN_KEY)
        expect(page.locator("#pipeline .stage")).to_have_count(2)

        page.get_by_label("Model").select_option("alias")
        say(page, MARKUP)
        expect(page.locator(".assistant small")).to_contain_text(f"{ANSWER_TOKENS} tokens")
        assert page.locator(".user").text_content() == MARKUP
        assert page.locator(".assistant p").text_content().count(MARKUP) == ANSWER_TOKENS
        expect(page.locator("#executors")).to_contain_text(TAG)
        expect(page.locator("#links")).to_contain_text("≈")
        [[start, end]] = [each["layers"] for each in status_of(network.url)["stages"] if each["slowest"]]
        expect(page.locator("#pipeline .slowest")).to_contain_text(f"Layers {start}\N{EN DASH}{end}")
        expect(page.locator("#plots figure:has(polyline, circle)")).to_have_count(4)

        network.remove(MARKUP)
        expect(page.locator("#pipeline .missing")).to_be_visible()
        expect(page.locator("#recoveries")).to_contain_text(TAG)
        expect(page.locator("#problem")).to_contain_text("no executor serves layers 2-3")
        network.add(MARKUP, 2, 3)
        expect(page.locator("#state")).to_have_text("serving")
        assert page.locator("main img").count() == 0

        page.set_viewport_size({"width": 360, "height": 700})
        page.reload()
        expect(page.locator("#pipeline .stage")).to_have_count(2)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("button", name="Forget key").click()
        expect(page.get_by_label("API key")).to_be_visible()
        assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert [body["model"] for body in front.bodies] == ["alias"]
    assert not any(ADMIN_KEY in address for address in [page.url, *front.paths])


def test_any_key_chats_and_can_stop_an_answer(network, page):
    page.goto(network.url)
    give_key(page, USER_KEY)
    expect(page.locator("#not-admin")).to_be_visible()
    gate = Gate(network.executors["front"], steps=1)
    try:
        say(page, "first")
        expect(page.locator(".assistant p")).to_contain_text(TAG)
        page.get_by_role("button", name="Stop").click()
        eventually(lambda: status_of(network.url)["queue"]["running"] == 0)
    finally:
        gate.open()
    expect(page.locator(".assistant small")).to_have_text("stopped")
    with page.expect_request("**/completions") as sent:
        say(page, "second")
    assert [each["role"] for each in sent.value.post_data_json["messages"]] == ["user", "assistant", "user"]
    expect(page.locator("#network")).to_be_hidden()


def test_a_server_with_no_key_asks_for_none_and_says_why_it_cannot_serve(page, tmp_path):
    with scheduler_without_a_model(tmp_path) as url:
        page.goto(url)
        expect(page.locator("#state")).to_have_text("unavailable")
        expect(page.get_by_label("API key")).to_be_hidden()
        say(page, "hello")
        expect(page.locator(".assistant small")).to_contain_text("cannot be served now")
        expect(page.get_by_label("Message")).to_have_value("hello")
    expect(page.locator("#state")).to_have_text("no answer")
