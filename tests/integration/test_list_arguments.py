"""The crawl's `encoding`, `column` and `limit` arguments."""

from tests.support.commands import run
from tests.support.images import png


def test_crawl_validates_and_applies_the_encoding_argument(web, dataset):
    site = web.site({"/favicon.ico": png()}, "xn--bcher-kva.test")
    dataset.seeds.write_bytes(site.url.replace(site.host, "bücher.test").encode("cp1252"))
    assert "-a encoding=" in dataset.crawl_expecting_error()
    assert "encoding=hex is not valid" in dataset.crawl_expecting_error("-a", "encoding=hex")
    assert dataset.crawl("-a", "encoding=windows-1252")[0]["status"] == "ok"


def test_column_and_limit_apply_to_standard_input(web, dataset):
    site = web.site({"/favicon.ico": png()})
    text = f"rank;a;b\n7;x.test;{site.url}\n8;y.test;http://[oops\n9;z.test;{site.url}never\n"
    dataset.seeds = "-"
    process = run(*dataset.command("-a", "column=b", "-a", "limit=2"), input=text)
    assert process.returncode == 0, process.stderr
    assert [(row["rank"], row["status"]) for row in dataset.rows] == [
        (7, "ok"),
        (8, "invalid_seed"),
    ]
