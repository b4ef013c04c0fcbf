"""Connectivity probes, against a resolver that drops the queries above its quota."""

import asyncio
from types import SimpleNamespace

import pytest

from faviconcrawl.http import probes
from faviconcrawl.http.flow.connectivity import Connectivity, ProbeRequest, evaluate_probes


@pytest.mark.parametrize("quota", range(8))
def test_rate_limited_resolver_is_detected_with_any_remaining_quota(monkeypatch, quota):
    answers = iter(range(quota))

    async def probe_name(name):
        return next(answers, None) is not None or await asyncio.Event().wait()

    resolver = SimpleNamespace(probe_name=probe_name, close=lambda: None)
    monkeypatch.setattr(probes, "Resolver", lambda servers: resolver)
    monkeypatch.setattr(probes, "_LOST_QUERY_SECONDS", 0.05)
    resolved = SimpleNamespace(resolved_names=["a.test", "b.test", "c.test"])
    transport = SimpleNamespace(
        router=SimpleNamespace(resolver=resolved, proxies=None),
        concurrency=SimpleNamespace(can_decrease=True),
    )
    options = SimpleNamespace(dns_servers=(), timeout=0.05)
    client = SimpleNamespace(options=options, transport=transport)
    request = ProbeRequest([], ["x.test", "y.test", "z.test"])
    result = asyncio.run(probes.run_probes(client, request))
    assert evaluate_probes(result) is not Connectivity.UP
