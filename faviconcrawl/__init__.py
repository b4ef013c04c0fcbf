"""Find, validate and store the icons of websites. See docs/library.md."""

import logging

from faviconcrawl.core.version import __version__

# Lazy, so that each command and helper process loads only what it needs.
lazy from faviconcrawl.api import Candidate, Finder, Site, find, find_async, find_many
lazy from faviconcrawl.lookup.dataset import Dataset
lazy from faviconcrawl.lookup.results import FoundIcon, Result

__all__ = [
    "Candidate",
    "Dataset",
    "Finder",
    "FoundIcon",
    "Result",
    "Site",
    "__version__",
    "find",
    "find_async",
    "find_many",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
