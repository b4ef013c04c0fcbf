"""`faviconcrawl show` and `faviconcrawl similar` on published datasets."""

import json
import shutil
import tarfile
from contextlib import closing

import pytest
from PIL import Image, ImageDraw

import faviconcrawl
from tests.support.commands import ROOT, Dataset, read_jsonl, run, snapshot
from tests.support.images import encoded, png, sha256, svg
from tests.support.published import build_row, publish
from tests.support.web import LocalWeb, link, page


def draw_shapes(*shapes):
    image = Image.new("RGBA", (192, 192))
    for shape, box, color in shapes:
        getattr(ImageDraw.Draw(image), shape)(box, fill=color)
    return image


def encode_on_white(image, side, format="JPEG"):
    background = Image.new("RGBA", image.size, "white")
    return encoded(Image.alpha_composite(background, image).resize((side, side)), format)


BRAND = draw_shapes(
    ("polygon", (20, 180, 70, 10, 180, 60, 90, 100), "navy"),
    ("ellipse", (110, 110, 170, 170), "teal"),
)
TAB = draw_shapes(
    ("rectangle", (10, 10, 60, 180), "maroon"), ("rectangle", (10, 130, 180, 180), "maroon")
)
OTHER = draw_shapes(("polygon", (10, 10, 180, 10, 96, 180), "darkgreen"))
CONTROL_SEQUENCES = "\x1b[2J\x1b]0;x\x07\u202e\x9b"


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    """A dataset after three runs. The brand's icon changes in the second."""
    with closing(LocalWeb(tmp_path_factory.mktemp("web"))) as web:
        head = link("/wide.png") + link("/small.png") + link("/gone.png") + link("/i.png")
        brand = {
            "/": page(head, title=f"Bank{CONTROL_SEQUENCES}"),
            "/i.png": png(192),
            "/small.png": png(16),
        }
        brand |= {"/wide.png": png(400, 100), "/favicon.ico": encoded(TAB.resize((32, 32)))}
        routes = {
            "unrelated": {"/favicon.ico": encoded(OTHER)},
            "tab": {
                "/": page(link("/i.svg")),
                "/i.svg": svg(),
                "/favicon.ico": encode_on_white(TAB, 48),
            },
            "jpeg": {"/favicon.ico": encode_on_white(BRAND, 64)},
            "copy": {"/favicon.ico": encoded(BRAND)},
            "brand": brand,
            "bare": {"/": page()},
        }
        sites = {name: web.site(routes[name], f"{name}.test").url for name in routes}
        dataset = Dataset(web, tmp_path_factory.mktemp("research"))
        dataset.list(*sites.values(), sites["copy"]).crawl(FAVICON_KEEP="all")
        brand["/i.png"] = encoded(BRAND)
        for _ in range(2):
            dataset.crawl(FAVICON_KEEP="all")
    return dataset, sites


def test_show_prints_the_row_candidate_outcomes_and_history(crawled):
    dataset, sites = crawled
    url = sites["brand"].replace("https://", "www.") + "login"
    process = run("faviconcrawl", "show", dataset.output, url, "--json")
    shown = json.loads(process.stdout)
    assert (process.stderr, shown) == ("", faviconcrawl.Dataset(dataset.output).show(url))
    assert {
        item["url"].rpartition("/")[2]: item.pop("why") for item in shown["candidates"]
    }.items() >= {
        "i.png": "best",
        "wide.png": "valid, but not square",
        "small.png": "valid, but smaller",
    }.items()
    [change] = shown.pop("history")
    assert (shown.pop("match"), shown) == ("host", dataset.rows[4])
    assert (change["change"], change["icon"]["sha256"]) == ("changed", sha256(encoded(BRAND)))
    assert dataset.read_file(change["previous_icon"]["path"]) == png(192)

    text = run("faviconcrawl", "show", dataset.output, url).stdout
    assert all(
        part in text for part in ("Bank", "valid, but smaller", "404", sha256(png(192))[:12])
    )
    assert text.replace("\n", "").isprintable()

    assert "no_icon" in run("faviconcrawl", "show", dataset.output, sites["bare"]).stdout
    unmatched = run("faviconcrawl", "show", dataset.output, "https://me:secret@unknown.test/")
    assert (unmatched.returncode, unmatched.stdout, "secret" in unmatched.stderr) == (1, "", False)


