"""Classifying IP addresses for SSRF protection. No function here opens a connection."""

from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

type Address = IPv4Address | IPv6Address
type Network = IPv4Network | IPv6Network


class Scope(Enum):
    PUBLIC = "public"
    PRIVATE = "private"
    RESTRICTED = "link-local or reserved"


# Listed explicitly, because `is_global` differs between Python releases and accepts multicast. The
# first match applies.
_RANGES = [
    # Cloud metadata services that lie outside the link-local range.
    (Scope.RESTRICTED, "100.100.100.200/32 168.63.129.16/32 fd00:ec2::254/128"),
    (Scope.PRIVATE, "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10"),
    (Scope.PRIVATE, "198.18.0.0/15 ::1/128 fc00::/7"),
    (Scope.RESTRICTED, "0.0.0.0/8 169.254.0.0/16 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24"),
    (Scope.RESTRICTED, "198.51.100.0/24 203.0.113.0/24 224.0.0.0/3"),
    (Scope.RESTRICTED, "2001::/23 2001:db8::/32 3fff::/20"),
    (Scope.PUBLIC, "0.0.0.0/0 2000::/3"),
]
_NETWORKS = [(scope, ip_network(text)) for scope, texts in _RANGES for text in texts.split()]
_NAT64 = IPv6Network("64:ff9b::/96")


def _unwrap_ipv4(address: Address) -> Address:
    """Return the IPv4 address embedded in a NAT64, mapped or 6to4 address, or else `address`."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


@lru_cache(maxsize=4096)
def get_scope(address: Address) -> Scope:
    address = _unwrap_ipv4(address)
    return next((scope for scope, network in _NETWORKS if address in network), Scope.RESTRICTED)


def is_address_allowed(address: Address, *, local: bool, allowed: Iterable[Network]) -> bool:
    """Return whether a visit may connect to `address`. `local` is True for a local seed."""
    scope = get_scope(address)
    if scope is Scope.PUBLIC or (local and scope is Scope.PRIVATE):
        return True
    return any(address in network or _unwrap_ipv4(address) in network for network in allowed)
