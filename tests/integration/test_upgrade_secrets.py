"""Directories in which release 0.2.0 stored secrets.

tests/data/release-0.2.0.tar.xz has its output for SEEDS, on Python 3.11. `finished` has two runs:
site 0 changed its icon, whose URL repeats the token, and two entries with a secret left the list.
Site 2 redirects to a URL with a session ID. `unfinished` was killed in a third run, before site 5
responded. `shard1` and `shard2` are one run. `passwords` is one run of PASSWORD_TABLE.
"""

import json
import tarfile

import pyarrow.parquet
import pytest

import faviconcrawl
from tests.support.commands import ROOT, read_jsonl, run
from tests.support.leaks import MARKER, find_leaks

URLS = [f"http://old{number}.test:18472/" for number in range(6)]
SEEDS = {
    f"{URLS[0]}feed?token={MARKER}": f"{URLS[0]}feed",
    f"{URLS[1]}#access_token={MARKER}": URLS[1],
    URLS[2]: URLS[2],
    f"{URLS[3]}feed?key={MARKER}1": f"{URLS[3]}feed",  # blocked
    f"{URLS[3]}feed?key={MARKER}2": f"{URLS[3]}feed",
    f"{URLS[4]}?id=7": f"{URLS[4]}?id=7",
    f"cmd://putty -pw {MARKER} host": "cmd://putty",
    URLS[5]: URLS[5],
}
PASSWORD_TABLE = f"name,url,username,password\na,{URLS[1]}reset/{MARKER},me,x\nb,{URLS[4]},me,x\nd,cmd://putty -pw {MARKER} host,me,x\n"


@pytest.fixture
def released(tmp_path):
    """The local resolver knows none of the sites, so each icon must come from the stored data."""
    with tarfile.open(ROOT / "tests/data/release-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def get_icon_hashes(rows):
    return [row["icon"] and row["icon"]["sha256"] for row in rows]


def assert_migrated(dataset, released):
    expected = get_icon_hashes(read_jsonl(released / "expected.jsonl"))
    expected[3] = expected[4]  # They are one site now.
    assert [row["seed"] for row in dataset.rows] == list(SEEDS.values())
    assert get_icon_hashes(dataset.rows) == expected
    assert all(dataset.read_file(row["icon"]["path"]) for row in dataset.rows if row["icon"])
    assert find_leaks(dataset) == []


@pytest.fixture
def dataset(dataset, released):
    (released / "finished/report.jsonl").copy(released / "expected.jsonl")
    return dataset.list(*SEEDS)


@pytest.mark.parametrize("arguments", [(), ("-a", "only=new")], ids=["full run", "partial run"])
def test_the_first_run_removes_the_secrets_and_keeps_icons_and_history(
    dataset, released, arguments
):
    dataset.output = released / "finished"
    assert find_leaks(dataset)
    dataset.crawl(*arguments)
    assert_migrated(dataset, released)
    history = [
        (step["seed"], step["change"]) for step in read_jsonl(dataset.output / "history.jsonl")
    ]
    assert history == [(f"{URLS[0]}feed", "changed"), (f"{URLS[4]}gone", "removed")]


def test_a_rebuilt_state_is_sanitised(dataset, released):
    dataset.output = released / "finished"
    (dataset.output / "state").move(released / "lost-state")
    dataset.crawl()
    assert_migrated(dataset, released)


def test_an_unfinished_run_is_resumed(web, dataset, released):
    dataset.output = released / "unfinished"
    dataset.crawl(FAVICON_CA_FILE="", FAVICON_RESUME_WITHIN="36500d")
    assert_migrated(dataset, released)
    assert "Resuming the unfinished run" in dataset.log
    assert not {"old1.test", "old2.test", "old4.test"} & set(web.names.queries)


@pytest.mark.parametrize("output", ["new", "finished"])
def test_merge_of_released_shards_removes_the_secrets(dataset, released, output):
    dataset.output = released / output
    dataset.process = run(
        "faviconcrawl",
        "merge",
        released / "shard1",
        released / "shard2",
        "--output",
        dataset.output,
    )
    assert dataset.process.returncode == 0, dataset.process.stderr
    assert_migrated(dataset, released)


@pytest.mark.parametrize("is_merged", [False, True], ids=["crawl", "merge"])
def test_a_password_tables_rows_are_reduced_to_origins(dataset, released, is_merged):
    output = released / "passwords"
    expected = get_icon_hashes(read_jsonl(output / "report.jsonl"))[:2]
    dataset.seeds.write_text(PASSWORD_TABLE)
    if is_merged:
        dataset.crawl("-a", "shard=1/1")
        assert run("faviconcrawl", "merge", dataset.output, "--output", output).returncode == 0
    dataset.output = output
    rows = dataset.rows if is_merged else dataset.crawl()
    assert [row["seed"] for row in rows] == [URLS[1].rstrip("/"), URLS[4].rstrip("/")]
    assert (get_icon_hashes(rows), find_leaks(dataset)) == (expected, [])


def test_readers_sanitise_rows_before_the_next_run(released):
    with faviconcrawl.Dataset(released / "finished") as icons:
        shown = [icons.show(url) for url in (f"{URLS[0]}feed", *URLS[1:3], f"{URLS[3]}feed")]
    assert all(site["status"] for site in shown)
    assert MARKER not in json.dumps(shown)
    assert (
        run(
            "faviconcrawl", "export", released / "finished", "--parquet", released / "rows.parquet"
        ).returncode
        == 0
    )
    assert MARKER not in str(pyarrow.parquet.read_table(released / "rows.parquet").to_pylist())
