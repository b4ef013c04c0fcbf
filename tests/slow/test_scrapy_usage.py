"""Standard Scrapy usage: scripts, subclasses, the shell, other spiders and the HTTP cache."""

import ast
import json
import re
import sqlite3
import textwrap
from contextlib import closing
from functools import partial

import pytest

from tests.support.commands import ROOT, build_setting_arguments, read_jsonl, run, strip_timestamps
from tests.support.images import png, svg
from tests.support.web import Response, link, page, redirect

BASIC_ROUTES = {"/": page(link("/i.png")), "/i.png": png(192)}
PROJECT_ENV = {"SCRAPY_SETTINGS_MODULE": "faviconcrawl.settings"}
# Prints the ports on which the process listens while its spider is running.
PRINT_PORTS_SOURCE = """
import psutil

def print_ports():
    sockets = psutil.Process().net_connections()
    print("ports:", [item.laddr.port for item in sockets if item.status == "LISTEN"])
"""


def write_source(path, *parts):
    path.write_text("\n".join(map(textwrap.dedent, parts)))
    return path


def read_statuses(directory):
    return [row["status"] for row in read_jsonl(directory / "report.jsonl")]


@pytest.fixture
def local_settings(web):
    """The settings that direct DNS and TLS trust to the local web."""
    return {"FAVICON_DNS_SERVERS": web.names.address, "FAVICON_CA_FILE": str(web.ca_file)}


@pytest.mark.parametrize(
    ("process_class", "in_project", "workers"),
    [
        ("CrawlerProcess", False, 1),
        ("CrawlerProcess", True, 2),
        ("AsyncCrawlerProcess", False, 2),
        ("AsyncCrawlerProcess", True, 1),
    ],
)
def test_a_script_publishes(web, local_settings, tmp_path, process_class, in_project, workers):
    seeds = [web.site(BASIC_ROUTES).url, "gone.test", web.site({"/favicon.ico": svg()}).url]
    script = f"""
        from scrapy import signals
        from scrapy.crawler import {process_class}
        from scrapy.utils.project import get_project_settings
        from faviconcrawl.spiders.favicons import FaviconsSpider

        class PrintPipeline:
            def process_item(self, item):
                print("row:", item["status"])
                return item

        settings = get_project_settings()
        settings.setdict({local_settings!r} | {{"FAVICON_WORKERS": {workers}, "ITEM_PIPELINES": {{PrintPipeline: 1}}}})
        process = {process_class}(settings)
        crawler = process.create_crawler({'"favicons"' if in_project else "FaviconsSpider"})
        crawler.signals.connect(print_ports, signals.item_scraped)
        process.crawl(crawler, seeds=(seed for seed in {seeds!r}), output="icons")
        process.start()
        print("icons:", crawler.spider.summary["icons"], crawler.spider.error)
    """
    write_source(tmp_path / "script.py", PRINT_PORTS_SOURCE, script)
    process = run("python", "script.py", cwd=tmp_path, env=PROJECT_ENV if in_project else {})
    assert read_statuses(tmp_path / "icons") == ["ok", "dns_error", "ok"], process.stderr
    assert sorted(process.stdout.splitlines()) == [
        "icons: 2 None",
        *["ports: []"] * 3,
        *("row: dns_error", "row: ok", "row: ok"),
    ]
    assert "3 seeds, 2 icons" in process.stderr
    assert not re.search("WARNING|ERROR|Traceback", process.stderr), process.stderr


def test_strategy_defined_in_a_script_disables_workers(web, local_settings, tmp_path):
    site = web.site({"/": page(), "/brand.png": png(192)})
    script = f"""
        from scrapy.crawler import AsyncCrawlerProcess
        from faviconcrawl.spiders.favicons import FaviconsSpider

        def find_brand_image(site):
            yield "/brand.png"

        process = AsyncCrawlerProcess({local_settings!r} | {{"FAVICON_STRATEGIES": [find_brand_image], "FAVICON_WORKERS": 2}})
        process.crawl(FaviconsSpider, seeds=[{site.url!r}])
        process.start()
    """
    process = run("python", write_source(tmp_path / "script.py", script), cwd=tmp_path)
    assert "Using one process" in process.stderr
    assert read_jsonl(tmp_path / "output/report.jsonl")[0]["icon"]["source"] == "find_brand_image"


