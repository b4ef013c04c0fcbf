"""A DNS server on loopback, so that no test queries a real resolver."""

import asyncio
import re
import struct
from ipaddress import ip_address

SILENCE, SERVFAIL, REFUSED = "silence", "servfail", "refused"
PROBE_NAME = re.compile(r"www\.(?:[0-9a-f]{20}\.example|zz--[0-9a-f]{20}\.com)")


class DnsServer(asyncio.DatagramProtocol):
    """`answers` maps a name to an address, or to a list of which each A query consumes one.

    `wildcard` answers for every other name. `queries` omits the names of interception probes.
    `get_failure()` may return SILENCE, SERVFAIL or REFUSED, which then overrides any answer.
    """

    def __init__(self):
        self.answers, self.ipv6, self.queries = {}, {}, []
        self.wildcard, self.probe_queries = None, []
        self.get_failure = lambda: None

    def connection_made(self, transport):
        self.transport = transport
        self.address = "{}:{}".format(*transport.get_extra_info("sockname"))

    def datagram_received(self, query, sender):
        labels, offset = [], 12
        while length := query[offset]:
            labels.append(query[offset + 1 : offset + 1 + length].decode().lower())
            offset += length + 1
        name, is_a_query = ".".join(labels), query[offset + 1 : offset + 3] == b"\0\1"
        if is_probe := PROBE_NAME.fullmatch(name):
            self.probe_queries.append(name)
        else:
            self.queries.append(name)
        answer = (
            (not is_probe and self.get_failure())
            or (not is_a_query and self.ipv6.get(name))
            or self.answers.get(name, self.wildcard)
        )
        if isinstance(answer, list):
            answer = answer.pop(0) if is_a_query and len(answer) > 1 else answer[0]
        if answer == SILENCE:
            return
        code = {None: 3, SERVFAIL: 2, REFUSED: 5}.get(answer, 0)
        record = b""
        if code == 0 and is_a_query == ("." in answer):
            packed = ip_address(answer).packed
            record = (
                struct.pack(">HHHIH", 0xC00C, 1 if is_a_query else 28, 1, 0, len(packed)) + packed
            )
        header = struct.pack(">5H", 0x8180 | code, 1, bool(record), 0, 0)
        self.transport.sendto(query[:2] + header + query[12 : offset + 5] + record, sender)
