"""Inferring, from many visits that fail in one way, what is probably wrong on our side."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause, Status
from faviconcrawl.core.rows import Row

_CLOCK = "this machine's clock: {} have a certificate that is expired or not yet valid"
_INTERCEPTOR = "a portal, a filter or the resolver: {} were intercepted"
_NETWORK = "the network or a firewall: {} could not be reached in time"
_TEXT_BY_STATUS = {
    Status.DNS_ERROR: "the resolver: {} have a name that does not resolve",
    Status.ADDRESS_REFUSED: "a filtering resolver: {} resolve to an address that is refused",
    Status.INTERNAL_ERROR: "this machine's resolver, proxy or sockets: {} have an internal_error",
    Status.TLS_ERROR: "the trusted certificates, or a proxy that opens TLS: {} have a tls_error",
    Status.CONNECT_ERROR: _NETWORK,
    Status.TIMEOUT: _NETWORK,
    Status.BLOCKED: "a filter, or a ban on this address: {} are blocked",
    Status.HTTP_ERROR: "a proxy or a filter: {} answer with an HTTP error",
    Status.ROBOTS: "a filter, or a ban on this crawler: {} disallow it in robots.txt",
}
_ONE_PAGE = "one page everywhere, such as a portal's or a filter's: {} show the same "


class Diagnosis(NamedTuple):
    text: str  # with its evidence, to follow "The likeliest cause is"
    fraction: float


def diagnose_failures(rows: Iterable[Row]) -> Diagnosis | None:
    """Only the first row of each host counts."""
    counts: Counter[str] = Counter()
    # By domain, because many seeds of one site rightly look the same.
    domains_by_content: defaultdict[tuple[str, object], set[str]] = defaultdict(set)
    hosts: set[str] = set()
    for row in rows:
        if (host := urls.split_url(row.url).host if row.url else row.seed) in hosts:
            continue
        hosts.add(host)
        domain = urls.get_registrable_domain(host)
        if row.cause is Cause.INTERCEPTED:
            counts[_INTERCEPTOR] += 1
        elif row.cause in (Cause.CERTIFICATE_EXPIRED, Cause.CERTIFICATE_NOT_YET_VALID):
            counts[_CLOCK] += 1
        elif row.status in _TEXT_BY_STATUS:
            counts[_TEXT_BY_STATUS[row.status]] += 1
        elif row.status is Status.OK and row.icon:
            domains_by_content["icon", row.icon.sha256].add(domain)
        elif row.status is Status.NO_ICON:
            domains_by_content["page, without an icon", (row.page_status, row.title)].add(domain)
    for (content, _), domains in domains_by_content.items():
        counts[_ONE_PAGE + content] = max(counts[_ONE_PAGE + content], len(domains))
    if not counts:
        return None
    [(text, count)] = counts.most_common(1)
    fraction = count / len(hosts)
    return Diagnosis(text.format(f"{fraction:.0%} of them"), fraction)
