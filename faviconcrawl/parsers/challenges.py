"""Detecting the bot challenges and block pages that firewalls return instead of a site.

A signature must be absent from the pages that a firewall lets through. That rules out the `cf-ray`
and `x-iinfo` headers, and the scripts that Cloudflare and Imperva add to ordinary pages.
"""

import html
import re
from typing import NamedTuple


class ChallengeSignature(NamedTuple):
    """A vendor's signatures. A match on any one field identifies the challenge."""

    vendor: str
    header: bytes | None = None  # its name, in lower case
    title: str | None = None  # a pattern for the whole title
    markup: tuple[bytes, ...] = ()  # found in tags or scripts, not in the visible text
    url: str | None = None  # a pattern for the URL that the challenge redirects to


CHALLENGE_SIGNATURES = (
    ChallengeSignature(
        "Akamai", markup=(b"/_sec/cp_challenge/", b"/_sec/verify?"), url=r"[?&;]bm-verify="
    ),
    ChallengeSignature("Alibaba", url=r"/punish\?x5secdata="),
    ChallengeSignature("Amazon", markup=(b'action="/errors/validateCaptcha"',)),
    ChallengeSignature(
        "Anubis",
        title=r"Making sure you're not a bot!",
        markup=(b'id="anubis_challenge"',),
        url=r"/\.within\.website/(?:\?redir=|x/cmd/anubis/api/)",
    ),
    ChallengeSignature("AWS WAF", header=b"x-amzn-waf-action", markup=(b"window.gokuProps",)),
    ChallengeSignature(
        "Cloudflare",
        header=b"cf-mitigated",
        title=r"Just a moment(?:\.\.\.|…)|Attention Required! \| Cloudflare",
        markup=(b"_cf_chl_opt",),
        url=r"[?&;]__cf_chl_\w*tk_*=",
    ),
    ChallengeSignature(
        "DataDome",
        header=b"x-dd-b",
        # Ordinary pages name the bare host, to preconnect or in their content security policy.
        markup=tuple(
            b".captcha-delivery.com/" + path
            for path in (b"c.js", b"i.js", b"captcha/", b"interstitial/")
        ),
    ),
    ChallengeSignature("DDoS-Guard", title=r"DDoS-Guard", markup=(b"/ddos-guard/js-challenge",)),
    ChallengeSignature(
        "F5", title=r"Request Rejected", markup=(b"page content.<br/>Your support ID is",)
    ),
    ChallengeSignature("Fastly", title=r"Client Challenge"),
    ChallengeSignature(
        "HUMAN", title=r"Access to this page has been denied\.?", markup=(b'id="px-captcha"',)
    ),
    ChallengeSignature(
        "Imperva",
        title=r"Pardon Our Interruption",
        # Ordinary pages load /_Incapsula_Resource?SWJIYLWA=719d…, which is left out on purpose.
        markup=(
            b"/_Incapsula_Resource?SWJIYLWA=5074a744e2e3d891",
            b"/_Incapsula_Resource?SWUDNSAI=",
            b"/_Incapsula_Resource?CWUDNSAI=",
        ),
    ),
    ChallengeSignature(
        "Imunify360", title=r"One moment, please(?:\.\.\.|…)", markup=(b'id="wsidchk-form"',)
    ),
    ChallengeSignature("LiteSpeed", title=r"Bot Verification", markup=(b'id="lsrecaptcha-form"',)),
    ChallengeSignature("nginx testcookie", markup=(b"toHex(slowAES.decrypt(",)),
    ChallengeSignature(
        "Radware", title=r"Radware (?:Bot Manager|Captcha).*", url=r"//validate\.perfdrive\.com/"
    ),
    ChallengeSignature(
        "SiteGround",
        header=b"sg-captcha",
        title=r"Robot Challenge Screen",
        url=r"/\.well-known/sgcaptcha/",
    ),
    ChallengeSignature(
        "Sucuri", title=r"Sucuri WebSite Firewall - .*", markup=(b"sucuri_cloudproxy_js",)
    ),
    ChallengeSignature("Vercel", header=b"x-vercel-mitigated", title=r"Vercel Security Checkpoint"),
    ChallengeSignature(
        "a firewall", title=r"Checking your browser(?: before .*| - reCAPTCHA|[ .…]*)"
    ),
)

_MAX_BODY_BYTES = 512 * 1024
_MAX_MARKUP_BYTES = 32 * 1024
_MAX_TITLE_OFFSET_BYTES = 64 * 1024
# A challenge page has a few sentences. An article that mentions one has more.
_MAX_TEXT_CHARACTERS = 2000

_VENDORS_BY_HEADER = {each.header: each.vendor for each in CHALLENGE_SIGNATURES if each.header}
_TITLES = [
    (re.compile(each.title, re.I), each.vendor) for each in CHALLENGE_SIGNATURES if each.title
]
_ANY_TITLE = re.compile("|".join(each.title for each in CHALLENGE_SIGNATURES if each.title), re.I)
_URLS = [(re.compile(each.url), each.vendor) for each in CHALLENGE_SIGNATURES if each.url]
_MARKUP = [(marker, each.vendor) for each in CHALLENGE_SIGNATURES for marker in each.markup]
_TITLE = re.compile(rb"<title[^<>]{0,200}>([^<]{0,200})", re.I)
_REFRESH = re.compile(rb"<meta\s(?=[^<>]*refresh)[^<>]*", re.I)
_INVISIBLE = re.compile(rb"<(script|style|noscript)\b.*?(?:</\1|\Z)[^>]*>?|<[^>]*>?", re.I | re.S)


def has_challenge_header(headers: dict[bytes, list[bytes]]) -> bool:
    """Return whether `headers`, keyed by lower-case name, identify a challenge."""
    return not _VENDORS_BY_HEADER.keys().isdisjoint(headers)


def find_vendor_by_url(url: str) -> str | None:
    """Return the vendor of a challenge URL. Such a URL contains a token and is not followed."""
    return next((vendor for pattern, vendor in _URLS if pattern.search(url)), None)


def find_vendor_by_response(headers: dict[bytes, list[bytes]], body: bytes) -> str | None:
    """Return the vendor of a challenge response. The status is ignored, as it can be 200."""
    if has_challenge_header(headers):
        return next(vendor for name, vendor in _VENDORS_BY_HEADER.items() if name in headers)
    if len(body) > _MAX_BODY_BYTES:
        return None
    vendor = _find_vendor_by_title(body) or _find_vendor_by_markup(body)
    return vendor if vendor and len(extract_visible_text(body)) <= _MAX_TEXT_CHARACTERS else None


def extract_visible_text(body: bytes) -> bytes:
    """Return approximately the text that a browser would display, including the title."""
    return b" ".join(_INVISIBLE.sub(b" ", body).split())


def _find_vendor_by_title(body: bytes) -> str | None:
    if not (match := _TITLE.search(body, 0, _MAX_TITLE_OFFSET_BYTES)):
        return None
    title = html.unescape(match[1].decode(errors="replace")).strip()
    if not _ANY_TITLE.fullmatch(title):
        return None
    return next(vendor for pattern, vendor in _TITLES if pattern.fullmatch(title))


def _find_vendor_by_markup(body: bytes) -> str | None:
    if len(body) > _MAX_MARKUP_BYTES:
        return None
    for marker, vendor in _MARKUP:
        if marker in body and marker not in extract_visible_text(body):
            return vendor
    refresh = _REFRESH.search(body)
    return find_vendor_by_url(refresh[0].decode("latin-1")) if refresh else None
