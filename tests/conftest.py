import os
import random
import socket
from functools import partial

import pytest
from hypothesis import settings

import faviconcrawl
from faviconcrawl.core import addresses
from tests.support.commands import Dataset
from tests.support.web import LocalWeb

settings.register_profile(
    "seeded", derandomize=True, max_examples=150, deadline=None, database=None
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Avoid recompiling the package per command.


@pytest.fixture
def web(tmp_path_factory):
    web = LocalWeb(tmp_path_factory.mktemp("web"))
    yield web
    web.close()


@pytest.fixture
def options(web):
    return {"dns_servers": web.names.address, "ca_file": web.ca_file, "local_seeds": True}


@pytest.fixture
def find(options):
    """Return `faviconcrawl.find` bound to the local web. It accepts a Site or a seed."""
    find_icon = partial(faviconcrawl.find, **options)
    return lambda seed, **overrides: find_icon(getattr(seed, "url", seed), **overrides)


@pytest.fixture
def dataset(web, tmp_path):
    return Dataset(web, tmp_path)


@pytest.fixture
def unique_loopback_address():
    """A loopback address on which this test may use ports 80 and 443."""
    address = "127.{}.{}.{}".format(*(random.SystemRandom().randint(2, 250) for _ in range(3)))
    try:
        for port in (80, 443):
            socket.create_server((address, port)).close()
    except OSError:
        pytest.skip("ports 80 and 443 cannot be bound here")
    return address


@pytest.fixture
def public_address(monkeypatch):
    """A loopback address that `get_scope` classifies as public in this process."""
    address, get_scope = "127.0.0.2", addresses.get_scope
    try:
        socket.create_server((address, 0)).close()
    except OSError:
        pytest.skip("loopback has only one address here")
    get_fake_scope = lambda queried: (
        addresses.Scope.PUBLIC if str(queried) == address else get_scope(queried)
    )
    monkeypatch.setattr(addresses, "get_scope", get_fake_scope)
    return address
