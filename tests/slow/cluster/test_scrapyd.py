"""Deploying to Scrapyd, and running there."""

import json
import shutil
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from tests.support.cluster import find_free_port
from tests.support.commands import ROOT, build_setting_arguments, run, wait_until
from tests.support.images import png, svg


@pytest.mark.parametrize("workers", [1, 2])
def test_the_deployed_project_crawls(web, dataset, start_server, tmp_path, monkeypatch, workers):
    # Remove the checkout from sys.path, so that the deployed egg is imported.
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.path[:] = [p for p in sys.path if p != {str(ROOT)!r}]"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    port, checkout = find_free_port(), tmp_path / "checkout"
    url = f"http://127.0.0.1:{port}/"
    (tmp_path / "scrapyd").mkdir()
    (tmp_path / "scrapyd/scrapyd.conf").write_text(
        f"[scrapyd]\nhttp_port = {port}\npoll_interval = 0.2\n"
    )
    start_server("scrapyd", "scrapyd", port=port)
    shutil.copytree(ROOT / "faviconcrawl", checkout / "faviconcrawl")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    (checkout / "scrapy.cfg").write_text(f"{(ROOT / 'scrapy.cfg').read_text()}url = {url}\n")
    process = run("scrapyd-deploy", cwd=checkout)
    assert '"status": "ok"' in process.stdout, process.stdout + process.stderr

    dataset.list(web.site({"/favicon.ico": png()}), web.site({"/favicon.ico": svg()}), "gone.test")
    job = [
        ("project", "faviconcrawl"),
        ("spider", "favicons"),
        ("seeds", dataset.seeds),
        ("output", dataset.output),
    ]
    job += [
        ("setting", text) for text in build_setting_arguments(web, FAVICON_WORKERS=workers)[1::2]
    ]
    assert json.load(urlopen(f"{url}schedule.json", urlencode(job).encode()))["status"] == "ok"
    wait_until(lambda: json.load(urlopen(f"{url}daemonstatus.json"))["finished"])
    [log] = (file.read_text() for file in tmp_path.glob("scrapyd/logs/*/*/*.log"))
    assert (dataset.output / "index.html").exists(), log + (tmp_path / "scrapyd/log").read_text()
    assert [row["status"] for row in dataset.rows] == ["ok", "ok", "dns_error"]
    assert "3 seeds, 2 icons" in log
