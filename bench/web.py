"""Build a simulated web, and benchmark a command against it."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil

from bench import access_log, dns, hosting, nginx, sites
from bench.metrics import Metrics, measure_command, score_report

_IN_NAMESPACE_ENV_VAR = "SIMWEB_INSIDE"
_SO_RCVBUFFORCE = 33


def build_web(
    directory: Path,
    site_count: int,
    random_seed: int,
    *,
    has_dead_hosts: bool,
    is_crowded: bool = False,
    unresolvable_count: int = 0,
) -> None:
    """Generate the sites, the server configuration and the seed list in a new `directory`.

    Distribute `unresolvable_count` additional names that do not resolve evenly over the list.
    """
    directory.mkdir(parents=True)
    configs = (
        hosting.generate_crowded_configs(site_count, random_seed)
        if is_crowded
        else [hosting.HostingConfig()] * site_count
    )
    specs = sites.write_sites(directory, configs, random_seed, has_dead_hosts=has_dead_hosts)
    nginx.write_nginx_config(directory, specs, is_crowded=is_crowded)
    (directory / "truth.json").write_text(json.dumps(specs))
    with (directory / "sites.txt").open("w") as seeds_file:
        for index, domain in enumerate(specs):
            seeds_file.write(f"{domain}\n")
            seeds_file.writelines(
                f"gone{n}.test\n" for n in range(index, unresolvable_count, site_count)
            )


def enter_namespaces(directory: Path) -> None:
    """Re-execute this program in new network and mount namespaces, with only loopback."""
    if _IN_NAMESPACE_ENV_VAR not in os.environ:
        os.environ[_IN_NAMESPACE_ENV_VAR] = "1"
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.orig_argv[1:]])
    (directory / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    nft_rules = (
        "add table ip t; add chain ip t c { type filter hook input priority 0; }; "
        "add rule ip t c ip daddr 127.250.0.0/16 meta l4proto tcp reject with tcp reset"
    )
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "--bind", directory / "resolv.conf", "/etc/resolv.conf"], check=True)
    subprocess.run(["nft", nft_rules], check=True)
    os.environ["SSL_CERT_FILE"] = os.environ["REQUESTS_CA_BUNDLE"] = str(directory / "ca.pem")


async def run_benchmark(
    directory: Path,
    command: list[str],
    report_path: Path | None,
    *,
    rtt_seconds: float,
    timeout_seconds: float,
    outage_seconds: float | None,
) -> Metrics:
    """Serve the web in `directory`, run `command` against it and return the metrics.

    Call `enter_namespaces` first. If `outage_seconds` is None, only a crowded web has a DNS outage.
    """
    specs: dict[str, sites.SiteSpec] = json.loads((directory / "truth.json").read_text())
    (directory / "access.log").write_text("")
    nginx.write_delay_config(directory, rtt_seconds)
    resolver: dns.Resolver = partial(dns.resolve_name, specs=specs)
    if outage_seconds is None and any(spec["address"] for spec in specs.values()):
        outage_seconds = hosting.DEFAULT_OUTAGE_SECONDS
    if outage_seconds:
        site_threshold = int(hosting.OUTAGE_START_FRACTION * len(specs))
        resolver = dns.OutageResolver(resolver, site_threshold, outage_seconds)
    dns_server = dns.DnsServer(resolver, rtt_seconds)
    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(lambda: dns_server, ("127.0.0.1", 53))
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 24)
    with subprocess.Popen(["nginx", "-c", directory / "nginx.conf"]) as server:
        try:
            while server.poll() is None and not psutil.Process(server.pid).children():
                await asyncio.sleep(0.05)
            if server.returncode is not None:
                raise SystemExit(f"nginx did not start; see {directory}/error.log")
            started_at = time.monotonic()
            metrics = await measure_command(command, timeout_seconds)
        finally:
            server.send_signal(signal.SIGQUIT)
    requests = access_log.read_requests(directory / "access.log")
    seed_count = (directory / "sites.txt").read_text().count("\n")
    metrics |= {
        "first_query_s": max(0, dns_server.first_query_at - started_at),
        "sites_per_s": seed_count / metrics["wall_s"],
        "cpu_ms_per_site": 1000 * metrics["cpu_s"] / seed_count,
        "queries_per_site": dns_server.query_count / seed_count,
    }
    metrics |= access_log.compute_load_metrics(requests, seed_count)
    metrics |= access_log.compute_politeness_metrics(requests, specs)
    return metrics | (score_report(report_path, specs) if report_path else {})
