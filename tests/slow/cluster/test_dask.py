"""`faviconcrawl crawl --cluster`, with workers that share nothing but a bucket."""

import asyncio
import signal
import subprocess
import threading

import pytest

from tests.support.cluster import kill_tree, read_object, read_rows
from tests.support.commands import (
    BIN,
    build_setting_arguments,
    environment,
    read_jsonl,
    run,
    strip_timestamps,
    wait_until,
)
from tests.support.images import png
from tests.support.web import link, page


@pytest.fixture
def release_event():
    """Page responses block while this event is clear."""
    release_event = threading.Event()
    release_event.set()
    return release_event


@pytest.fixture
def sites(web, dataset, release_event):
    async def wait_and_respond(request):
        while not release_event.is_set():
            await asyncio.sleep(0.05)
        return page(link("/i.png"))

    sites = [web.site({"/": wait_and_respond, "/i.png": png(130 + n % 25)}) for n in range(40)]
    dataset.list(*sites, "gone.test", "http://[oops", sites[0])
    return sites


@pytest.fixture
def start_client(web, dataset, cluster):
    arguments = ["crawl", dataset.seeds, "--output", "s3://icons/out", "--cluster", cluster.address]
    arguments += [
        "--shards",
        "4",
        *build_setting_arguments(web, DOWNLOAD_TIMEOUT=60, FAVICON_SITE_TIMEOUT=120),
    ]
    return lambda: subprocess.Popen(
        [BIN / "faviconcrawl", *arguments], env=environment(), stderr=subprocess.PIPE, text=True
    )


def wait_for_success(client):
    log = client.communicate(timeout=170)[1]
    assert client.returncode == 0, log
    return log


def test_crawl_survives_a_killed_worker_and_revalidates_on_new_workers(
    web, dataset, s3, cluster, sites, release_event, start_client
):
    workers = cluster.add_workers("one", "two")
    release_event.clear()
    client = start_client()
    wait_until(lambda: web.active > 13)  # 13 is the size of the largest shard.
    kill_tree(workers[0])
    release_event.set()
    assert "4 of 4 shards" in wait_for_success(client)
    assert strip_timestamps(read_rows(s3, "out")) == strip_timestamps(dataset.crawl())
    for icon in filter(None, (row["icon"] for row in dataset.rows)):
        assert read_object(s3, f"out/{icon['path']}") == dataset.read_file(icon["path"])

    kill_tree(workers[1])
    cluster.add_workers("three", "four")
    sites[5].routes["/i.png"] = png(200)
    for site in sites:
        site.requests.clear()
    wait_for_success(start_client())
    assert [
        (site, request.path) for site in sites for request in site.requests if request.status == 200
    ] == [(sites[5], "/i.png")]
    assert strip_timestamps(read_rows(s3, "out")) == strip_timestamps(dataset.crawl())


def test_restarted_client_resumes_the_run(
    web, dataset, s3, cluster, sites, release_event, start_client
):
    cluster.add_workers("one")
    client = start_client()
    wait_until(lambda: any(site.paths == ["/", "/i.png"] for site in sites))
    list_parts = lambda: s3.list_objects_v2(Bucket="icons", Prefix="out/state/parts").get(
        "Contents", []
    )
    wait_until(lambda: any(item["Key"].endswith(".sqlite") for item in list_parts()))
    release_event.clear()
    wait_until(lambda: web.active)
    client.send_signal(signal.SIGKILL)
    client.communicate()
    client = start_client()
    assert "3 of 4 shards are left" in client.stderr.readline()
    release_event.set()
    wait_for_success(client)
    assert [site.paths for site in sites] == [["/", "/i.png"]] * len(sites)
    assert strip_timestamps(read_rows(s3, "out")) == strip_timestamps(dataset.crawl())


def test_client_exits_when_the_scheduler_is_killed(
    web, cluster, sites, release_event, start_client, monkeypatch
):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "2s")
    cluster.add_workers("one")
    release_event.clear()
    client = start_client()
    wait_until(lambda: web.active)
    kill_tree(cluster.scheduler)
    log = client.communicate(timeout=90)[1]
    assert (client.returncode, "Traceback" in log) == (1, False), log
    assert log.endswith("Run the same command to resume.\n"), log