def test_control_characters_in_a_row_are_not_printed(tmp_path):
    rows = [
        build_row("a.org", title=CONTROL_SEQUENCES, detail=f"{CONTROL_SEQUENCES}\nstatus ok"),
        build_row(f"b.org/{CONTROL_SEQUENCES}"),
    ]
    for command in ("show", "similar"):
        text = run("faviconcrawl", command, publish(tmp_path, rows), "a.org").stdout
        assert (text.replace("\n", "").isprintable(), "?[2J" in text) == (True, True)
        assert "\nstatus ok" not in text


@pytest.mark.parametrize("excluded", [("state",), ("state", "lookup.sqlite")])
def test_copy_without_state_has_the_history(crawled, tmp_path, excluded):
    dataset, sites = crawled
    shutil.copytree(dataset.output, tmp_path / "copy", ignore=shutil.ignore_patterns(*excluded))
    copy = faviconcrawl.Dataset(tmp_path / "copy")
    [change] = copy.history(sites["brand"])
    assert change.previous_icon.sha256 == sha256(png(192))
    assert copy.show(sites["brand"]) == faviconcrawl.Dataset(dataset.output).show(sites["brand"])
    assert copy.history(sites["copy"]) == []


def test_similar_lists_matches_by_distance(crawled, tmp_path):
    dataset, sites = crawled
    process = run("faviconcrawl", "similar", dataset.output, sites["brand"], "--json")
    matches = list(map(json.loads, process.stdout.splitlines()))
    assert sorted((item["seed"], item["part"], item["is_same"]) for item in matches) == [
        (sites["copy"], "icon", True),
        (sites["jpeg"], "icon", False),
        (sites["tab"], "candidate", False),
    ]
    distances = [item["distance"] for item in matches]
    assert (matches[0]["seed"], distances[0], distances) == (sites["copy"], 0, sorted(distances))
    icons = faviconcrawl.Dataset(dataset.output)
    assert [item.to_dict() for item in icons.similar(sites["brand"])] == matches
    assert len(icons.similar(sites["brand"], max_distance=64)) == 4

    file = tmp_path / "screenshot.png"
    file.write_bytes(encode_on_white(BRAND, 100, "PNG"))
    lines = run("faviconcrawl", "similar", dataset.output, file).stdout.splitlines()
    assert {line.split()[1] for line in lines[1:]} == {
        sites[name] for name in ("brand", "copy", "jpeg")
    }
    assert icons.similar(file) == icons.similar(file.read_bytes()) != []

    unmatched = run("faviconcrawl", "similar", dataset.output, sites["unrelated"], "--json")
    assert (unmatched.returncode, unmatched.stdout) == (1, "")


def test_similar_rejects_a_query_without_a_usable_image(crawled, tmp_path):
    dataset, sites = crawled
    icons = faviconcrawl.Dataset(dataset.output)
    for query, cause in (
        (sites["bare"], "has no icon to compare"),
        ("unknown.test", "No seed matches"),
        (b"<html>", "HTML, not an image"),
        (png() + bytes(6 << 20), "over the limit of 5 MiB"),
        (tmp_path / "none.png", "Cannot read"),
    ):
        with pytest.raises(ValueError, match=cause):
            icons.similar(query)
    process = run("faviconcrawl", "similar", dataset.output, "none.png")
    assert (process.returncode, "neither a file nor a site" in process.stderr) == (2, True)


def test_row_format_1_directory_is_readable_and_unmodified(tmp_path):
    with tarfile.open(ROOT / "tests/data/release-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    directory = tmp_path / "finished"
    before, icons = snapshot(directory), faviconcrawl.Dataset(directory)
    for row in read_jsonl(directory / "report.jsonl"):
        icon = row["icon"]
        assert icons.show(row["seed"])["icon"].items() >= icon.items()
        assert icons.png(row["seed"], 16) == (directory / icon["png"]["16"]).read_bytes()
        copy = encoded(Image.open(directory / icon["path"]), compress_level=0)
        matches = {item.seed: (item.distance, item.is_same) for item in icons.similar(copy)}
        assert matches[row["seed"]] == (0, False)
    assert snapshot(directory) == before


def test_unreadable_icon_file_prints_one_error_line(tmp_path):
    row = build_row("a.org")
    (tmp_path / row.icon.path).mkdir(parents=True)
    process = run("faviconcrawl", "show", publish(tmp_path, [row]), "a.org")
    assert (process.returncode, process.stderr.count("\n"), "directory" in process.stderr) == (
        2,
        1,
        True,
    )
