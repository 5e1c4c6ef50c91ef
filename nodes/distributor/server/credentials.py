"""The cluster's certificate and token: made at the first start, kept from then on."""

import contextlib
import datetime
import hashlib
import os
import re
import secrets
import ssl
from dataclasses import dataclass

from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.protocol.errors import ActorschedError

SECRETS_FILE = "secrets.pem"


@dataclass(frozen=True)
class Credentials:
    context: ssl.SSLContext
    fingerprint: str
    token: str


def provide(folder: str) -> str:
    """Returns the path. If two processes make them at once, those of the first stay."""
    if not os.path.exists(path := os.path.join(folder, SECRETS_FILE)):
        with contextlib.suppress(FileExistsError):
            atomic_files.write(path, _create(), os.link)
    return path


def load(folder: str) -> Credentials:
    path = provide(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0
    try:
        with open(path) as file:
            found = re.match(r"token (\S{32,})\n(.*?-----END CERTIFICATE-----)", file.read(), re.DOTALL)
        if found is None:
            raise ValueError("it has no token or no certificate")
        context.load_cert_chain(path)
        return Credentials(context, hashlib.sha256(ssl.PEM_cert_to_DER_cert(found[2])).hexdigest(), found[1])
    except (OSError, ValueError) as error:
        raise ActorschedError(f"cannot use {path} ({error}); delete it to get a new token") from None


def _create() -> bytes:
    # It loads only here, since only the first start needs it.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "actorsched")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.datetime(2020, 1, 1))  # Peers pin it; the name is for curl and Prometheus.
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("actorsched")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return f"token {secrets.token_urlsafe(32)}\n".encode() + certificate.public_bytes(pem) + private
