"""Errors of a remote output directory."""

from tests.support.commands import build_setting_arguments, run, snapshot
from tests.support.images import png


def test_remote_listing_error_fails_the_run(web, dataset, tmp_path):
    dataset.list(web.site({"/favicon.ico": png()}))
    command = ["faviconcrawl", "crawl", dataset.seeds, "--output", dataset.output.as_uri()]
    env = {"XDG_CACHE_HOME": tmp_path / "cache", "PYTHONPATH": "."}
    assert run(*command, *build_setting_arguments(web), env=env).returncode == 0
    before, web.names.answers = snapshot(dataset.output), {}
    env["SCRAPY_SETTINGS_MODULE"] = "tests.support.listing_error_settings"
    process = run(*command, *build_setting_arguments(web), env=env)
    assert (process.returncode, "Cannot use the output directory" in process.stderr) == (2, True)
    assert snapshot(dataset.output) == before
