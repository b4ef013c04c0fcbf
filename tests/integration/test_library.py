"""`find`, `find_async` and `find_many`."""

import asyncio
import base64
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import faviconcrawl
from tests.support.commands import run, wait_until
from tests.support.images import ico, png, sha256, svg
from tests.support.web import HANG, Response, link, page

ICON = png(192)
BASIC_ROUTES = {"/": page(link("/i.png"), title="Plain"), "/i.png": ICON}


def test_result_contains_the_icon_and_the_title(web, find):
    site = web.site(BASIC_ROUTES)
    result = find(site)
    assert (result.status, result.title, result.icon.data) == ("ok", "Plain", ICON)
    assert result.icon.data_uri == f"data:image/png;base64,{base64.b64encode(ICON).decode()}"
    assert result.display_url == site.url + "i.png"
    assert json.loads(json.dumps(result.to_dict()))["icon"]["sha256"] == sha256(ICON)


def test_library_result_equals_the_crawl_row(web, find, dataset):
    site = web.site({"/": page(link("/gone.png")), "/favicon.ico": ico(32)})
    [crawled], found = dataset.list(site).crawl(), find(site).to_dict()
    for row in (crawled, found):
        for name in ("path", "shared_by", "data_uri", "fetched_at"):
            del row["icon"][name]
        del row["checked_at"]
    assert found == crawled


def test_top_returns_icons_in_rank_order(web, find):
    routes = {f"/{side}.png": png(side) for side in (16, 300, 64)}
    site = web.site({"/": page("".join(map(link, routes))), **routes, "/favicon.ico": ico(32)})
    assert [icon.width for icon in find(site, keep="all").top(3)] == [300, 64, 32]


def test_display_url_is_a_data_uri_a_fallback_url_or_none(web, find, public_address):
    scripted = web.site(
        {"/": page(link("/i.svg")), "/i.svg": svg('<script>x</script><circle r="40"/>')}
    )
    display_url = find(scripted).display_url
    assert display_url.startswith("data:image/svg+xml;base64,")
    assert b"script" not in base64.b64decode(display_url.partition(",")[2])
    iconless_site = web.site(host="bare.example.com", address=public_address)
    assert (
        find(iconless_site).display_url == "https://icons.duckduckgo.com/ip3/bare.example.com.ico"
    )
    assert find(web.site()).display_url is None


def test_local_seeds_are_refused_by_default(web):
    site = web.site(BASIC_ROUTES)
    result = faviconcrawl.find(site.url, dns_servers=web.names.address)
    assert (result.status, site.requests) == ("address_refused", [])
    assert "local_seeds=True" in result.detail


@pytest.mark.parametrize(
    "invalid_option", [{"sise": 1}, {"size": -1}, {"png_sizes": 32}, {"overrides": "none.csv"}]
)
def test_invalid_option_raises_value_error(find, invalid_option):
    with pytest.raises(ValueError, match=next(iter(invalid_option))):
        find("site.test", **invalid_option)


def test_find_works_in_threads_and_in_a_running_loop(web, find, options):
    sites = [web.site({"/favicon.ico": svg(f'<circle r="{n + 9}"/>')}) for n in range(8)]
    expected = [site.routes["/favicon.ico"] for site in sites]
    with ThreadPoolExecutor(4) as threads:
        assert [result.icon.data for result in threads.map(find, sites)] == expected

    async def find_async_and_sync():
        awaited = await asyncio.gather(
            *(faviconcrawl.find_async(site.url, **options) for site in sites)
        )
        return [result.icon.data for result in awaited], find(sites[0]).icon.data

    assert asyncio.run(find_async_and_sync()) == (expected, expected[0])


def test_find_many_keeps_the_order_and_reads_lazily(web, options):
    slow = web.site({"/favicon.ico": Response(ICON, delay=0.2)})
    seeds = itertools.chain(
        [slow.url, "http://[oops", web.site(BASIC_ROUTES).url], itertools.repeat("gone.test")
    )
    results = itertools.islice(faviconcrawl.find_many(seeds, concurrency=4, **options), 4)
    assert [result.status for result in results] == ["ok", "invalid_seed", "ok", "dns_error"]


def test_finder_caches_robots_txt_dns_and_icons_between_calls(web, options):
    site = web.site(BASIC_ROUTES | {"/other": BASIC_ROUTES["/"]})

    async def find_two_pages():
        async with faviconcrawl.Finder(**options) as finder:
            return [(await finder.find(site.url + path)).icon.data for path in ("", "other")]

    assert asyncio.run(find_two_pages()) == [ICON, ICON]
    assert [request.path for request in site.requests] == ["/robots.txt", "/", "/i.png", "/other"]
    assert web.names.queries == [site.host]


def list_library_threads():
    return [thread for thread in threading.enumerate() if thread.name == "faviconcrawl"]


def test_calls_leak_no_threads_or_sockets(web, find, options):
    threads_during_call = []
    find(web.site({"/": lambda request: threads_during_call.extend(list_library_threads())}))
    assert threads_during_call

    site, hanging_site = web.site(BASIC_ROUTES), web.site({"*": HANG})
    find(site)
    fd_count = psutil.Process().num_fds()
    for _ in range(20):
        assert find(site).icon

    async def cancel_find():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(faviconcrawl.find_async(hanging_site.url, **options), 0.1)

    asyncio.run(cancel_find())
    wait_until(lambda: psutil.Process().num_fds() <= fd_count + 2)
    wait_until(lambda: not list_library_threads())


def test_find_modifies_no_global_state_of_the_caller(web, options, tmp_path):
    site = web.site({"/favicon.ico": svg()})
    program = f"""
import asyncio, gc, logging, signal, sys
def get_state():
    root = logging.getLogger()
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return handlers, root.handlers[:], root.level, gc.get_threshold()
before = get_state()
import faviconcrawl
assert faviconcrawl.find({site.url!r}, **{json.dumps(options, default=str).replace("true", "True")}).icon
assert get_state() == before and "scrapy" not in sys.modules
"""
    process = run("python", "-c", program, cwd=tmp_path, env={"HOME": tmp_path, "TMPDIR": tmp_path})
    assert (process.returncode, process.stdout, process.stderr, list(tmp_path.iterdir())) == (
        0,
        "",
        "",
        [],
    )


def test_icon_is_decoded_after_the_image_helper_is_killed(web, find):
    site = web.site({"/": page(link("/i.svg")), "/i.svg": svg()})
    find(site)
    children = psutil.Process().children()
    [helper] = [child for child in children if "faviconcrawl.images.helper" in child.cmdline()]
    helper.suspend()  # The kill then happens while the helper has a pending file.
    site.routes["/i.svg"] = icon = svg('<circle r="50"/>')
    threading.Timer(0.5, helper.kill).start()
    result = find(site)
    assert (result.status, result.icon and result.icon.data) == ("ok", icon)
