"""Labels for known icons: template and server defaults, and the user's label files."""

import tomllib
from functools import cache
from importlib.resources import files as package_files
from pathlib import Path
from typing import NamedTuple

# Lazy, because most runs have no label file and do not need its parsers.
lazy from faviconcrawl.discovery.fingerprints import read_fingerprints


class Labels:
    """A lookup of labels by hash. Raises InputError if one of `files` is invalid."""

    def __init__(self, files: tuple[Path, ...] = ()) -> None:
        self._names: dict[str | int, str] = {}
        for file in files:
            for digest, name in read_fingerprints(file):
                self._names.setdefault(digest, name)

    def find_label(self, md5: str, mmh3: int) -> str | None:
        """Return the icon's label. The user's files take precedence over built-in labels."""
        if name := self._names.get(md5) or self._names.get(mmh3):
            return name
        project = _load_default_icons().get(md5)
        return project.name if project else None


def is_default_icon(md5: str, host: str | None = None) -> bool:
    """Return whether the icon is a template or server default, which does not identify a site.

    Return False if `host` belongs to the project itself, where the same file is the real logo.
    """
    if (project := _load_default_icons().get(md5)) is None:
        return False
    return not any(f".{host}".rstrip(".").endswith(f".{domain}") for domain in project.domains)


class _Project(NamedTuple):
    name: str
    domains: list[str]


@cache
def _load_default_icons() -> dict[str, _Project]:
    text = (package_files("faviconcrawl.discovery") / "default_icons.toml").read_text("utf-8")
    return {
        md5: _Project(name, project["domains"])
        for name, project in tomllib.loads(text).items()
        for md5 in project["icons"]
    }