def test_runspider_runs_the_spider_file_and_exits_1_on_failure(web, dataset):
    dataset.list(web.site(BASIC_ROUTES))
    arguments = ["runspider", ROOT / "faviconcrawl/spiders/favicons.py", *dataset.command()[3:]]
    process = run("scrapy", *arguments, "-O", "feed.csv", cwd=dataset.directory)
    assert (process.returncode, read_statuses(dataset.output)) == (0, ["ok"]), process.stderr
    assert "icon_sha256" in (dataset.directory / "feed.csv").read_text()

    dataset.list(*["a.test"] * 140_000, "x" * 2_000_000)  # Rejected after visits have started.
    process = run("scrapy", *arguments, "-s", "FAVICON_WORKERS=1", cwd=dataset.directory)
    assert (process.returncode, "longer than the limit" in process.stderr) == (1, True), (
        process.stderr
    )


def test_subclass_can_set_start_urls_and_a_middleware(web, tmp_path):
    site = web.site(BASIC_ROUTES)
    spider = f"""
        from faviconcrawl.spiders.favicons import FaviconsSpider

        class HeaderMiddleware:
            def process_request(self, request):
                request.headers["X-Stamp"] = "yes"

        class CustomSpider(FaviconsSpider):
            name, output = "mine", "mine"
            start_urls = [{site.url!r}, "gone.test"]
            custom_settings = {{"FAVICON_WORKERS": 2, "DOWNLOADER_MIDDLEWARES": {{HeaderMiddleware: 1}}}}
    """
    write_source(tmp_path / "my_spider.py", spider)
    process = run(
        "scrapy", "runspider", "my_spider.py", *build_setting_arguments(web), cwd=tmp_path
    )
    assert (process.returncode, read_statuses(tmp_path / "mine")) == (0, ["ok", "dns_error"]), (
        process.stderr
    )
    assert {request.headers["x-stamp"] for request in site.requests} == {"yes"}


@pytest.fixture
def run_in_project(tmp_path):
    """Return a function that runs `scrapy` in this project with additional spiders."""
    write_source(tmp_path / "scrapy.cfg", "[settings]\ndefault = my_settings")
    write_source(
        tmp_path / "my_settings.py",
        "from faviconcrawl.settings import *\nSPIDER_MODULES += ['my_spiders']",
    )

    def run_scrapy(spiders, *arguments):
        write_source(tmp_path / "my_spiders.py", PRINT_PORTS_SOURCE, spiders)
        return run("scrapy", *arguments, cwd=tmp_path)

    return run_scrapy


def test_a_subclass_reads_its_seeds_from_a_database(web, run_in_project, tmp_path):
    with closing(sqlite3.connect(tmp_path / "crm.db")) as database, database:
        database.execute("CREATE TABLE customers AS SELECT ? AS url", [web.site(BASIC_ROUTES).url])
    spiders = """
        import sqlite3
        from faviconcrawl.spiders.favicons import FaviconsSpider

        class Customers(FaviconsSpider):
            name, table = "crm", "customers"

            def read_seeds(self):
                for (url,) in sqlite3.connect("crm.db").execute(f"SELECT url FROM {self.table}"):
                    yield url
    """
    process = run_in_project(spiders, "crawl", "crm", *build_setting_arguments(web))
    assert process.stderr.startswith("1 seed"), process.stderr
    process = run_in_project(
        spiders, "crawl", "crm", "-a", "table=gone", *build_setting_arguments(web)
    )
    assert process.returncode == 1
    assert re.fullmatch(r"faviconcrawl: The seeds could not be read: .*gone.*\n", process.stderr)
    assert read_statuses(tmp_path / "output") == ["ok"]


@pytest.fixture
def ordinary_site(web):
    """A site addressed by IP, because stock Scrapy does not use the local DNS server."""
    routes = {
        "/robots.txt": "User-agent: *\nDisallow: /private",
        "/old": redirect("/new"),
        "/new": page(link("i.png", sizes="64x64") + link("/m.json", "manifest"), title="New"),
    }
    return web.site(routes, "127.0.0.1", tls=False)


