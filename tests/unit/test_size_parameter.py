"""Parsing of the service's `size` parameter."""

from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from faviconcrawl.service import endpoints


@given(st.text("0123456789.", max_size=14) | st.text())
def test_any_size_is_in_range_or_rejected(text):
    try:
        assert 1 <= endpoints._parse_size(text) <= 1024
    except HTTPException as error:
        assert error.status_code == 400
