"""FAVICON_LOCAL_SEEDS=auto: one line in a public list must not lead to a local address."""

import pytest

from tests.support.commands import build_setting_arguments, read_jsonl, run
from tests.support.images import png
from tests.support.leaks import MARKER, find_leaks
from tests.support.web import page

PUBLIC_SEEDS = [
    "a.example.com",
    "b.example.com",
    "c.example.com",
]  # The local resolver has none of them.


@pytest.fixture
def local_sites(web):
    routes = {"/admin": page(title=MARKER), "/favicon.ico": png()}
    return [web.site(routes, host, tls=False) for host in ("127.0.0.1", "nas.lan")]


def list_seeds(dataset, local_sites, public_seeds):
    return dataset.list(*(f"{site.url}admin" for site in local_sites), *public_seeds)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_mostly_public_list_refuses_local_seeds(web, dataset, local_sites, workers):
    rows = list_seeds(dataset, local_sites, PUBLIC_SEEDS).crawl(FAVICON_WORKERS=workers)
    assert [row["status"] for row in rows[:2]] == ["address_refused"] * 2
    assert all("FAVICON_LOCAL_SEEDS" in row["detail"] for row in rows[:2])
    assert dataset.log.count("FAVICON_LOCAL_SEEDS") == 1
    assert ([site.requests for site in local_sites], find_leaks(dataset)) == ([[], []], [])
    assert "nas.lan" not in web.names.queries


@pytest.mark.parametrize(
    ("public_count", "settings", "expected"),
    [
        (2, {}, "ok"),
        (2, {"FAVICON_WORKERS": 2}, "ok"),
        (3, {"FAVICON_LOCAL_SEEDS": "true"}, "ok"),
        (3, {"FAVICON_ALLOW_NETWORKS": "127.0.0.1/32"}, "ok"),
        (0, {"FAVICON_LOCAL_SEEDS": "false"}, "address_refused"),
    ],
)
def test_list_majority_and_settings_decide_local_seed_access(
    dataset, local_sites, public_count, settings, expected
):
    rows = list_seeds(dataset, local_sites, PUBLIC_SEEDS[:public_count]).crawl(**settings)
    assert [row["status"] for row in rows[:2]] == [expected] * 2


def test_every_shard_decides_by_the_whole_list(dataset, local_sites, tmp_path):
    list_seeds(dataset, local_sites, PUBLIC_SEEDS)
    parts = [tmp_path / f"part{number}" for number in (1, 2, 3)]
    for number, dataset.output in enumerate(parts, 1):
        dataset.crawl("-a", f"shard={number}/3")
    assert run("faviconcrawl", "merge", *parts, "--output", tmp_path / "merged").returncode == 0
    assert [row["status"] for row in read_jsonl(tmp_path / "merged/report.jsonl")[:2]] == [
        "address_refused"
    ] * 2


def test_get_fetches_a_local_seed(web, local_sites):
    assert (
        run("faviconcrawl", "get", local_sites[0].url, *build_setting_arguments(web)).returncode
        == 0
    )