def test_an_ordinary_spider_gets_stock_scrapy(web, run_in_project, ordinary_site, tmp_path):
    async def echo_method(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + head.split()[0])
        writer.close()

    spiders = f"""
        import scrapy

        class Ordinary(scrapy.Spider):
            name = "ordinary"

            async def start(self):
                yield scrapy.Request("{ordinary_site.url}old")
                yield scrapy.Request("{ordinary_site.url}private")
                yield scrapy.Request("http://127.0.0.1:{web.listen(echo_method)}/", self.parse_echo, method="POST")

            def parse(self, response):
                print_ports()
                yield {{"seen": response.css("title::text").get()}}

            def parse_echo(self, response):
                yield {{"seen": response.body.decode()}}
    """
    process = run_in_project(spiders, "crawl", "ordinary", "-O", "items.csv")
    assert (process.returncode, process.stdout) == (0, "ports: []\n"), process.stderr
    assert sorted((tmp_path / "items.csv").read_text().split()) == ["New", "POST", "seen"]
    assert ordinary_site.paths == ["/old", "/new"]
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize("spider", [[], ["--spider", "favicons"]])
def test_the_shell_gets_stock_scrapy(run_in_project, ordinary_site, tmp_path, spider):
    code = "response.css('title::text').get(), __import__('my_spiders').print_ports()"
    process = run_in_project("", "shell", f"{ordinary_site.url}old", "-c", code, *spider)
    assert process.stdout == "ports: []\n('New', None)\n", process.stderr
    assert not (tmp_path / "output").exists()


def test_parse_shows_what_a_page_declares(run_in_project, ordinary_site, tmp_path):
    url = ordinary_site.url
    process = run_in_project(
        "", "parse", f"{url}old", "--spider", "favicons", "--nocolour", "--nolinks"
    )
    assert process.returncode == 0, process.stderr
    [item] = ast.literal_eval(process.stdout.partition("--\n")[2])
    assert (item["url"], item["title"], item["manifest"]) == (f"{url}new", "New", f"{url}m.json")
    assert [(icon["url"], icon["size"]) for icon in item["icons"]] == [(f"{url}i.png", 64)]
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize(
    ("option", "limit", "workers"),
    [("-O", {"CLOSESPIDER_ITEMCOUNT": 3}, 2), ("-o", {"CLOSESPIDER_PAGECOUNT": 11}, 2)],
)
def test_closespider_limit_exports_the_finished_rows(
    web, dataset, tmp_path, option, limit, workers
):
    sites = [
        web.site(BASIC_ROUTES | {"/": Response(BASIC_ROUTES["/"], delay=0.1)}) for _ in range(14)
    ]
    feed = write_source(tmp_path / "feed.jsonl", '{"seed": "earlier"}\n')
    existing_seeds = ["earlier"] if option == "-o" else []
    settings = {"CONCURRENT_REQUESTS": 2, "FAVICON_WORKERS": workers}
    dataset.list(*sites).crawl(option, feed, exit=1, **limit, **settings)
    assert f"interrupted by {next(iter(limit))}. Run the same command" in dataset.log
    assert not (dataset.output / "report.jsonl").exists()
    finished_seeds = [row["seed"] for row in read_jsonl(feed)][len(existing_seeds) :]
    assert 1 <= len(finished_seeds) < len(sites)

    for site in sites:
        site.requests.clear()
    dataset.crawl(option, feed, CLOSESPIDER_ITEMCOUNT=len(sites) - len(finished_seeds) + 1)
    assert not any(site.requests for site in sites if site.url in finished_seeds)
    assert sorted(row["seed"] for row in read_jsonl(feed)) == sorted(
        existing_seeds + [site.url for site in sites]
    )


def test_http_cache_serves_a_second_crawl(web, dataset, tmp_path):
    site = web.site({"/": redirect("/home"), "/home": page(link("/i.png")), "/i.png": png(192)})
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": tmp_path / "cache"}
    first = dataset.list(site).crawl(**cache)
    site.requests.clear()
    dataset.output = tmp_path / "again"
    assert strip_timestamps(dataset.crawl(FAVICON_WORKERS=2, **cache)) == strip_timestamps(first)
    assert (first[0]["status"], site.requests) == ("ok", [])


