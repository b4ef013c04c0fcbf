"""The trusted certificate authorities, and the hosts that settings exempt."""

import os
import re
import ssl
from functools import lru_cache
from pathlib import Path

import certifi

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.errors import InputError
from faviconcrawl.http.errors import FetchError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


def list_ca_files(extra: Path | None) -> tuple[str, ...]:
    """Return certifi's roots and the system's, which may be years old, then SSL_CERT_DIR's.

    SSL_CERT_FILE replaces the first two.
    """
    if configured := os.environ.get("SSL_CERT_FILE"):
        files: list[str | Path | None] = [configured]
    else:
        files = [certifi.where(), ssl.get_default_verify_paths().cafile]
    for directory in filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)):
        files += [file for file in sorted(Path(directory).glob("*")) if _has_certificate(file)]
    return tuple(str(file) for file in (*files, extra) if file)


def _has_certificate(file: Path) -> bool:
    try:
        return _CERTIFICATE.search(file.read_bytes()) is not None
    except OSError:  # a subdirectory, or a dangling link
        return False


@lru_cache(maxsize=8)
def load_ca_certificates(files: tuple[str, ...]) -> tuple[str, ...]:
    """Return the distinct certificates of all the files, each as PEM."""
    certificates: dict[bytes, str] = {}
    for file in files:
        try:
            data = Path(file).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the CA file {file}: {error.strerror}.") from None
        if data.startswith(b"\x30\x82"):  # DER, which Windows exports by default
            data = ssl.DER_cert_to_PEM_cert(data).encode()
        if not (found := _CERTIFICATE.findall(data)):
            raise InputError(f"The CA file {file} holds no certificate.")
        certificates |= {b"".join(pem.split()): pem.decode() + "\n" for pem in found}
    return tuple(certificates.values())


def check_ca_files(extra: Path | None) -> None:
    """Raises InputError for a bad CA file, without loading the HTTP client."""
    load_ca_certificates(list_ca_files(extra))
    try:
        if extra:
            pem = "".join(load_ca_certificates((str(extra),)))
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except ssl.SSLError:
        raise InputError(f"The CA file {extra} holds a damaged certificate.") from None


def is_host_listed(url: str, patterns: tuple[str, ...]) -> bool:
    """A pattern is a host, `host:port`, `*.domain` or `*`."""
    parts = urls.split_url(url)
    return any(
        name.endswith(pattern[1:]) if pattern.startswith("*") else name == pattern
        for pattern in patterns
        for name in (parts.host, parts.authority)
    )


def make_certificate_error(cause: Cause, url: str, reason: str = "") -> FetchError:
    note = "To accept it, list the host in FAVICON_INSECURE_HOSTS."
    if cause is Cause.CERTIFICATE_UNTRUSTED:
        note = "Add its CA with FAVICON_CA_FILE, or list the host in FAVICON_INSECURE_HOSTS."
    return FetchError(cause, url, note=note, reason=reason)
