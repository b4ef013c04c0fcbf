"""After any corruption of state/, the crawl command rebuilds it and keeps every icon."""

from tests.support.commands import snapshot
from tests.support.corruption import CORRUPTIONS, DATABASE, POINTER, find_file
from tests.support.images import png


def test_crawl_recovers_from_each_corruption(web, dataset):
    site = web.site({"/favicon.ico": png(20)})
    dataset.list(site).crawl()
    site.routes["/favicon.ico"] = png(21)
    [before] = dataset.crawl()
    history, web.names.answers = dataset.read_file("history.jsonl"), {}
    for name, corrupt_state in CORRUPTIONS.items():
        corrupt_state(dataset.output)
        if "deleted" not in name:
            pattern = POINTER if "pointer" in name else DATABASE
            corrupt_data = find_file(dataset.output, pattern).read_bytes()
        [row] = dataset.crawl(RETRY_ENABLED=False, FAVICON_STALE_DAYS=9)
        assert (row["change"], row["icon"]) == ("stale", before["icon"]), name
        assert dataset.read_file("history.jsonl") == history
        assert dataset.read_file(before["previous_icon"]["path"]) == png(20)
        assert dataset.log.count("WARNING") == 1
        assert "rebuilt" in dataset.log
        if "deleted" not in name:
            assert corrupt_data in snapshot(dataset.output / "state/damaged").values()
