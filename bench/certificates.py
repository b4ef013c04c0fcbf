"""Certificate authority of the simulated web."""

import datetime
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
PrivateKey = ec.EllipticCurvePrivateKey


class CertificateAuthority:
    """A root and an intermediate CA, so that clients verify a chain of typical length."""

    def __init__(self) -> None:
        self._root_key, self._intermediate_key, self._leaf_key = (
            ec.generate_private_key(ec.SECP256R1()) for _ in range(3)
        )
        self._root = self._sign_certificate(
            "simweb root", self._root_key, "simweb root", self._root_key, []
        )
        self._intermediate = self._sign_certificate(
            "simweb ca", self._intermediate_key, "simweb root", self._root_key, []
        )

    def issue_chain(self, hosts: list[str]) -> bytes:
        """Return the PEM certificate chain for `hosts`, followed by its private key."""
        key = self._leaf_key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return (
            self._sign_certificate(
                "leaf", self._leaf_key, "simweb ca", self._intermediate_key, hosts
            )
            + self._intermediate
            + key
        )

    def build_ca_bundle(self) -> bytes:
        """Return certifi's roots plus this root, so that clients load a full-size trust store."""
        return Path(certifi.where()).read_bytes() + self._root

    @staticmethod
    def _sign_certificate(
        subject: str, key: PrivateKey, issuer: str, issuer_key: PrivateKey, hosts: list[str]
    ) -> bytes:
        now, is_ca = datetime.datetime.now(datetime.UTC), not hosts
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={issuer}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=1))
            .not_valid_after(now + datetime.timedelta(days=300))
            .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
            .add_extension(
                x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False),
                critical=True,
            )
            .add_extension(
                x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False
            )
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
                critical=False,
            )
        )
        if hosts:
            builder = builder.add_extension(
                x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False
            )
        return builder.sign(issuer_key, hashes.SHA256()).public_bytes(PEM)
