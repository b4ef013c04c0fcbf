"""Test the benchmark's scoring, its rate-limited servers and one small comparison."""

import json
import os
import re
import shutil
import subprocess
import sys
from ast import literal_eval
from types import SimpleNamespace

import pytest

from bench import access_log, dns, hosting
from bench.metrics import score_report
from tests.support.commands import run


def can_create_namespaces():
    has_tools = os.geteuid() == 0 and all(map(shutil.which, ("nginx", "nft", "ip", "unshare")))
    return (
        has_tools
        and subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode == 0
    )


requires_namespaces = pytest.mark.skipif(
    not can_create_namespaces(), reason="the simulated web requires root, nginx and nftables"
)


def test_score_counts_only_expected_icon_or_expected_absence(tmp_path):
    specs = {name: {"right": ["a"]} for name in ("correct", "wrong", "empty", "absent")}
    specs["dead"] = {"right": []}
    selections = [
        ("correct", "a"),
        ("correct", "a"),
        ("wrong", "b"),
        ("empty", None),
        ("dead", None),
    ]
    rows = [{"seed": seed, "icon": digest and {"sha256": digest}} for seed, digest in selections]
    (tmp_path / "report.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert score_report(tmp_path / "report.jsonl", specs) == {"rows": 5, "right_pct": 40}


@requires_namespaces
def test_compare_scores_faviconcrawl_and_peer():
    result = run(
        "python",
        "-m",
        "bench",
        "compare",
        "--sites=20",
        "--rounds=1",
        "--rtt-ms=1",
        "--peer=idle=sleep 0.3",
        "--second-night",
        "--set=ROBOTSTXT_OBEY=False",
    )
    assert re.search(r"right_pct +100.00 +0.00", result.stdout), result.stdout + result.stderr
    # A first run transfers about 50 KB per site.
    assert float(re.search(r"kb_per_site +(\S+)", result.stdout)[1]) < 5


def test_politeness_metrics_count_concurrency_rejections_and_delay_violations(tmp_path):
    (tmp_path / "log").write_text(
        "10.000 1.000 127.1.0.1 a.test 200 9 1 /robots.txt\n"
        "11.000 1.000 127.1.0.1 a.test 200 9 2 /\n"
        "11.500 1.000 127.1.0.1 a.test 429 9 1 /too soon\n"
        "13.000 0.500 127.1.0.1 a.test 200 9 2 /in-time\n"
        "12.000 3.000 127.1.0.1 b.test 503 9 1 /\n"
        "12.000 3.000 127.1.0.2 c.test 200 9 1 /\n"
    )
    metrics = access_log.compute_politeness_metrics(
        access_log.read_requests(tmp_path / "log"), {"a.test": {"crawl_delay": 2}}
    )
    assert metrics == {
        "most_at_one_address": 3,
        "most_at_one_host": 2,
        "refusals": 2,
        "crawl_delays_broken": 1,
    }


def test_dns_outage_starts_after_threshold_and_ends_after_duration(monkeypatch):
    now = 0
    monkeypatch.setattr(dns, "time", SimpleNamespace(monotonic=lambda: now))
    resolver = dns.OutageResolver(lambda name: "127.1.0.1", site_threshold=2, duration_seconds=10)
    answers = list(map(resolver, ["a.test", "www.a.test", "b.test", "c.test", "a.test"]))
    assert answers == ["127.1.0.1"] * 3 + [dns.SERVFAIL] * 2
    now = 11
    assert resolver("d.test") == "127.1.0.1"


BURST_CLIENT_SCRIPT = """
import socket, sys
for address in sys.argv[1:]:
    connections = [socket.create_connection((address, 80)) for _ in range(100)]
    for connection in connections:
        connection.sendall(b"GET / HTTP/1.0\\r\\nHost: site0.test\\r\\n\\r\\n")
    print({(head[9:12], "Retry-After" in head) for head in (c.recv(999).decode() for c in connections)})
"""


@requires_namespaces
def test_shared_servers_reject_requests_over_their_limits(tmp_path):
    run("python", "-m", "bench", "build", str(tmp_path / "web"), "--sites=2", "--crowded")
    client_command = [
        sys.executable,
        "-c",
        BURST_CLIENT_SCRIPT,
        *(server.address for server in hosting.SHARED_SERVERS),
    ]
    result = run("python", "-m", "bench", "run", str(tmp_path / "web"), "--", *client_command)
    *client_lines, metrics_line = result.stdout.splitlines()
    for server, client_line in zip(hosting.SHARED_SERVERS, client_lines, strict=True):
        rejection = {(str(server.rejection_status), bool(server.retry_after_seconds))}
        is_limited = server.max_concurrent_requests or server.max_requests_per_second
        assert literal_eval(client_line) == {("301", False)} | (rejection if is_limited else set())
    assert json.loads(metrics_line)["refusals"] > 0
