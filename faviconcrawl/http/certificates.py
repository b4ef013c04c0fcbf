"""Reading certificates that were fetched from the web, and verifying them."""

import warnings
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname, verify_certificate_ip_address

from faviconcrawl.core import urls
from faviconcrawl.http import trust

_MALFORMED = (
    ValueError,
    TypeError,
    IndexError,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


def parse_certificate(data: bytes) -> x509.Certificate | None:
    """Authorities publish DER, PEM or a PKCS #7 bundle."""
    for load in (
        x509.load_der_x509_certificate,
        x509.load_pem_x509_certificate,
        lambda bundle: pkcs7.load_der_pkcs7_certificates(bundle)[0],
    ):
        with suppress(*_MALFORMED):
            return load(data)
    return None


def matches_host(data: bytes, host: str) -> bool:
    """Return whether the DER certificate `data` names `host`, a DNS name or an IP address."""
    is_address = urls.parse_address(host) is not None
    verify = verify_certificate_ip_address if is_address else verify_certificate_hostname
    with suppress(VerificationError, CertificateError, *_MALFORMED):
        verify(x509.load_der_x509_certificate(data), host.strip("[]"))
        return True
    return False


def get_issuer_url(certificate: x509.Certificate) -> str | None:
    with suppress(*_MALFORMED):
        access = certificate.extensions.get_extension_for_class(x509.AuthorityInformationAccess)
        for item in access.value:
            url = str(item.access_location.value)
            is_issuer = item.access_method == AuthorityInformationAccessOID.CA_ISSUERS
            if is_issuer and url.startswith("http"):
                return url
    return None


def verify_chain(chain: list[x509.Certificate], ca_files: tuple[str, ...]) -> str | None:
    """Return `chain` as PEM if each certificate's issuer is the next one or a trusted root.

    OpenSSL checks the whole path again in the handshake. But it is given these certificates
    beside the roots, and would take one that looks self-signed for a root, so they are vetted.
    """
    with suppress(InvalidSignature, *_MALFORMED):
        if not all(map(_is_intermediate, chain)):
            return None
        for certificate, issuer in pairwise(chain):
            certificate.verify_directly_issued_by(issuer)
        for root in _load_roots(ca_files):
            with suppress(InvalidSignature, *_MALFORMED):
                chain[-1].verify_directly_issued_by(root)
                return "".join(item.public_bytes(Encoding.PEM).decode() for item in chain)
    return None


def _is_intermediate(certificate: x509.Certificate) -> bool:
    subject, issuer = (  # OpenSSL compares names without regard to case and spaces
        sorted("".join(str(part.value).split()).casefold() for part in name)
        for name in (certificate.subject, certificate.issuer)
    )
    constraints = certificate.extensions.get_extension_for_class(x509.BasicConstraints)
    return constraints.value.ca and subject != issuer


@lru_cache(maxsize=8)
def _load_roots(ca_files: tuple[str, ...]) -> list[x509.Certificate]:
    with warnings.catch_warnings(action="ignore"):  # some old roots have a serial number of 0
        return [
            root
            for pem in trust.load_ca_certificates(ca_files)
            if (root := parse_certificate(pem.encode()))
        ]
