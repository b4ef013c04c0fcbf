"""A certificate authority for local servers."""

import datetime
import ipaddress
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import AuthorityInformationAccessOID

PEM = serialization.Encoding.PEM


class Authority:
    """A root CA, or an intermediate if `parent` is set. `url` is its certificates' AIA issuer URL."""

    def __init__(self, name="test CA", parent=None, url=None):
        self.name, self.key, self.url = name, ec.generate_private_key(ec.SECP256R1()), url
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self.pem = certificate(name, self.key, parent or self, constraints)

    def issue(self, name, *, self_signed=False, days=30):
        """Return a PEM certificate for `name`, followed by its private key."""
        key = ec.generate_private_key(ec.SECP256R1())
        try:
            subject = x509.IPAddress(ipaddress.ip_address(name))
        except ValueError:
            subject = x509.DNSName(name)
        issuer = SimpleNamespace(name="leaf", key=key, url=None) if self_signed else self
        leaf = certificate("leaf", key, issuer, x509.SubjectAlternativeName([subject]), days)
        return leaf + key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def certificate(subject, key, issuer, extension, days=30):
    now = datetime.datetime.now(datetime.UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={issuer.name}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=9))
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(extension, critical=False)
    )
    if issuer.url:
        issuer_access = x509.AccessDescription(
            AuthorityInformationAccessOID.CA_ISSUERS, x509.UniformResourceIdentifier(issuer.url)
        )
        builder = builder.add_extension(
            x509.AuthorityInformationAccess([issuer_access]), critical=False
        )
    return builder.sign(issuer.key, hashes.SHA256()).public_bytes(PEM)
