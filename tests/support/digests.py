"""Strategies that share a name, and their settings digests."""

from dataclasses import dataclass
from functools import partial

from faviconcrawl.core.options import Options
from tests.support import plugins


def find_brand_image(site, path="/brand.png"):
    """Has the same `__name__` as the strategy in `plugins`."""
    yield path


def make_path_strategy(path):
    return lambda site: [path]


@dataclass(frozen=True)
class PathStrategy:
    path: str

    def __call__(self, site):
        yield self.path


def compute_digests():
    strategies = [
        *(find_brand_image, plugins.find_brand_image),
        *(lambda site: ["/a"], lambda site: ["/b"]),
        *(make_path_strategy("/a"), make_path_strategy("/b")),
        *(partial(find_brand_image, path="/a"), partial(find_brand_image, path="/b")),
        *(
            PathStrategy("/a"),
            PathStrategy("/b"),
            PathStrategy("/a").__call__,
            PathStrategy("/b").__call__,
        ),
    ]
    return [Options.parse({"strategies": [strategy]}).settings_digest for strategy in strategies]
