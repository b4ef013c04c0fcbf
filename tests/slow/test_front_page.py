"""The service's front page in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from faviconcrawl.service import create_app
from tests.support import browsers
from tests.support.service import MARKUP, crawl_sample_dataset, get_outcome, mount_service


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    with crawl_sample_dataset(tmp_path_factory.mktemp("service")) as crawled:
        yield crawled


def test_front_page_works_under_a_mount_prefix(crawled):
    with (
        mount_service(create_app(crawled.output)) as client,
        browsers.chromium() as browser,
        browsers.open_monitored_tab(browser, (str(client.base_url), "blob:")) as tab,
    ):
        tab.goto(str(client.base_url))
        for url, expected_message in [
            ("[oops", "not a domain"),
            ("example.org", "no row for this site"),
            ("https://docs.example.com/a?b&c", "The icon of example.com (a parent domain)."),
            (crawled.black.url, "the same host"),
        ]:
            tab.fill("#url", url)
            tab.keyboard.press("Enter")
            expect(tab.locator("#status-message")).to_contain_text(expected_message)
        widths = "Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))"
        assert tab.evaluate(widths) == [16, 32, 64, 128] * 2
        assert json.loads(tab.text_content("#row"))["title"] == MARKUP
        links = tab.locator("#endpoint-links a").all_text_contents()
        assert [get_outcome(client.get(href)) for href in links] == ["hit"] * 4
