"""Routes, rate limits and row checks for the tests of shared hosts and outages."""

import time
from collections import deque

from tests.support.images import ico, png, sha256
from tests.support.web import link, page

ICON, SMALL_ICON = png(128), ico(16)
PAGE = page(link("/i.png"))
BASIC_ROUTES = {"/": PAGE, "/i.png": ICON}
SCALED_ENV = {"SCRAPY_SETTINGS_MODULE": "tests.support.scaled_settings"}


def get_icon_hashes(rows):
    return [row["icon"] and row["icon"]["sha256"] for row in rows]


def has_expected_icons(rows):
    return get_icon_hashes(rows) == [sha256(ICON)] * len(rows)


def make_rate_limit(count, seconds):
    """Return a function that admits at most `count` calls in any interval of `seconds`."""
    recent = deque()

    def try_acquire():
        now = time.monotonic()
        while recent and recent[0] < now - seconds:
            recent.popleft()
        return len(recent) < count and not recent.append(now)

    return try_acquire
