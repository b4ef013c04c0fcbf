"""`faviconcrawl export`, and the columns of report.csv."""

import sqlite3
from contextlib import closing
from io import BytesIO

import pyarrow.parquet
import pytest
from msgspec import convert
from PIL import Image

from faviconcrawl import Dataset
from faviconcrawl.core.rows import CandidateResult
from tests.support.commands import read_csv, run, snapshot
from tests.support.images import encoded, ico, picture, png, sha256, svg
from tests.support.published import build_row, decode_icon, publish
from tests.support.web import link, page

RELEASED_COLUMNS = "seed rank url final_url page_status title status detail icon_url icon_source icon_format icon_width icon_height icon_bytes icon_sha256 icon_md5 icon_mmh3 icon_path icon_fetched_at icon_stored_sha256 icon_png icon_upscaled icon_data_uri icon_color icon_phash icon_shared_by fallback_url change checked_at"


def run_export(*arguments, exit=0):
    process = run("faviconcrawl", "export", *arguments)
    assert process.returncode == exit, process.stderr
    return process.stderr


def list_png_names(directory):
    return sorted(str(file.relative_to(directory)) for file in directory.rglob("*.png"))


def test_crawl_exports_as_png_parquet_and_csv(web, dataset, tmp_path):
    routes = {"/": page(link("/i.svg")), "/i.svg": svg(), "/app": page(link("/a.png"))}
    deep = web.site(routes | {"/a.png": png(192)}, "deep.test")
    small = web.site({"/": page(title="=1+1"), "/favicon.ico": ico(16)}, "xn--bcher-kva.test")
    dataset.list(deep.url + "app", deep, f"bücher.test:{small.port}", "gone.test")
    feed = tmp_path / "feed.csv"
    dataset.crawl("-O", feed, FAVICON_THEMES="light,dark", FAVICON_PNG_SIZES="16,32")
    pngs, table = tmp_path / "public/icons", tmp_path / "rows.parquet"
    run_export(dataset.output, "--png", pngs, "--size", 48, "--parquet", table)

    images = {file.name: Image.open(file).copy() for file in pngs.glob("*.png")}
    assert {
        name: (image.size, image.mode, image.getpixel((40, 40))) for name, image in images.items()
    } == {
        f"deep.test_{deep.port}.png": ((48, 48), "RGBA", (0, 128, 128, 255)),
        f"xn--bcher-kva.test_{small.port}.png": ((48, 48), "RGBA", (128, 0, 0, 255)),
    }

    csv_rows, rows = (
        read_csv(dataset.output / "report.csv"),
        pyarrow.parquet.read_table(table).to_pylist(),
    )
    assert list(csv_rows[0])[:29] == RELEASED_COLUMNS.split()
    icon = dataset.rows[0]["icon"]
    assert csv_rows[0]["icon_png_dark"].split() == list(icon["png_dark"].values()) != []
    assert csv_rows[0]["icon_legible_on"].split() == icon["legible_on"]
    assert (csv_rows[0]["icon_faithful"], rows[0]["icon_faithful"]) == ("true", True)
    index_by_seed = lambda records: {
        row["seed"]: [*(row | {"icon_shared_by": ""}).items()] for row in records
    }
    assert index_by_seed(read_csv(feed)) == index_by_seed(csv_rows)

    assert list(rows[0]) == [*csv_rows[0], "candidates"]
    assert [row["icon_width"] for row in rows] == [192, 64, 16, None]
    assert (rows[2]["title"], csv_rows[2]["title"]) == ("=1+1", "'=1+1")
    parse_candidates = lambda records: convert(
        [row["candidates"] for row in records], list[list[CandidateResult]]
    )
    assert parse_candidates(rows) == parse_candidates(dataset.rows)
    assert sha256(ico(16)) in [candidate["sha256"] for candidate in rows[2]["candidates"]]

    # A PNG that cannot be rendered is reported, and its previous export is not pruned.
    (dataset.output / rows[2]["icon_path"]).unlink()
    assert "the file is missing" in run_export(dataset.output, "--png", pngs, "--prune", exit=1)
    assert list_png_names(pngs) == sorted(images)


