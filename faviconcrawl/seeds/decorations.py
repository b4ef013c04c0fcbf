"""Extracting sites from the output of other tools: scanners, hosts files and block lists."""

import re

from faviconcrawl.core import urls
from faviconcrawl.seeds.columns import is_site

_BULLET = re.compile(r"^(?:[-*+•]|\d+[.)]|\[[^\s\]]{1,8}\])\s+")
# Each alternative captures the site in its only group.
_WRAPPERS = re.compile(
    r"\[[^\]]*\]\((\S+)\)"  # Markdown
    r"|<([^\s<>]+)>"
    r"|\|\|([^\s^/]+)\^"  # Adblock
    r"|(?:address|server|local)=/([^\s/]+)/"  # dnsmasq
)
_WILDCARD = re.compile(r"^(https?://)?\*?\.(?=\w)", re.I)
_DEFANGED_SCHEME = re.compile(r"^hxxp(s?)(?:://|\[://\]|\[:\]//)", re.I)
_URL_SEPARATOR = re.compile(r"[\s,;|](?=https?://)", re.I)
_HOST_ALIAS = re.compile(r"[a-z0-9_-]+|[\w-]+(?:\.[\w-]+)+\.?")
_DEFAULT_HOST_NAME = re.compile(
    r"local|localhost\d?(?:\.localdomain\d?)?|broadcasthost|ip6-\w+", re.I
)


def extract_sites(entry: str, *, is_line: bool) -> list[str]:
    """Return the sites that `entry` names, or `[entry]` if it names none.

    Text after a space is an annotation in a line. In a cell or a link it may be part of the path.
    """
    if (names := parse_hosts_line(entry)) is not None:
        return names
    text = _BULLET.sub("", entry)
    if wrapped := _WRAPPERS.match(text):
        text = wrapped[wrapped.lastindex or 0]
    text = _DEFANGED_SCHEME.sub(r"http\1://", text).replace("[.]", ".")
    if "?" not in text:  # A query can contain URLs.
        parts = [part.strip(" \t\r\n,;|") for part in _URL_SEPARATOR.split(text)]
        if len(parts) > 1 and all(is_site(part) and " " not in part for part in parts):
            return parts
    words = [_WILDCARD.sub(r"\1", word).rstrip(":") for word in text.split()]
    if not (words and is_site(words[0])):
        return [entry]
    has_uniform_scheme = len({"://" in word for word in words}) == 1
    are_names = (is_site(word) and not urls.parse_address(word) for word in words[1:])
    if has_uniform_scheme and all(are_names):
        return words
    return [text if not is_line and is_site(text) else words[0].rstrip(",;")]


def parse_hosts_line(line: str) -> list[str] | None:
    """Return the names in a line of a hosts file, except defaults such as `localhost`."""
    address, *names = line.partition("#")[0].split() or [""]
    has_names = names and all(map(_HOST_ALIAS.fullmatch, names))
    if not (has_names and urls.parse_address(f"[{address}]")):
        return None
    if all(name.isdecimal() for name in names):  # a port or a status code
        return None
    # A second single label is a short alias or, in `address user password`, a secret.
    names[1:] = [name for name in names[1:] if "." in name]
    return [name for name in names if not _DEFAULT_HOST_NAME.fullmatch(name) and name != address]
