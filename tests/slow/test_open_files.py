"""Many hosts under a low RLIMIT_NOFILE."""

import resource

from tests.support.commands import run
from tests.support.images import png
from tests.support.web import link, page

ICON = png(192)
BASIC_ROUTES = {"/": page(link("/i.png")), "/i.png": ICON}


def test_keep_alive_connections_stay_within_the_open_file_limit(web, dataset):
    def limit_open_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    dataset.list(*(web.site(BASIC_ROUTES, tls=False) for _ in range(2000)))
    process = run(*dataset.command(FAVICON_WORKERS=1), preexec_fn=limit_open_files)
    assert process.returncode == 0, process.stderr
    assert dataset.summary["status"] == {"ok": 2000}
