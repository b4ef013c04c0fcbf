"""Compute server-side metrics from nginx's access log."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from bench.metrics import Metrics
from bench.sites import SiteSpec

LOG_FORMAT = (
    "$msec $request_time $server_addr $host $status $bytes_sent $connection_requests $request_uri"
)

# Two requests may arrive slightly closer together than the client sent them.
_JITTER_TOLERANCE_MS = 250


class LoggedRequest(NamedTuple):
    start_ms: int
    end_ms: int
    address: str
    host: str
    status: int
    bytes_sent: int
    opened_connection: bool
    path: str


def read_requests(log_path: Path) -> list[LoggedRequest]:
    requests = []
    for line in log_path.read_text(errors="replace").splitlines():
        end_time, duration, address, host, status, size, request_number, path = line.split(" ", 7)
        end_ms = round(1000 * float(end_time))
        start_ms = end_ms - round(1000 * float(duration))
        is_first = request_number == "1"
        requests.append(
            LoggedRequest(start_ms, end_ms, address, host, int(status), int(size), is_first, path)
        )
    return requests


def compute_load_metrics(requests: list[LoggedRequest], seed_count: int) -> Metrics:
    return {
        "requests_per_site": len(requests) / seed_count,
        "connections_per_site": sum(request.opened_connection for request in requests) / seed_count,
        "kb_per_site": sum(request.bytes_sent for request in requests) / 1000 / seed_count,
    }


def compute_politeness_metrics(
    requests: list[LoggedRequest], specs: dict[str, SiteSpec]
) -> Metrics:
    by_address, by_host = defaultdict(list), defaultdict(list)
    for request in requests:
        by_address[request.address].append(request)
        by_host[request.host].append(request)
    return {
        "most_at_one_address": max(map(_compute_peak_concurrency, by_address.values()), default=0),
        "most_at_one_host": max(map(_compute_peak_concurrency, by_host.values()), default=0),
        "refusals": sum(request.status in (429, 503) for request in requests),
        "crawl_delays_broken": sum(
            _count_crawl_delay_violations(host_requests, spec["crawl_delay"])
            for host, host_requests in by_host.items()
            if (spec := specs.get(host.removeprefix("www."))) and spec["crawl_delay"]
        ),
    }


def _compute_peak_concurrency(requests: list[LoggedRequest]) -> int:
    """Return the maximum number of overlapping requests.

    Within one millisecond, ends sort before starts, because an end is what permits the next start.
    """
    events = [(request.start_ms, 1) for request in requests]
    events += [(request.end_ms, -1) for request in requests]
    return max(accumulate(delta for _, delta in sorted(events)))


def _count_crawl_delay_violations(
    requests: Iterable[LoggedRequest], crawl_delay_seconds: int
) -> int:
    """Count the requests that start less than `crawl_delay_seconds` after the previous one.

    Ignore robots.txt, which must be fetched before the delay is known.
    """
    starts = sorted(request.start_ms for request in requests if request.path != "/robots.txt")
    min_interval_ms = 1000 * crawl_delay_seconds - _JITTER_TOLERANCE_MS
    return sum(current - previous < min_interval_ms for previous, current in pairwise(starts))
