"""Downloading a user's file from an HTTP(S) URL, in one request."""

import ssl
from datetime import timedelta
from pathlib import Path
from typing import IO

import certifi
from wreq import Proxy, blocking, exceptions, redirect

from faviconcrawl.core.options import Options
from faviconcrawl.core.proxies import EnvironmentProxies

_IDLE_TIMEOUT = timedelta(seconds=60)
_ERROR_MESSAGES = {
    exceptions.ProxyConnectionError: "the proxy did not connect to the server",
    exceptions.ConnectionError: "the connection or the certificate check failed",
    exceptions.TimeoutError: f"no data was received for {_IDLE_TIMEOUT.seconds} s",
}
_WREQ_ERRORS = tuple(getattr(exceptions, name) for name in exceptions.__all__)


def download_file(url: str, target: IO[bytes]) -> None:
    """Write the body to `target`. An OSError omits `url`, which can contain a token."""
    # wreq would read the variables itself, but it bypasses a proxy whose URL it cannot use.
    environment = EnvironmentProxies(Options())
    proxies = [
        create_proxy(proxy_url, exclusion=environment.exclusions)
        for scheme, create_proxy in (("http", Proxy.http), ("https", Proxy.https))
        if (proxy_url := environment.get_url(scheme))
    ]
    try:
        client = blocking.Client(
            proxies=proxies,
            user_agent=Options.user_agent,
            redirect=redirect.Policy.limited(Options.max_redirects),
            connect_timeout=_IDLE_TIMEOUT,
            read_timeout=_IDLE_TIMEOUT,
            tls_verify=Path(ssl.get_default_verify_paths().cafile or certifi.where()),
        )
        response = client.get(url)
        if (status := response.status.as_int()) != 200:
            raise OSError(f"the server answered HTTP {status}")
        with response.stream() as chunks:
            target.writelines(chunk for chunk in chunks if isinstance(chunk, memoryview))
    except _WREQ_ERRORS as error:
        message = _ERROR_MESSAGES.get(type(error), "the response is incomplete or invalid")
        raise OSError(message) from None
