"""Normalization of proxy URLs."""

from hypothesis import given
from hypothesis import strategies as st

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.proxies import normalize_proxy_url


@given(
    st.sampled_from(["", "http://", "socks://", "x://", "http:/"]),
    st.text("ab1.:@/#%[] é", max_size=12),
)
def test_a_proxy_url_is_canonical_or_refused(scheme, rest):
    try:
        url = normalize_proxy_url(scheme + rest, "all_proxy")
    except InputError:
        return
    assert url.startswith(("http://", "socks5h://"))
    assert url.isascii()
    assert normalize_proxy_url(url, "all_proxy") == url
