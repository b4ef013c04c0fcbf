"""Extracting the icon and the site URL from an RSS, Atom or JSON feed."""

import re

from lxml import etree

from faviconcrawl.core import limits, urls
from faviconcrawl.core.visits import Candidate, Page, Role
from faviconcrawl.parsers.manifest import get_string_members, parse_json_object
from faviconcrawl.parsers.sizes import estimate_size

type References = list[str | None]

_FEED_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*+(?:(?P<json>\{)|"
    rb"(?>(?:<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\]\s*)?>)\s*)*+"
    rb"<(?:rss|(?:\w+:)?feed|rdf:RDF)[\s>])",
    re.S,
)
_BARE_HOST = re.compile(r"\s*((?:[\w-]+\.)+[\w-]+)(?:[:/]|\s*$)")
_MAX_PROLOG_BYTES = 4096
_MAX_XML_BYTES = 512 * 1024  # Feed metadata precedes the entries, which can be many.
_PARSER = etree.XMLParser(recover=True, resolve_entities=False, no_network=True)


def read_feed(body: bytes, url: str) -> Page | None:
    """Parse a feed. Return None if `body` is not one."""
    if not (start := _FEED_START.match(body, 0, _MAX_PROLOG_BYTES)):
        return None
    return _parse_json_feed(body, url) if start["json"] else _parse_xml_feed(body, url)


def normalize_title(text: str | None) -> str | None:
    return " ".join((text or "").split())[: limits.MAX_TITLE_CHARACTERS] or None


def _parse_json_feed(body: bytes, url: str) -> Page | None:
    feed = get_string_members(parse_json_object(body)) if b"jsonfeed.org" in body else {}
    if "jsonfeed.org/version/" not in feed.get("version", ""):
        return None
    icons = [feed.get("icon"), feed.get("favicon")]
    return _build_page(url, feed.get("title"), [feed.get("home_page_url")], icons, banners=[])


def _parse_xml_feed(body: bytes, url: str) -> Page | None:
    try:
        # Many feeds have a blank line before the XML declaration, and readers accept them.
        root = etree.fromstring(body[:_MAX_XML_BYTES].lstrip(), _PARSER, base_url=url)
    except etree.XMLSyntaxError:
        return None
    if root is None:
        return None
    channel = root.find("{*}channel")
    feed = root if channel is None else channel
    sites = [
        link.get("href", link.text)
        for link in feed.iterfind("{*}link")
        if link.get("rel", "alternate") == "alternate" and "html" in link.get("type", "html")
    ]
    # RSS's <image> and Atom's <logo> are meant to be wide. A podcast's cover has an href.
    images = [*feed.iterfind("{*}image"), *root.iterfind("{*}image")]
    banners = [image.get("href") or image.findtext("{*}url") for image in images]
    banners.append(feed.findtext("{*}logo"))
    base = urls.resolve_url(url, feed.base or url) or url
    return _build_page(base, feed.findtext("{*}title"), sites, [feed.findtext("{*}icon")], banners)


def _add_missing_scheme(site: str | None) -> str | None:
    """Add https to a bare host such as `www.example.com`, which would resolve as a path."""
    host = _BARE_HOST.match(site or "")
    is_host = host and (host[1].startswith("www.") or not urls.is_local(host[1].lower()))
    return f"https://{site.strip()}" if site and is_host else site


def _build_page(
    base: str, title: str | None, sites: References, icons: References, banners: References
) -> Page:
    def resolve_all(references: References) -> list[str]:
        non_empty = (text for text in references if text and text.strip())
        return [url for text in non_empty if (url := urls.resolve_url(base, text))]

    images = [Candidate(url, "feed", estimate_size(url)) for url in resolve_all(icons)]
    images += [Candidate(url, "feed", role=Role.SOCIAL) for url in resolve_all(banners)]
    site = next(filter(urls.is_http_url, resolve_all([*map(_add_missing_scheme, sites)])), None)
    return Page(normalize_title(title), feed_icons=images, feed_site=site)
