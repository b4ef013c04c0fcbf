"""`scrapy crawl favicons`: its rows, files, feeds, messages and exit codes."""

import base64

import pytest
from PIL import Image

from tests.support.commands import (
    build_setting_arguments,
    read_csv,
    read_jsonl,
    run,
)
from tests.support.images import ico, png, sha256
from tests.support.sample_sites import BASIC_ROUTES, ICON, list_mixed_seeds
from tests.support.web import Response, page


@pytest.fixture
def mixed_dataset(web, dataset):
    return list_mixed_seeds(web, dataset)


def test_report_has_one_row_per_seed_in_list_order(mixed_dataset):
    rows = mixed_dataset.crawl()
    assert [row["seed"] for row in rows] == mixed_dataset.seeds.read_text().split()
    statuses = "ok dns_error ok invalid_seed ok ok ok ok no_icon"
    assert [row["status"] for row in rows] == statuses.split()
    for icon in filter(None, (row["icon"] for row in rows)):
        assert icon["path"] == f"icons/{icon['sha256'][:2]}/{icon['sha256']}.{icon['format']}"
        assert sha256(mixed_dataset.read_file(icon["path"])) == (
            icon["stored_sha256"] or icon["sha256"]
        )
    assert [row["icon"]["shared_by"] for row in rows if row["icon"]] == [3, 3, 1, 3, 3, 1]
    assert b"script" not in mixed_dataset.read_file(rows[7]["icon"]["path"])
    assert len(list(mixed_dataset.output.glob("icons/*/*"))) == 3

    csv_rows = read_csv(mixed_dataset.output / "report.csv")
    assert [(row["seed"], row["icon_sha256"]) for row in csv_rows] == [
        (row["seed"], row["icon"]["sha256"] if row["icon"] else "") for row in rows
    ]
    assert (rows[2]["title"], csv_rows[2]["title"]) == ("=1+1", "'=1+1")
    assert (
        mixed_dataset.summary["rows"],
        mixed_dataset.summary["icons"],
        mixed_dataset.summary["status"]["ok"],
    ) == (
        9,
        6,
        6,
    )
    assert mixed_dataset.log.startswith("9 seeds, 6 icons")


def test_a_repeated_seed_is_visited_once(web, dataset):
    site = web.site(BASIC_ROUTES)
    assert len(dataset.list(*[site] * 600).crawl()) == 600
    assert site.paths == ["/", "/i.png"]


def test_a_csv_feed_has_the_reports_columns(mixed_dataset, tmp_path):
    mixed_dataset.crawl("-o", tmp_path / "feed.csv")
    feed, report = (
        read_csv(path) for path in (tmp_path / "feed.csv", mixed_dataset.output / "report.csv")
    )
    assert list(feed[0]) == list(report[0])
    assert sorted((row["title"], row["icon_path"]) for row in feed) == sorted(
        (row["title"], row["icon_path"]) for row in report
    )


def test_failing_user_pipeline_drops_no_report_row(mixed_dataset):
    assert len(mixed_dataset.crawl(ITEM_PIPELINES={"tests.support.plugins.DropPipeline": 1})) == 9


def test_user_strategy_is_loaded_by_dotted_path(web, dataset):
    site = web.site({"/": page(body='<img class="brand" src="b.png">'), "/b.png": ICON})
    for _ in range(2):  # The second run gets HTTP 304 for the page.
        [row] = dataset.list(site).crawl(
            FAVICON_STRATEGIES="tests.support.plugins.find_brand_image,page", FAVICON_WORKERS=2
        )
        assert row["icon"]["source"] == "find_brand_image"


def test_keep_all_stores_and_hashes_every_candidate(web, dataset):
    site = web.site(BASIC_ROUTES | {"/favicon.ico": ico(), "/icon.png": png(1)})
    [row] = dataset.list(site).crawl(FAVICON_KEEP="all")
    downloaded = [item for item in row["candidates"] if "sha256" in item]
    assert [item["outcome"] for item in downloaded] == ["best", "valid", "only 1×1"]
    assert all({"md5", "mmh3"} <= item.keys() for item in downloaded)
    assert [dataset.read_file(item["path"]) for item in downloaded if "path" in item] == [
        ICON,
        ico(),
    ]


def test_png_renditions_and_data_uris_are_written_and_reused(web, dataset):
    site = web.site({"/favicon.ico": ico(16, 48)})
    [row] = dataset.list(site).crawl(FAVICON_PNG_SIZES="32,64", FAVICON_DATA_URI=True)
    icon = row["icon"]
    assert icon["data_uri"] == "data:image/x-icon;base64," + base64.b64encode(ico(16, 48)).decode()
    assert (list(icon["png"]), icon["upscaled"]) == (["32", "64"], [64])
    with Image.open(dataset.output / icon["png"]["64"]) as image:
        assert (image.size, image.mode) == ((64, 64), "RGBA")
    first_stat = (dataset.output / icon["png"]["64"]).stat()
    [row] = dataset.crawl(FAVICON_PNG_SIZES="16,64")
    assert (dataset.output / icon["png"]["64"]).stat().st_ino == first_stat.st_ino
    assert dataset.read_file(row["icon"]["png"]["16"]).startswith(b"\x89PNG")


def test_foreign_index_html_is_not_overwritten(dataset):
    dataset.output.mkdir()
    (dataset.output / "index.html").write_text("my homepage")
    assert "did not write" in dataset.list("a.test").crawl_expecting_error()
    assert [path.name for path in dataset.output.iterdir()] == ["index.html"]


def test_crawl_resolves_seeds_and_output_from_the_working_directory(web, tmp_path):
    (tmp_path / "seeds").mkdir()
    (tmp_path / "seeds/mine.txt").write_text(web.site(BASIC_ROUTES).url)
    process = run(
        "faviconcrawl",
        "crawl",
        "mine.txt",
        "-O",
        "feed.jsonl",
        *build_setting_arguments(web),
        cwd=tmp_path,
    )
    assert process.returncode == 0, process.stderr
    for path in ("output/report.jsonl", "feed.jsonl"):
        assert read_jsonl(tmp_path / path)[0]["status"] == "ok"


def test_progress_reports_a_paused_crawl(web, dataset):
    dataset.list(web.site({"/": Response(page(), delay=1)}))
    dataset.crawl(
        LOGSTATS_INTERVAL=0.1, EXTENSIONS={"tests.support.plugins.PausedStatExtension": 1}
    )
    assert "0 of 1 done, 0 found, paused: our network is down" in dataset.log


def test_slow_pipeline_is_limited_to_concurrent_items(dataset):
    dataset.list(*(f"gone{n}.test" for n in range(60)))
    dataset.crawl(
        "-L", "INFO", ITEM_PIPELINES={"tests.support.plugins.SlowPipeline": 1}, CONCURRENT_ITEMS=5
    )
    assert "'max_active_items': 5," in dataset.log
    assert "'item_scraped_count': 60," in dataset.log
