"""Hosting for `--crowded`: shared servers with rate limits, varied latency and Crawl-delay.

The weights and limits are chosen so that, with 3,000 sites, no server needs more than about
25 seconds to serve its sites to a crawler that respects its limit.
"""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class SharedServer:
    """An IP address that serves many sites. A limit of 0 means unlimited."""

    address: str
    max_concurrent_requests: int = 0
    max_requests_per_second: int = 0  # A burst of one second's requests is also allowed.
    rejection_status: int = 429  # HTTP status of a request that exceeds a limit.
    retry_after_seconds: int = 0


# Percentage of the sites on shared hosting that each server has.
SERVER_WEIGHTS = {
    SharedServer("127.251.0.1"): 35,
    SharedServer("127.251.0.2"): 25,
    SharedServer("127.251.0.3", max_concurrent_requests=12): 15,
    SharedServer("127.251.0.4", max_concurrent_requests=4): 5,
    SharedServer("127.251.0.5", max_requests_per_second=40, retry_after_seconds=2): 12,
    SharedServer(
        "127.251.0.6", max_requests_per_second=30, rejection_status=503, retry_after_seconds=5
    ): 8,
}
RATE_LIMITED_CDN_HOST = "static.limited-cdn.test"
RATE_LIMITED_CDN = SharedServer("127.251.0.7", max_requests_per_second=20, retry_after_seconds=1)
SHARED_SERVERS = [*SERVER_WEIGHTS, RATE_LIMITED_CDN]

# Multiplier of the round-trip time -> percentage of the sites with a dedicated address.
LATENCY_WEIGHTS = {0.4: 25, 1.0: 40, 2.0: 22, 4.0: 10, 10.0: 3}

# The DNS outage starts once this fraction of the sites has been queried.
OUTAGE_START_FRACTION = 0.4
DEFAULT_OUTAGE_SECONDS = 10


@dataclass(frozen=True)
class HostingConfig:
    """How one site is hosted. Without `--crowded`, every site has the defaults."""

    address: str | None = None  # None means a dedicated address.
    cdn_host: str | None = None
    latency_multiplier: float = 1.0
    crawl_delay_seconds: int = 0


def generate_crowded_configs(site_count: int, random_seed: int) -> list[HostingConfig]:
    # A separate generator keeps pages and icons the same as without --crowded for this seed.
    rng = random.Random(f"hosting {random_seed}")
    return [
        _generate_config(rng, is_in_first_half=index < site_count / 2)
        for index in range(site_count)
    ]


def _generate_config(rng: random.Random, *, is_in_first_half: bool) -> HostingConfig:
    cdn_host = RATE_LIMITED_CDN_HOST if rng.random() < 0.15 else None
    # With a long delay at the end of the list, the run time would measure only that one site.
    delays = (1, 1, 2, 5, 10) if is_in_first_half else (1, 1, 2, 5)
    crawl_delay_seconds = rng.choice(delays) if rng.random() < 0.03 else 0
    if rng.random() < 1 / 3:
        [server] = rng.choices(list(SERVER_WEIGHTS), list(SERVER_WEIGHTS.values()))
        return HostingConfig(server.address, cdn_host, crawl_delay_seconds=crawl_delay_seconds)
    [latency_multiplier] = rng.choices(list(LATENCY_WEIGHTS), list(LATENCY_WEIGHTS.values()))
    return HostingConfig(None, cdn_host, latency_multiplier, crawl_delay_seconds)
