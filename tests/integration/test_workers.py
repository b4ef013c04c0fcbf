"""The worker count that `auto` selects, and the modules that each process imports."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.commands import ROOT


@pytest.mark.parametrize(("sites", "quota", "workers"), [(1100, 32, 2), (3100, 0.5, 0)])
def test_auto_worker_count_depends_on_list_size_and_cpu_quota(
    dataset, tmp_path, sites, quota, workers
):
    (tmp_path / "big_machine.py").write_text(
        f"""
import atexit, os, sys
from unittest.mock import patch
from faviconcrawl.core import processes
from faviconcrawl.settings import *

os.process_cpu_count = lambda: 32
patch.object(processes, "read_cpu_quota", lambda: {quota}).start()
sys.addaudithook(lambda event, details: event == "subprocess.Popen" and print(details[1]))
atexit.register(lambda: print("images:", "PIL" in sys.modules or "numpy" in sys.modules))
"""
    )
    env = {"SCRAPY_SETTINGS_MODULE": "big_machine", "PYTHONPATH": f"{tmp_path}:{ROOT}"}
    assert len(dataset.list(*["gone.test"] * sites).crawl(env=env)) == sites
    assert dataset.process.stdout.count("faviconcrawl.crawl.worker") == workers
    if workers:  # With workers, the main process does not import image libraries.
        assert "images: False" in dataset.process.stdout


def test_one_process_crawls_if_workers_cannot_start(dataset, tmp_path):
    (tmp_path / "broken.py").write_text(
        "import sys\nfrom faviconcrawl.settings import *\nsys.executable += '-gone'"
    )
    env = {"SCRAPY_SETTINGS_MODULE": "broken", "PYTHONPATH": f"{tmp_path}:{ROOT}"}
    assert len(dataset.list("gone.test").crawl(env=env, FAVICON_WORKERS=2)) == 1
    assert "Using one process. Workers cannot be started" in dataset.log


def test_worker_imports_no_reporting_module():
    code = "import sys, faviconcrawl.crawl.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "faviconcrawl.discovery.visitor" in loaded
    for module in (
        "faviconcrawl.extensions",
        "faviconcrawl.reports",
        "scrapy.extensions.feedexport",
        "tqdm",
        "numpy",
    ):
        assert find_spec(module), f"{module} was renamed or removed"
        assert module not in loaded
