"""The page at /, in Chromium, behind a token."""

import httpx
import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import OFFLINE, chromium
from tests.serving import served

MARKUP = "<img src=x onerror=alert(1)><b>jazz</b> &amp;"
HUGE = 2**53 + 1


@pytest.fixture
def url(own_model):
    own_model.update(
        nodes={"item": pa.table({"item": [0, HUGE], "title": [MARKUP, "folk record huge"], "genre": ["jazz", "folk"]})}
    )
    with served(own_model.published.output, token="sesame") as url:
        yield url


def test_a_visitor_searches_builds_a_history_filters_and_browses_the_map(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        assert [client.get(it).status_code for it in ("/health", "/similar?id=1", "/metrics", "/search")] == [
            200,
            401,
            401,
            401,
        ]
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium(), args=OFFLINE) as browser,
    ):
        page, requested, faults = browser.new_page(), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(url)
        page.fill("#token", "sesame")
        page.press("#token", "Enter")
        titles, found = page.locator("#results .title"), page.locator("#found li")

        page.fill("#search", "ONERROR jazz")
        expect(found.locator(".title")).to_have_text([MARKUP])
        found.locator(".name").click()
        expect(page.locator("#question")).to_have_text(f"Near {MARKUP}")
        expect(titles).to_contain_text(["jazz record"] * 15)

        found.locator(".add").click()
        expect(page.locator("#results .reasons")).to_have_text([f"Because of {MARKUP}"] * 15)
        page.fill("#search", "huge")
        expect(found.locator(".title")).to_have_text(["folk record huge"])
        found.locator(".add").click()
        page.locator("#history button", has_text="onerror").click()
        expect(page.locator("#results .reasons").first).to_have_text("Because of folk record huge")
        expect(titles.first).to_contain_text("folk record")

        page.click("[data-mode=user]")
        page.fill("#user", "2")
        page.press("#user", "Enter")
        expect(titles.first).to_contain_text("punk record")
        page.fill("#where", "yaer = 1980")
        page.press("#where", "Enter")
        expect(page.locator("#results-problem")).to_contain_text("Did you mean 'year'?")
        page.fill("#where", "genre = 'soul' and id < 20")
        page.press("#where", "Enter")
        expect(titles).to_contain_text(["soul record"] * 3)
        expect(titles).to_have_count(3)

        expect(page.locator("#map circle")).to_have_count(241)
        expect(page.locator("#map circle.result")).to_have_count(3)
        page.locator("#map circle.result").last.dispatch_event("click")
        expect(page.locator("#question")).to_contain_text("Near soul record")

        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.locator("img, b").count() == 0 and not faults
        assert all(it.startswith(url) for it in requested)
