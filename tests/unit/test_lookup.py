"""`faviconcrawl.Dataset`: row matching, PNG rendering and corrupt directories."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image

from faviconcrawl import Dataset
from faviconcrawl.core.causes import Status
from faviconcrawl.core.rows import Change, Row
from tests.support.commands import read_jsonl, snapshot, wait_until
from tests.support.images import png, svg
from tests.support.published import build_row, decode_icon, publish

BLACK = svg('<circle cx="32" cy="32" r="20"/>')
SEEDS = [
    "github.com",
    "github.com/features/actions",
    "https://github.com/features/",
    "www.python.org",
    "both.org",
    "www.both.org",
    "http://schemes.org",
    "https://schemes.org",
    "deep.org/a/b",
    "query.org/app?id=1",
    "query.org/app?id=2",
    "query.org",
    "tilde.org/~ann/café",
    "bücher.de",
    "blog.python.org",
    "github.io",
    "ann.github.io",
    "co.uk",
    "amazonaws.com",
    "nas.lan",
    "nas.lan:8081",
    "10.0.0.1",
    "[::1]:8080",
    "ann:secret@login.org",
]
SPECIAL_ROWS = [
    build_row("shortcut.org", final_url="https://x.com/someone"),
    build_row("twitter.com", final_url="https://www.x.com/"),
    build_row("octocat.org", final_url="https://github.com/"),
    build_row("cpython.org", final_url="https://docs.python.org/"),
    build_row("filtered.org", final_url="https://portal.net/", change=Change.STALE),
    build_row("bare.python.org", None),
    build_row("short.ly/abc", final_url="https://shop.org/sale"),
    build_row("jump.org/out?to=1", final_url="https://shop.org/"),
    build_row("feeds.org/ann", final_url="https://ann.feeds.org/"),
    build_row("former.org/docs", final_url="https://latter.org/docs/"),
    Row(seed="unvisited.org", status=Status.TIMEOUT),
    Row(seed="not a site", status=Status.INVALID_SEED),
]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return Dataset(
        publish(tmp_path_factory.mktemp("sites"), [*map(build_row, SEEDS), *SPECIAL_ROWS])
    )


@pytest.fixture
def directory(tmp_path):
    return publish(tmp_path / "out", [build_row(f"site{number}.org") for number in range(400)])


def test_short_link_or_feed_matches_only_its_own_url(sites):
    assert sites.lookup("short.ly/abc").seed == "short.ly/abc"
    assert sites.lookup("former.org/blog").seed == "former.org/docs"
    for other in ("short.ly/xyz", "short.ly", "a.short.ly", "jump.org/out?to=2", "feeds.org/bob"):
        assert sites.lookup(other) is None


def open_image(data):
    return Image.open(BytesIO(data))


@pytest.mark.parametrize(
    ("url", "seed", "match"),
    [
        ("github.com", "github.com", "host"),
        ("HTTP://WWW.GitHub.com./explore?q=1#top", "github.com", "host"),
        ("https://github.com:443", "github.com", "host"),
        (" <https://github.com/> \r\n", "github.com", "host"),
        ('\ufeff"github.com"', "github.com", "host"),
        ("ssh://git@github.com/a/b.git", "github.com", "host"),
        ("view-source:https://github.com/", "github.com", "host"),
        ("*.github.com", "github.com", "host"),
        ("https://me:secret@github.com/", "github.com", "host"),
        pytest.param("github.com/" + "a/" * 50_000, "github.com", "host", id="long"),
        ("github.com/features/actions/docs?x", "github.com/features/actions", "path"),
        ("www.github.com/features", "https://github.com/features/", "path"),
        ("github.com/features/actionscript", "https://github.com/features/", "path"),
        ("github.com/featuresque", "github.com", "host"),
        ("github.com/features%2Factions", "github.com", "host"),
        ("python.org", "www.python.org", "host"),
        ("https://both.org/a", "both.org", "host"),
        ("https://WWW.both.org/a", "www.both.org", "host"),
        ("http://schemes.org/a", "http://schemes.org", "host"),
        ("https://schemes.org/a", "https://schemes.org", "host"),
        ("deep.org/other", "deep.org/a/b", "host"),
        ("query.org/app?id=2", "query.org/app?id=2", "path"),
        ("query.org/app?id=3", "query.org/app?id=1", "path"),
        ("query.org/?utm=1", "query.org", "host"),
        ("tilde.org/%7eann/caf%c3%a9/x", "tilde.org/~ann/café", "path"),
        ("xn--bcher-kva.de", "bücher.de", "host"),
        ("https://www.BU\u0308CHER\u3002de/", "bücher.de", "host"),
        ("x.com/home", "twitter.com", "moved"),
        ("docs.python.org", "cpython.org", "moved"),
        ("mobile.x.com", "twitter.com", "parent"),
        ("gist.github.com/features", "github.com", "parent"),
        ("a.b.blog.python.org", "blog.python.org", "parent"),
        ("docs.ann.github.io", "ann.github.io", "parent"),
        ("github.com:8443", "github.com", "parent"),
        ("bare.python.org", "bare.python.org", "host"),
        ("unvisited.org", "unvisited.org", "host"),
        ("http://nas.lan:8081/admin", "nas.lan:8081", "host"),
        ("photos.nas.lan", "nas.lan", "parent"),
        ("http://10.0.0.1/", "10.0.0.1", "host"),
        ("http://[0:0::1]:8080/", "[::1]:8080", "host"),
        ("login.org", "ann@login.org", "host"),
    ],
)
def test_lookup_returns_the_expected_seed_and_match(sites, url, seed, match):
    result = sites.lookup(url)
    assert (result.seed, result.match) == (seed, match)


@pytest.mark.parametrize(
    "url",
    [
        *("bob.github.io", "shop.co.uk", "s3.amazonaws.com", "files.s3.amazonaws.com"),
        *("notgithub.com", "github.com.evil.org", "https://github.com@evil.org/"),
        *("nas.lan:9000", "10.0.0.1:81", "portal.net", "file://github.com/a"),
        *("", "not a site", "javascript:alert(1)", "\ud800", "\0"),
    ],
    ids=ascii,
)
def test_unmatched_url_has_no_row_and_gets_a_letter(sites, url):
    assert (sites.lookup(url), sites.history(url), sites.show(url)) == (None, [], None)
    assert open_image(sites.png(url, 16)).size == (16, 16)


@given(st.text() | st.text("aw.:/@?#%[]\\*é", max_size=14))
def test_any_path_matches_its_host_and_no_text_raises(sites, text):
    assert sites.lookup(f"https://www.python.org/{text}").seed == "www.python.org"
    assert sites.lookup(text) is None or "." in text


def test_png_applies_size_theme_and_letter_fallback(tmp_path):
    white = decode_icon(png(32, color="white"))
    rows = [
        build_row("navy.org"),
        build_row("black.org", BLACK),
        build_row("variant.org", BLACK, dark_icon=white),
        build_row("none.org", None),
    ]
    sites = Dataset(publish(tmp_path, rows))
    navy = open_image(sites.png("www.navy.org"))
    assert (navy.size, navy.getpixel((20, 20))) == ((32, 32), (0, 0, 128, 255))

    assert sites.png("black.org", 64, "light") == sites.png("black.org", 64)
    tiled = open_image(sites.png("black.org", 64, "dark"))
    assert tiled.getpixel((32, 32)) == (0, 0, 0, 255)
    assert min(tiled.getpixel((32, 2))) > 200
    assert open_image(sites.png("variant.org", 64, "dark")).getpixel((40, 40)) == (255,) * 4
    assert sites.png("variant.org", 64, "light") == sites.png("black.org", 64, "light")

    letter = sites.png("none.org")
    assert letter == sites.lookup("none.org").png() != sites.png("unknown.org")
    assert sites.png("https://www.unknown.org/a") == sites.png("unknown.org")

    cases = [
        (row.seed, size, theme) for row in rows for size in (16, 32) for theme in (None, "dark")
    ]
    by_key = {}
    for seed, *render_arguments in cases:
        result = sites.lookup(seed)
        assert by_key.setdefault(
            result.png_key(*render_arguments), result.png(*render_arguments)
        ) == result.png(*render_arguments)

    for invalid_option in ({"size": 0}, {"size": 1025}, {"size": "32"}, {"theme": "blue"}):
        with pytest.raises(ValueError, match=f"{next(iter(invalid_option))}="):
            sites.png("navy.org", **invalid_option)


def test_missing_corrupt_or_external_file_renders_a_letter(tmp_path):
    (tmp_path / "private.png").write_bytes(png())
    outside = replace(decode_icon(png(20)), path="icons/../../private.png")
    rows = [build_row("a.org", png(21)), build_row("b.org", png(22)), build_row("d.org", png(22))]
    directory = publish(tmp_path / "out", [*rows, replace(build_row("c.org"), icon=outside)])
    (directory / rows[0].icon.path).unlink()
    (directory / rows[1].icon.path).write_bytes(png(22)[:60])
    sites, empty = Dataset(directory), Dataset(publish(tmp_path / "empty", []))
    for seed in ("a.org", "b.org", "c.org", "d.org"):
        assert sites.png(seed) == empty.png(seed)
    assert sites.lookup("c.org").icon.data == b""


def test_readers_see_consistent_runs_during_publishing(tmp_path):
    def publish_run(number):
        title = "x" * number  # Shifts the offset of every line.
        publish(tmp_path, [build_row(f"s{index}.org", title=title) for index in range(50)])

    def read_rows():
        latest_run = 0
        while not stop.is_set():
            for index in range(50):
                result = sites.lookup(f"s{index}.org")
                assert (result.seed, result.icon.data) == (f"s{index}.org", png())
                assert len(result.title) >= latest_run
                latest_run = len(result.title)
            assert Dataset(tmp_path).lookup("s1.org").seed == "s1.org"

    publish_run(1)
    sites, stop = Dataset(tmp_path), threading.Event()
    version = sites.version
    with ThreadPoolExecutor(3) as threads:
        readers = [threads.submit(read_rows) for _ in range(3)]
        try:
            for number in range(2, 12):
                publish_run(number)
        finally:
            stop.set()
        for reader in readers:
            reader.result()
    wait_until(lambda: sites.lookup("s0.org").title == "x" * 11)
    assert sites.version != version


def test_dataset_leaks_no_file_descriptor(directory):
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    with Dataset(directory) as sites:
        for number in range(5):
            publish(directory, [build_row(f"{number}.org")])
            wait_until(lambda: sites.lookup(f"{number}.org"))  # noqa: B023
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208
    with pytest.raises(ValueError, match="closed"):
        sites.lookup("0.org")


@pytest.mark.parametrize("corruption", ["missing", "empty", "truncated", "zeroed", "another run's"])
def test_unusable_index_falls_back_to_the_report(directory, tmp_path, caplog, corruption):
    index = directory / "lookup.sqlite"
    intact = index.read_bytes()
    index.unlink()
    if corruption == "another run's":
        shutil.copy(publish(tmp_path / "other", [build_row("site7.org")]) / index.name, index)
    elif corruption != "missing":
        half = intact[: len(intact) // 8192 * 4096]
        contents = {"empty": b"", "truncated": half, "zeroed": half.ljust(len(intact), b"\0")}
        index.write_bytes(contents[corruption])
    before, sites = snapshot(directory), Dataset(directory)
    assert [
        sites.lookup(row["seed"]).to_dict() for row in read_jsonl(directory / "report.jsonl")
    ] == (read_jsonl(directory / "report.jsonl"))
    assert len(sites.similar("site7.org")) == 399
    assert caplog.text.count("lookup.sqlite cannot be used") == 1
    assert snapshot(directory) == before


def test_corrupt_report_line_loses_only_its_row(directory, caplog):
    report = directory / "report.jsonl"
    report.write_bytes(report.read_bytes().replace(b'{"seed":"site13.', b'\0"seed":"site13.'))
    sites = Dataset(directory)
    assert (sites.lookup("site13.org"), sites.lookup("site14.org").seed) == (None, "site14.org")
    assert "left out: 1." in caplog.text


def test_dataset_reloads_after_a_symlink_swap_or_overwrite(directory, tmp_path):
    current = tmp_path / "current"
    current.symlink_to(directory)
    sites = Dataset(current)
    current.unlink()
    assert sites.lookup("site7.org").seed == "site7.org"
    current.symlink_to(publish(tmp_path / "next", [build_row("next.org")]))
    wait_until(lambda: sites.lookup("next.org"))
    shutil.copytree(directory, tmp_path / "next", dirs_exist_ok=True)
    assert (sites.lookup("site7.org").seed, sites.lookup("next.org")) == ("site7.org", None)


def test_invalid_or_remote_directory_raises_value_error(tmp_path):
    with pytest.raises(ValueError, match=r"holds no report\.jsonl"):
        Dataset(tmp_path)
    (tmp_path / "report.jsonl").write_text('{"sales": 1}\n')
    with pytest.raises(ValueError, match="is not a report"):
        Dataset(tmp_path)
    (tmp_path / "summary.json").write_text('{"row_format": 99}')
    with pytest.raises(ValueError, match="newer release"):
        Dataset(tmp_path)
    with pytest.raises(ValueError, match="need a local directory"):
        Dataset("s3://icons/out")
