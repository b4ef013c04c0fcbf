"""Seeds and output in object storage."""

import gzip
import re
import shutil

from tests.support.cluster import read_object, read_rows
from tests.support.commands import build_setting_arguments, run, strip_timestamps
from tests.support.images import png
from tests.support.web import HANG


def list_uploads(tmp_path):
    return re.findall(r"PUT /icons/out/(\S+)", (tmp_path / "s3/log").read_text())


def test_repeated_runs_in_a_bucket_upload_only_missing_icons(web, dataset, s3, tmp_path):
    sites = [web.site({"/favicon.ico": png(20 + n)}) for n in range(4)]
    dataset.list(*sites, "gone.test")
    s3.put_object(
        Bucket="icons", Key="sites.txt.gz", Body=gzip.compress(dataset.seeds.read_bytes())
    )
    s3.put_object(Bucket="icons", Key="out/icons/notes.txt", Body=b"not ours")

    def run_crawl():
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)  # as on a new machine
        before = len(list_uploads(tmp_path))
        process = run(
            "faviconcrawl",
            "crawl",
            "s3://icons/sites.txt.gz",
            "--output",
            "s3://icons/out",
            *build_setting_arguments(web, FAVICON_HISTORY_DAYS=0, FAVICON_KEEP_RUNS=1),
            cwd=tmp_path,
        )
        assert process.returncode == 0, process.stderr
        assert strip_timestamps(read_rows(s3, "out")) == strip_timestamps(dataset.crawl())
        sent = list_uploads(tmp_path)[before:]
        icons = [path for path in sent if path.startswith("icons/")]
        assert all(sent.index(path) < sent.index("report.jsonl") for path in icons)
        return set(icons)

    first = run_crawl()
    assert first == {row["icon"]["path"] for row in dataset.rows[:4]}
    sites[0].routes["/favicon.ico"] = png(99)
    lost = dataset.rows[1]["icon"]["path"]
    s3.delete_object(Bucket="icons", Key=f"out/{lost}")
    assert run_crawl() == {dataset.rows[0]["icon"]["path"], lost}
    assert run_crawl() == set()
    listed = {
        item["Key"] for item in s3.list_objects_v2(Bucket="icons", Prefix="out/icons")["Contents"]
    }
    assert listed == {f"out/{row['icon']['path']}" for row in dataset.rows[:4]} | {
        "out/icons/notes.txt"
    }

    process = run("faviconcrawl", "export", "s3://icons/out", "--png", tmp_path / "png")
    assert (process.returncode, len(list((tmp_path / "png").glob("*.png")))) == (0, 4)


def test_rollback_in_a_bucket_works_from_another_machine(web, dataset, s3, tmp_path):
    dataset.list(site := web.site()).output = "s3://icons/out"
    reports = []
    for size in (20, 21, 22):
        site.routes["/favicon.ico"] = png(size)
        assert run(*dataset.command(FAVICON_HISTORY_DAYS=0)).returncode == 0
        reports.append(read_rows(s3, "out"))
    for expected in (reports[1], reports[0]):
        shutil.rmtree(tmp_path / "cache")
        process = run("faviconcrawl", "rollback", "s3://icons/out")
        assert (process.returncode, read_rows(s3, "out")) == (0, expected), process.stderr
    site.routes.clear()
    assert run(*dataset.command()).returncode == 0
    [row] = read_rows(s3, "out")
    assert (row["change"], read_object(s3, f"out/{row['icon']['path']}")) == ("stale", png(20))
    assert len(s3.list_objects_v2(Bucket="icons", Prefix="out/icons")["Contents"]) == 1
    assert len(s3.list_objects_v2(Bucket="icons", Prefix="out/state/run-")["Contents"]) == 2


def test_missing_bucket_or_list_prints_one_error_line(web, dataset, s3):
    dataset.list("gone.test").output = "s3://absent/out"
    assert "s3://absent/out" in dataset.crawl_expecting_error()
    dataset.seeds, dataset.output = "s3://icons/absent.txt", "s3://icons/out"
    assert "no such file" in dataset.crawl_expecting_error()