def test_unreachable_scheduler_exits_2(web, dataset):
    address = f"tcp://127.0.0.1:{web.reserve_closed_port()}"
    process = run(
        "faviconcrawl",
        "crawl",
        dataset.list("a.test").seeds,
        "--output",
        dataset.output,
        "--cluster",
        address,
        env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"},
    )
    assert (process.returncode, process.stderr.startswith("faviconcrawl: Cannot reach a Dask")) == (
        2,
        True,
    ), process.stderr
    assert not dataset.output.exists()


def test_workers_use_a_shared_directory_and_the_clients_settings_module(
    web, dataset, cluster, sites, tmp_path
):
    cluster.add_workers("one")
    (tmp_path / "mine.py").write_text(
        "from faviconcrawl.settings import *\nFAVICON_PNG_SIZES = [16]"
    )
    arguments = [
        "crawl",
        dataset.seeds,
        "--cluster",
        cluster.address,
        "--shards",
        2,
        "--output",
        "merged",
    ]
    process = run(
        "faviconcrawl",
        *arguments,
        *build_setting_arguments(web),
        cwd=tmp_path,
        env={"SCRAPY_SETTINGS_MODULE": "mine"},
    )
    assert process.returncode == 0, process.stderr
    rows = read_jsonl(tmp_path / "merged/report.jsonl")
    assert strip_timestamps(rows) == strip_timestamps(dataset.crawl(FAVICON_PNG_SIZES=16))
    assert (tmp_path / "merged" / rows[0]["icon"]["png"]["16"]).exists()


def test_a_worker_with_another_copy_of_a_file_is_refused(web, dataset, cluster, tmp_path):
    cluster.add_workers("one")
    (tmp_path / "pins.csv").write_text("a.test,https://b.test/1.png")
    (tmp_path / "one/pins.csv").write_text("a.test,https://b.test/2.png")
    arguments = ["crawl", dataset.list("a.test").seeds, "--cluster", cluster.address]
    process = run(
        "faviconcrawl",
        *arguments,
        *build_setting_arguments(web, FAVICON_OVERRIDES="pins.csv"),
        cwd=tmp_path,
    )
    assert (process.returncode, "the same copy of each file" in process.stderr) == (2, True), (
        process.stderr
    )
    assert not (tmp_path / "output/report.jsonl").exists()


def test_file_missing_on_a_worker_is_reported_with_its_directory(web, dataset, cluster, tmp_path):
    cluster.add_workers("one")
    (tmp_path / "pins.csv").write_text("a.test,https://b.test/1.png")
    arguments = ["crawl", dataset.list("a.test").seeds, "--cluster", cluster.address]
    process = run(
        "faviconcrawl",
        *arguments,
        *build_setting_arguments(web, FAVICON_OVERRIDES="pins.csv"),
        cwd=tmp_path,
    )
    assert process.returncode == 2
    assert "On the Dask worker" in process.stderr
    assert f"in {tmp_path / 'one'}: FAVICON_OVERRIDES=pins.csv is not valid" in process.stderr


def test_a_partial_run_visits_only_the_named_site(web, dataset, cluster, sites):
    cluster.add_workers("one")
    arguments = ["crawl", dataset.seeds, "--output", dataset.output, "--cluster", cluster.address]
    arguments += ["--shards", 2, *build_setting_arguments(web)]
    assert run("faviconcrawl", *arguments).returncode == 0
    for site in sites:
        site.routes["/i.png"] = png(200)
        site.requests.clear()
    process = run("faviconcrawl", *arguments, "--only", sites[5].url)
    assert process.returncode == 0, process.stderr
    assert [site for site in sites if site.requests] == [sites[5]]
    assert [row["change"] for row in dataset.rows] == ["same"] * 5 + ["changed"] + ["same"] * 37
