"""Options, and the settings digest that decides whether rows may be carried over."""

from faviconcrawl.core.options import Options
from tests.support.digests import compute_digests


def test_plugins_with_the_same_name_have_distinct_digests():
    assert len(set(compute_digests())) == len(compute_digests())


def test_host_patterns_accept_a_wildcard_and_are_lowercased():
    assert Options.parse({"insecure_hosts": "*, *.Lan"}).insecure_hosts == ("*", "*.lan")
