"""Extracting icon declarations and redirects from an HTML page."""

import re
from collections import Counter
from urllib.parse import quote

import frostwork
from lxml import etree
from w3lib.encoding import resolve_encoding

# Lazy, because only custom strategies need it.
lazy from parsel import Selector

from faviconcrawl.core import limits, urls
from faviconcrawl.core.visits import Candidate, Page, Role
from faviconcrawl.parsers.feed import normalize_title, read_feed
from faviconcrawl.parsers.sizes import estimate_size
from faviconcrawl.parsers.stubs import find_stub_target

# Finds <link, <meta or <base, except for the stylesheets and microdata that many bodies have.
# Character classes scan twice as fast as an alternation.
_DECLARATION_START = re.compile(
    rb"<[LlMmBb][IiEeAa][NnTtSs][KkAaEe]"
    rb"""(?! rel=["']stylesheet["']| itemprop="\w+" (?:content|href)="[^"<]*" ?/?>)"""
)
_DECLARATION_SELECTOR = (
    "link[rel*=icon i], link[rel*=android-chrome i], link[rel*=manifest i], base[href], "
    "meta[name*=image i], meta[property*=image i], meta[http-equiv=refresh i]"
)
_INERT_SELECTOR = (
    "template link, template meta, template base, svg link, svg base, "
    "noscript meta[http-equiv=refresh i]"
)
_EXTRACTOR = frostwork.Page()
_EXTRACTOR.field_all("tags", _DECLARATION_SELECTOR).field_all("inert", _INERT_SELECTOR)
_EXTRACTOR.field_all("titles", "title").field_all("inert_titles", "svg title, template title")
_MAX_TAGS = 20 * limits.MAX_CANDIDATES
_PARSER = etree.HTMLParser(encoding="utf-8", huge_tree=True)

_SOCIAL_SOURCES = {
    "og:image": "og:image",
    "og:image:url": "og:image",
    "og:image:secure_url": "og:image",
    "twitter:image": "twitter:image",
    "twitter:image:src": "twitter:image",
}
_REFRESH = re.compile(
    r"\s*(\d{0,9})[\d.]*(?<=[\d.])(?:\s*[;,]\s*|\s+)(?:url\s*=\s*)?(.+)", re.I | re.S
)
_COLOR_SCHEME = re.compile(r"(\bnot\b[^,]{0,40}?)?prefers-color-scheme\s*:\s*(dark|light)")


def read_page(
    body: bytes, url: str, charset: str | None = None, refresh: str | None = None
) -> Page:
    """Parse a page or a feed. `charset` and `refresh` come from the response headers."""
    if feed := read_feed(body, url):
        return feed
    encoding = frostwork.detect_encoding(body, charset, url=url)
    elements = _extract_declarations(body, encoding)
    href = next((item.get("href") for item in elements if item.tag == "base"), None)
    base = urls.resolve_url(url, href) if href else url
    if base is None or base.startswith(("data:", "javascript:")):
        base = url

    def resolve_url(reference: str | None) -> str | None:
        if not reference or not reference.strip():
            return None
        return urls.resolve_url(base, _encode_query(reference, encoding))

    title = manifest = None
    icons, social = [], []
    refreshes = [refresh] if refresh else []
    for element in elements:
        get = element.get
        if element.tag == "title":
            title = normalize_title(element.text)
        elif element.tag == "link" and (target := resolve_url(get("href"))):
            rel_tokens = get("rel", "").lower().replace(",", " ").split()
            if "manifest" in rel_tokens:
                manifest = manifest or target
            if (source := _get_link_source(rel_tokens)) and target != "data:,":
                size = estimate_size(target, get("sizes"), get("type"), source)
                role = Role.MASK if source == "mask-icon" else _get_media_role(get("media"))
                icons.append(Candidate(target, source, size, role=role))
        elif element.tag == "meta" and get("http-equiv", "").lower() == "refresh":
            refreshes.append(get("content", ""))
        elif element.tag == "meta":
            name = (get("property") or get("name") or "").strip().lower()
            if name in _SOCIAL_SOURCES and (target := resolve_url(get("content"))):
                social.append(Candidate(target, _SOCIAL_SOURCES[name], role=Role.SOCIAL))
            elif name == "msapplication-tileimage" and (target := resolve_url(get("content"))):
                icons.append(Candidate(target, "tile", estimate_size(target, source="tile")))
    social.sort(key=lambda candidate: candidate.source)
    # A delayed refresh on a page that declares icons is not treated as a redirect.
    redirect_url = _find_refresh_target(refreshes, max_delay_seconds=1 if icons else 10)
    if not (redirect_url or icons or manifest):
        redirect_url = find_stub_target(body, _get_codec(encoding))
    return Page(title, icons, social, manifest, resolve_url(redirect_url))


