"""Classification of addresses and host names for the address guard."""

from ipaddress import ip_address, ip_network

import pytest

from faviconcrawl.core import urls
from faviconcrawl.core.addresses import is_address_allowed

PUBLIC = "8.8.8.8 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808 172.32.0.1"
PRIVATE = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 ::1 fd12::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::"
RESTRICTED = "169.254.169.254 fe80::1 0.0.0.0 :: 224.0.0.1 ff02::1 255.255.255.255 fd00:ec2::254 ::ffff:169.254.0.1 ::7f00:1 2001::1"


@pytest.mark.parametrize(
    ("addresses", "for_any_seed", "for_a_local_seed"),
    [(PUBLIC, True, True), (PRIVATE, False, True), (RESTRICTED, False, False)],
)
def test_address_scope_determines_access(addresses, for_any_seed, for_a_local_seed):
    for address in map(ip_address, addresses.split()):
        assert is_address_allowed(address, local=False, allowed=()) is for_any_seed, address
        assert is_address_allowed(address, local=True, allowed=()) is for_a_local_seed, address
        assert is_address_allowed(address, local=False, allowed=[ip_network(address)])


def test_is_local_classifies_host_names():
    local = "localhost nas a.localhost a.test a.lan a.internal a.home.arpa 10.0.0.1 [::1] nas."
    assert all(map(urls.is_local, local.split()))
    assert not any(
        map(urls.is_local, ["example.com", "a.co.uk", "x.github.io", "example.com.", "8.8.8.8"])
    )