def test_a_killed_crawl_resumes_on_its_machine_and_parts_merge_in_the_bucket(web, dataset, s3):
    sites = [web.site({"/favicon.ico": png(20 + n)}) for n in range(6)]
    sites[-1].routes["/"] = HANG
    single = dataset.list(*sites).output
    dataset.output = "s3://icons/part"
    with dataset.start("-a", "shard=1/1", LOGSTATS_INTERVAL=0.1) as crawl:
        next(line for line in crawl.stderr if "5 of 6 done" in line)
        crawl.kill()
    del sites[-1].routes["/"]
    process = run(*dataset.command("-a", "shard=1/1"))
    assert process.returncode == 0, process.stderr
    assert [site.paths.count("/") for site in sites] == [1, 1, 1, 1, 1, 2]
    process = run("faviconcrawl", "merge", "s3://icons/part", "--output", "s3://icons/out")
    assert process.returncode == 0, process.stderr
    dataset.output = single
    assert strip_timestamps(read_rows(s3, "out")) == strip_timestamps(dataset.crawl())
    assert [read_object(s3, f"out/{row['icon']['path']}") for row in dataset.rows] == [
        png(20 + n) for n in range(6)
    ]


def test_file_url_works_for_seeds_and_output(web, dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    dataset.list(web.site({"/favicon.ico": png()}))
    for change in ("new", "same"):
        process = run(
            "faviconcrawl",
            "crawl",
            dataset.seeds.as_uri(),
            "--output",
            dataset.output.as_uri(),
            *build_setting_arguments(web),
        )
        assert process.returncode == 0, process.stderr
        [row] = dataset.rows
        assert (row["change"], dataset.read_file(row["icon"]["path"])) == (change, png())


def test_portal_below_each_shards_threshold_is_detected(web, dataset, s3, cluster):
    sites = [web.site({"/favicon.ico": png(20 + n)}) for n in range(24)]
    cluster.add_workers("one")
    arguments = ["crawl", dataset.list(*sites).seeds, "--output", "s3://icons/out", "--shards", 2]
    arguments += ["--cluster", cluster.address, *build_setting_arguments(web)]

    def run_crawl(*extra_arguments, exit=0):
        process = run("faviconcrawl", *arguments, *extra_arguments)
        assert process.returncode == exit, process.stderr
        return [
            (row["change"], read_object(s3, f"out/{row['icon']['path']}"))
            for row in read_rows(s3, "out")
        ]

    first = run_crawl()
    for site in sites:
        site.routes["/favicon.ico"] = png(99)
    assert run_crawl(exit=4) == first
    s3.put_object(Bucket="icons", Key="out/state/ledger.json", Body=b"{")
    assert run_crawl("-s", "FAVICON_MAX_LOSS=1") == [("stale", icon) for _, icon in first]
    for n, site in enumerate(sites):
        site.routes["/favicon.ico"] = png(20 + n)
    assert run_crawl() == [("same", icon) for _, icon in first]


def test_an_export_is_uploaded_to_a_bucket_and_pruned(web, dataset, s3, tmp_path):
    sites = [web.site({"/favicon.ico": png(64 + n)}) for n in range(3)]
    s3.put_object(Bucket="icons", Key="public/logo.png", Body=b"not ours")

    def export_pngs():
        arguments = ["--png", "s3://icons/public", "--prune"]
        process = run("faviconcrawl", "export", dataset.output, *arguments, cwd=tmp_path)
        assert process.returncode == 0, process.stderr
        objects = s3.list_objects_v2(Bucket="icons", Prefix="public/")["Contents"]
        return {item["Key"] for item in objects if item["Key"].endswith(".png")}

    dataset.list(*sites).crawl()
    exported = export_pngs() - {"public/logo.png"}
    assert len(exported) == 3
    assert all(read_object(s3, key).startswith(b"\x89PNG") for key in exported)
    dataset.list(*sites[:2]).crawl()
    assert export_pngs() == {*sorted(exported)[:2], "public/logo.png"}
    assert not (tmp_path / "s3:").exists()
