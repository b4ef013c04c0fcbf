"""Maintenance tasks between runs, as documented in docs/nightly.md."""

from tests.support.commands import read_jsonl
from tests.support.images import png, sha256
from tests.support.leaks import find_leaks
from tests.support.web import Response


def crawl_and_list_visited(dataset, *arguments, **settings):
    for site in dataset.web.sites:
        site.requests.clear()
    dataset.crawl(*arguments, RETRY_ENABLED=False, **settings)
    return [site for site in dataset.web.sites if site.requests]


def test_only_argument_visits_new_failed_or_named_sites(web, dataset):
    working, other, down, iconless, new = sites = [
        web.site({"/favicon.ico": png(20 + n)}) for n in range(5)
    ]
    down.routes["/robots.txt"], iconless.routes = Response(status=503), {}
    first = dataset.list(*sites[:4]).crawl(RETRY_ENABLED=False)
    del down.routes["/robots.txt"]
    dataset.list(*sites)
    assert crawl_and_list_visited(dataset, "-a", "only=new") == [new]
    assert dataset.rows[:4] == [row | {"change": "same"} for row in first]
    assert crawl_and_list_visited(dataset, "-a", "only=failed") == [down]
    working.routes["/favicon.ico"] = other.routes["/favicon.ico"] = png(99)
    assert crawl_and_list_visited(dataset, "-a", f"only=www.{working.server}") == [working]
    assert [row["change"] for row in dataset.rows] == ["changed"] + ["same"] * 4
    history = read_jsonl(dataset.output / "history.jsonl")
    assert [(event["seed"], event["change"]) for event in history] == [
        (new.url, "new"),
        (down.url, "changed"),
        (working.url, "changed"),
    ]
    assert dataset.read_file(history[-1]["previous_icon"]["path"]) == png(20)
    assert "typo.test, which is not in the list" in dataset.crawl_expecting_error(
        "-a", "only=typo.test"
    )


def test_changed_override_revisits_only_its_site(web, dataset, tmp_path):
    overridden, other = sites = [web.site({"/favicon.ico": png(20 + n)}) for n in range(2)]
    dataset.list(*sites).crawl()
    (overrides := tmp_path / "overrides.csv").write_text(
        f"{overridden.server},a.png\ntypo.test,a.png\n"
    )
    for icon, arguments in (png(50), ["-a", "only=new"]), (png(51), ["-s", "FAVICON_MAX_AGE=1d"]):
        (tmp_path / "a.png").write_bytes(icon)
        assert crawl_and_list_visited(dataset, *arguments, FAVICON_OVERRIDES=overrides) == [
            overridden
        ]
        assert dataset.rows[0]["icon"]["sha256"] == sha256(icon)
        assert "The override for typo.test matches no seed" in dataset.log
    assert crawl_and_list_visited(dataset, "-a", "only=new") == [overridden]
    assert (dataset.rows[0]["icon"]["sha256"], other.requests) == (sha256(png(20)), [])


def test_forget_removes_a_site_from_every_file(web, dataset):
    removed, retained = web.site({}, "forgotten.test"), web.site({"/favicon.ico": png(20)})
    for icon in (png(20), png(21), png(22)):
        removed.routes["/favicon.ico"] = icon
        dataset.list(removed, retained).crawl(FAVICON_PNG_SIZES=16)
    forget = {"FAVICON_FORGET": removed.server, "FAVICON_PNG_SIZES": 16}
    assert "out of the list first" in dataset.crawl_expecting_error(**forget)
    dataset.list(retained).crawl("-a", "only=new", **forget)
    for site in web.sites:
        site.requests.clear()
    web.names.queries.clear()
    for trace in ("forgotten", sha256(png(21)), sha256(png(22))):
        assert find_leaks(dataset, trace) == []
    assert len(list(dataset.output.glob("gallery/*"))) == 1
    assert dataset.read_file(dataset.rows[0]["icon"]["path"]) == png(20)
