"""The connectivity monitor decides for the whole run, not for each worker."""

import time

from faviconcrawl.core.urls import normalize_site_key
from faviconcrawl.seeds.seed_list import get_worker_index
from tests.support.dns import REFUSED
from tests.support.images import png
from tests.support.web import Response, link, page

ROUTES = {"/robots.txt": Response(delay=1), "/": page(link("/i.png")), "/i.png": png(128)}


def test_a_worker_whose_every_lookup_was_refused_publishes_no_dns_error(web, dataset):
    """The refusals come before any site has responded, and last longer than a second visit."""
    sites = [web.site(ROUTES, tls=False) for _ in range(60)]
    allowed = {
        site.host for site in sites if get_worker_index(normalize_site_key(site.url), 2) == 0
    }
    answered, first_query_at = set(), []

    def limit_queries():
        name = web.names.queries[-1]
        first_query_at.append(time.monotonic())
        is_allowed = name in allowed - answered or time.monotonic() > first_query_at[0] + 8
        answered.add(name)
        return None if is_allowed else REFUSED

    web.names.get_failure = limit_queries
    dataset.list(*sites).crawl(FAVICON_WORKERS=2)
    assert dataset.summary["status"] == {"ok": 60}
    assert dataset.log.count("Connectivity lost") == 1
