"""`sanitize_seed` removes credentials and leaves other URLs unchanged."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faviconcrawl.core.sanitize import sanitize_seed

CREDENTIAL_NAMES = """token access_token AccessToken id-token code oobCode auth_code key api_key APIKEY rlkey
    sig signature X-Amz-Signature session PHPSESSID sid password passwd pwd pass user[password] %74oken
    client_secret auth jwt otp ticket SAMLResponse key2""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", CREDENTIAL_NAMES)
def test_a_credential_drops_the_query_and_the_path_parameters(name):
    for url in ("/a;v=1/b?id=7&{}=S", "/a;{}=S/b?id=7", "/a/b?to=/c%3F{}%3DS"):
        assert sanitize_seed("https://a.test" + url.format(name)) == "https://a.test/a/b"


@pytest.mark.parametrize(
    "suffix",
    [
        "?id=7",
        "?keyword=token",
        "?author=1&design=2",
        "?zipcode=1&country_code=de",
        ";v=2",
        "tom&jerry",
        "@ann",
        "keys/code",
    ],
)
def test_an_ordinary_url_is_unchanged(suffix):
    assert sanitize_seed(f"https://a.test/{suffix}") == f"https://a.test/{suffix}"


@pytest.mark.parametrize(
    "seed",
    [
        "https://a.test/?t=eyJhbGci.SECRET.c2ln",
        "https://a.test/?u=https://ann:SECRET@b.test/",
        "https://ghp_SECRET0123456789abcdef@a.test/",
        "https://ann:#SECRET@a.test/",
        "https://a.test/api&key=SECRET",
        "otpauth://totp/a?secret=SECRET",
        "javascript:post('ann@a.test','SECRET')",
        "data:text/plain,a@SECRET",
    ],
)
def test_credentials_in_other_url_forms_are_removed(seed):
    assert "SECRET" not in sanitize_seed(seed)


@given(
    st.sampled_from(["a.test", "https://a.test", "https://u:p@a.test", "http://[oops"]),
    st.text("ab/;=?&%", max_size=8),
    st.sampled_from(["?token=", "&Key=", ";jsessionid=", "#"]),
    st.text("ab=?&#", max_size=8),
)
def test_credential_is_removed_at_any_position(origin, before, parameter, after):
    assert "SECRET" not in sanitize_seed(f"{origin}/{before}{parameter}SECRET{after}")


@given(
    st.sampled_from(["", "https://", "ftp://"]),
    st.lists(st.sampled_from([*"a.:/@?#;=& ", "key", "a.test"]), max_size=10),
)
def test_sanitize_seed_is_idempotent(scheme, parts):
    sanitized = sanitize_seed(scheme + "".join(parts))
    assert sanitize_seed(sanitized) == sanitized