def build_selector(body: bytes, url: str, charset: str | None = None) -> Selector:
    """Parse the whole document, for strategies that need more than its declarations."""
    codec = _get_codec(frostwork.detect_encoding(body, charset, url=url))
    return Selector(body.decode(codec, "replace"), type="html", base_url=url)


def _get_codec(encoding: str) -> str:
    return resolve_encoding(encoding) or "utf-8"


def _extract_declarations(body: bytes, encoding: str) -> list[etree._Element]:
    """Return the declaring tags. Extract them first, as lxml loses links in broken markup."""
    end = body.find(b"</head>")
    if end > 0 and not _DECLARATION_START.search(body, end):
        body = body[:end]
    fields = _EXTRACTOR.extract(body, encoding)
    tags = _remove_tags(fields.get_all("tags"), fields.get_all("inert"))[:_MAX_TAGS]
    title = _remove_tags(fields.get_all("titles"), fields.get_all("inert_titles"))[:1]
    markup = "".join(["<html>", *tags, *title]).replace("\0", "")
    return list(etree.fromstring(markup.encode(), _PARSER).iter("base", "link", "meta", "title"))


def _remove_tags(tags: list[str], excluded: list[str]) -> list[str]:
    if not excluded:
        return tags
    remaining = Counter(tags) - Counter(excluded)
    return [tag for tag in tags if tag in remaining]


def _get_link_source(rel_tokens: list[str]) -> str | None:
    if "mask-icon" in rel_tokens:
        return "mask-icon"
    if "apple-touch-icon" in rel_tokens or "apple-touch-icon-precomposed" in rel_tokens:
        return "apple-touch-icon"
    if "icon" in rel_tokens:
        return "icon"
    if any(word.startswith("android-chrome") for word in rel_tokens):
        return "android-chrome"
    return "fluid-icon" if "fluid-icon" in rel_tokens else None


def _get_media_role(media: str | None) -> Role:
    """Return the role for a media query. Naming both colour schemes, or neither, is ordinary."""
    if not media:
        return Role.ORDINARY
    roles = {
        Role.DARK if (scheme == "dark") != bool(negation) else Role.LIGHT
        for negation, scheme in _COLOR_SCHEME.findall(media.lower())
    }
    return roles.pop() if len(roles) == 1 else Role.ORDINARY


def _encode_query(reference: str, encoding: str) -> str:
    """Percent-encode the query in the page's encoding, as browsers do. The rest is UTF-8."""
    if reference.isascii() or encoding.startswith("UTF") or reference.startswith("data:"):
        return reference
    path, mark, query = reference.partition("?")
    ascii_ = bytes(range(128))
    return path + mark + quote(query, ascii_, resolve_encoding(encoding), "xmlcharrefreplace")


def _find_refresh_target(contents: list[str], max_delay_seconds: int) -> str | None:
    for content in contents:
        match = _REFRESH.match(content[: limits.MAX_URL_CHARACTERS])
        if match and int(match[1] or 0) <= max_delay_seconds:
            target = match[2].strip()
            return target[1:].partition(target[0])[0] if target[:1] in ("'", '"') else target
    return None
