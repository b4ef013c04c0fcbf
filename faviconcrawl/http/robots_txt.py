"""Parsing robots.txt for our user agent, with a cache that all visits share."""

import math
import re
from typing import NamedTuple

from cachebox import LRUCache
from protego import Protego

from faviconcrawl.core.options import Options
from faviconcrawl.core.single_flight import SingleFlight
from faviconcrawl.http.clocks import LoopClock
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.visit_context import VisitContext

RULES_TTL_SECONDS = 24 * 3600  # RFC 9309, section 2.4
_FAILURE_TTL_SECONDS = 60
# Counted in bytes of robots.txt. Parsed rules take about ten times as many.
_CACHE_BYTES = 4 * 1024 * 1024
_ENTRY_BYTES = 1024
_AGENT_LINE = re.compile(r"(?im)^[ \t]*user[ -]?agent[ \t]*[: ][ \t]*([\w-]+).*")
_IGNORED_TEXT = re.compile(r"(?im)#.*|^[ \t]*sitemap[ \t]*:.*")
_BROWSER_TOKEN = re.compile(
    r"mozilla|applewebkit|gecko|(?:headless)?chrom(?:e|ium)|crios|safari|firefox|fxios|version"
    r"|mobile|edg[ae]?|opr|opera"
)


class RobotsRules(NamedTuple):
    parsed: Protego | None = None
    crawl_delay: float = 0.0
    size: int = 0


class RobotsEntry(NamedTuple):
    """An origin's rules or the failure to fetch them, and what that request showed."""

    rules: RobotsRules
    failure: FetchError | None
    has_response: bool
    is_public: bool | None
    fetched_at: float


type _Key = tuple[str, bool]  # the origin, and whether the seed may reach private addresses


class RobotsCache:
    def __init__(self, options: Options, clock: LoopClock) -> None:
        self._clock = clock
        self._token = find_product_token(options.robots_user_agent or options.user_agent)
        self._entries: LRUCache[_Key, RobotsEntry] = LRUCache(
            _CACHE_BYTES, getsizeof=lambda _, entry: _ENTRY_BYTES + entry.rules.size
        )
        # Sites on one platform mostly have the same rules, which are then parsed once.
        self._rules_by_text: LRUCache[str, RobotsRules] = LRUCache(
            _CACHE_BYTES // 4, getsizeof=lambda _, rules: _ENTRY_BYTES + rules.size
        )
        self.fetches: SingleFlight[RobotsEntry] = SingleFlight()

    def get_entry(self, key: _Key, visit: VisitContext) -> RobotsEntry | None:
        if (entry := self._entries.get(key)) is None:
            return None
        if entry.failure and visit.is_repeat and entry.fetched_at < visit.started_at:
            return None
        ttl = _FAILURE_TTL_SECONDS if entry.failure else RULES_TTL_SECONDS
        return entry if self._clock.get_time() - entry.fetched_at < ttl else None

    def put_entry(self, key: _Key, entry: RobotsEntry) -> None:
        self._entries[key] = entry

    def clear_failures(self) -> None:
        for key in [key for key, entry in self._entries.items() if entry.failure]:
            del self._entries[key]

    def parse_rules(self, body: bytes) -> RobotsRules:
        text = "\n".join(body.decode("utf-8-sig", "replace").splitlines())
        if not (text := _IGNORED_TEXT.sub("", text).strip()):
            return RobotsRules()
        if (rules := self._rules_by_text.get(text)) is None:
            parsed = Protego.parse(_AGENT_LINE.sub(self._normalize_agent_line, text))
            delay = parsed.crawl_delay(self._token) or 0.0
            delay = delay if math.isfinite(delay) and delay > 0 else 0.0
            rules = self._rules_by_text[text] = RobotsRules(parsed, delay, len(body))
        return rules

    def is_allowed(self, rules: RobotsRules, url: str) -> bool:
        return rules.parsed is None or rules.parsed.can_fetch(url, self._token)

    def _normalize_agent_line(self, line: re.Match[str]) -> str:
        """Protego would take a group for `Favicon` to be ours; RFC 9309 matches whole tokens."""
        return f"User-agent: {self._token if line[1].lower() == self._token else '-other-'}"


def find_product_token(user_agent: str) -> str:
    """Return the crawler's own name in lower case: the first product that is not a browser's."""
    user_agent = user_agent.lower()
    tokens = re.findall(r"compatible; *([\w-]+)", user_agent)
    tokens += re.findall(r"(?:^|\s)([\w-]+)", re.sub(r"\([^)]*\)", " ", user_agent))
    # Some crawlers name themselves only in a comment: `(Linux; AcmeBot/1.0)`.
    tokens += re.findall(r"[(;] *([\w-]+)/\d", user_agent)
    own_tokens = [token for token in tokens if not _BROWSER_TOKEN.fullmatch(token)]
    return str(next(iter(own_tokens + tokens), "faviconcrawl"))