def test_sizes_and_theme_export_to_a_directory_and_sqlite(tmp_path):
    black = svg('<circle cx="32" cy="32" r="20"/>')
    rows = [
        build_row("a.org"),
        build_row(
            "nas.lan:8081", encoded(picture(), compress_level=0)
        ),  # Renders the same as a.org.
        build_row("black.org", black),
        build_row("variant.org", black, dark_icon=decode_icon(png(color="white"))),
        build_row("none.org", None),
    ]
    directory, pngs, file = (
        publish(tmp_path / "out", rows),
        tmp_path / "pngs",
        tmp_path / "a/icons.db",
    )
    (directory / "state").mkdir()
    (directory / "state/ledger.json").write_text("corrupt; export does not read it")
    run_export(directory, "--png", pngs, "--sqlite", file, "--size", "32,16", "--theme", "dark")
    sites = Dataset(directory)
    expected_pngs = {
        (row.seed, size): sites.png(row.seed, size, "dark") for row in rows[:4] for size in (16, 32)
    }
    assert {name: (pngs / name).read_bytes() for name in list_png_names(pngs)} == {
        f"{size}/{host.replace(':', '_')}.png": data for (host, size), data in expected_pngs.items()
    }
    assert Image.open(BytesIO(expected_pngs["variant.org", 32])).getpixel((20, 20)) == (255,) * 4
    with closing(sqlite3.connect(file)) as database:
        records = database.execute("SELECT host, size, data FROM icons")
        assert {(host, size): data for host, size, data in records} == expected_pngs
        assert database.execute("SELECT count(*) FROM pngs").fetchone() == (6,)
        assert database.execute("SELECT theme FROM about").fetchall() == [("dark",)]
    assert list(file.parent.iterdir()) == [file]


def test_short_link_is_not_exported_as_its_hosts_icon(tmp_path):
    rows = [build_row("short.ly/a", final_url="https://shop.org/"), build_row("deep.org/a")]
    run_export(publish(tmp_path / "out", rows), "--png", tmp_path / "png")
    assert list_png_names(tmp_path / "png") == ["deep.org.png"]


def test_prune_removes_only_what_export_wrote(tmp_path):
    directory, pngs = tmp_path / "out", tmp_path / "pngs"
    publish(directory, [build_row(f"{name}.org") for name in ("stays", "goes", "edited")])
    run_export(directory, "--png", pngs, "--size", "16,32")
    run_export(directory, "--png", pngs)
    (pngs / "edited.org.png").write_bytes(png(5))
    (pngs / "default.png").write_bytes((pngs / "goes.org.png").read_bytes())
    (pngs / "16/notes.txt").write_text("mine")
    mtime_ns = (pngs / "stays.org.png").stat().st_mtime_ns

    publish(directory, [build_row("stays.org")])
    run_export(directory, "--png", pngs)
    assert len(list_png_names(pngs)) == 10
    assert run_export(directory, "--png", pngs, "--prune") == f"1 PNGs in {pngs}, 7 removed\n"
    assert list_png_names(pngs) == ["default.png", "edited.org.png", "stays.org.png"]
    assert ((pngs / "16/notes.txt").exists(), (pngs / "32").exists()) == (True, False)
    assert (pngs / "stays.org.png").stat().st_mtime_ns == mtime_ns

    # A truncated report must not be treated as a shorter list.
    (directory / "report.jsonl").write_text('{"seed": "stays.o')
    assert "damaged" in run_export(directory, "--png", pngs, "--prune", exit=2)
    assert "stays.org.png" in list_png_names(pngs)


def test_prune_keeps_a_symbolic_link_that_replaced_an_exported_file(tmp_path):
    directory, pngs = tmp_path / "out", tmp_path / "pngs"
    publish(directory, [build_row("listed.org"), build_row("linked.org")])
    run_export(directory, "--png", pngs)
    link = pngs / "linked.org.png"
    link.symlink_to(link.rename(tmp_path / "moved.png"))
    publish(directory, [build_row("listed.org")])
    assert run_export(directory, "--png", pngs, "--prune") == f"1 PNGs in {pngs}, 0 removed\n"
    assert link.is_symlink()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("out --png icons --size 16,2000", "from 1 to 1024"),
        ("out --sqlite icons.db --prune", "--prune requires --png."),
        ("out --sqlite out/report.jsonl", "is part of the dataset"),
        ("out --sqlite out", "is a directory"),
        (". --png icons", "faviconcrawl: . holds no report.jsonl.\n"),
    ],
)
def test_invalid_arguments_modify_no_file(tmp_path, arguments, cause):
    publish(tmp_path / "out", [build_row("a.org")])
    before = snapshot(tmp_path)
    process = run("faviconcrawl", "export", *arguments.split(), cwd=tmp_path)
    assert (process.returncode, cause in process.stderr) == (2, True), process.stderr
    assert (snapshot(tmp_path), (tmp_path / "icons").exists()) == (before, False)