def test_scrapys_downloader_and_the_direct_client_give_the_same_rows_and_stats(
    web, dataset, tmp_path
):
    cdn = web.site({"/i.png": png(192)})
    require_cookie = lambda request: png(150) if request.headers.get("cookie") == "a=1" else None
    dataset.list(
        web.site(BASIC_ROUTES),
        web.site(
            {
                "/": redirect("/a", **{"Set-Cookie": "a=1"}),
                "/a": page(link("/i")),
                "/i": require_cookie,
            }
        ),
        web.site({"/": page(link(cdn.url + "i.png"))}),
        web.site(
            {
                "/": page(link("/slow") + link("/i.png")),
                "/slow": Response(delay=3600),
                "/i.png": png(192),
            }
        ),
        web.site({"/robots.txt": "User-agent: *\nDisallow: /"}),
        web.site({"*": Response(status=410)}),
        "gone.test",
    )
    rows, stats = [], []
    for settings in ({}, {"DOWNLOADER_MIDDLEWARES": {"tests.support.plugins.HeaderMiddleware": 1}}):
        dataset.output = tmp_path / f"out{len(settings)}"
        crawl = partial(dataset.crawl, "-L", "INFO", DOWNLOAD_TIMEOUT=2, RETRY_ENABLED=False)
        rows.append([strip_timestamps(crawl(**settings)) for _ in range(2)])
        stats.append(
            dict(re.findall(r"'((?:downloader|favicons|response_rec).*)': (\d+)", dataset.log))
        )
    assert rows[0] == rows[1]
    assert [row["status"] for row in rows[1][0]][:4] == ["ok"] * 4
    assert stats[0] == stats[1]
    assert stats[0]["response_received_count"] == stats[0]["downloader/response_count"]


def test_per_ip_setting_does_not_disable_the_per_domain_limit(web, dataset, tmp_path):
    site = web.site({"*": Response(page(), delay=0.1)})
    write_source(
        tmp_path / "mine.py", "from faviconcrawl.settings import *\nCONCURRENT_REQUESTS_PER_IP = 8"
    )
    env = {"SCRAPY_SETTINGS_MODULE": "mine", "PYTHONPATH": f"{tmp_path}:{ROOT}"}
    dataset.list(*(f"{site.url}{n}" for n in range(6)))
    dataset.crawl(env=env, CONCURRENT_REQUESTS_PER_DOMAIN=2, FAVICON_STRATEGIES="page")
    assert dataset.log.startswith("6 seeds"), dataset.log
    assert max(request.concurrency for request in site.requests) == 2


def test_get_reads_the_settings_module(web, tmp_path):
    responses = [Response(delay=3600), Response(png(192))]
    site = web.site({"/": page(link("/i")), "/i": lambda request: responses.pop(0)})
    arguments = ["get", site.url, "--json", *build_setting_arguments(web, DOWNLOAD_TIMEOUT=2)]
    write_source(
        tmp_path / "custom.py",
        "from faviconcrawl.settings import *\nUSER_AGENT = 'custom'\nFAVICON_DATA_URI = True",
    )
    retry = "RETRY_EXCEPTIONS=scrapy.exceptions.DownloadTimeoutError"
    env = {"SCRAPY_SETTINGS_MODULE": "custom"}
    process = run("faviconcrawl", *arguments, "-s", retry, cwd=tmp_path, env=env)
    assert json.loads(process.stdout)["icon"]["data_uri"].startswith("data:image/png"), (
        process.stderr
    )
    assert {request.headers["user-agent"] for request in site.requests} == {"custom"}

    for extra_arguments, env, cause in [
        (
            [],
            {"SCRAPY_SETTINGS_MODULE": "missing"},
            "SCRAPY_SETTINGS_MODULE=missing cannot be imported",
        ),
        (["-s", "RETRY_EXCEPTIONS=no.Such"], {}, "RETRY_EXCEPTIONS is not valid"),
    ]:
        process = run("faviconcrawl", *arguments, *extra_arguments, cwd=tmp_path, env=env)
        assert (process.returncode, process.stderr.count("\n"), cause in process.stderr) == (
            2,
            1,
            True,
        )
