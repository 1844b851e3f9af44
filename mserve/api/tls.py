"""The certificate of every TLS listener: from a keystore, from PEM files, or self-signed."""

import functools
import logging
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)

from mserve.config.settings import Settings
from mserve.errors import ConfigError

log = logging.getLogger(__name__)


def server_context(settings: Settings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if settings.certificate_file and not settings.keystore:
        try:
            context.load_cert_chain(settings.certificate_file, settings.private_key_file, "")
        except OSError as error:
            raise ConfigError(
                f"Cannot use certificate_file {settings.certificate_file} with private_key_file "
                f"{settings.private_key_file}: {error}. They must be a matching pair of PEM "
                "files, and the key must have no password."
            ) from error
        return context

    with tempfile.NamedTemporaryFile() as file:  # `ssl` reads only from files.
        file.write(_made_pem(settings))
        file.flush()
        context.load_cert_chain(file.name)
    return context


def key_and_chain(settings: Settings) -> bytes:
    """The same certificate as one PEM text, which is how gRPC takes it."""
    if settings.certificate_file and settings.private_key_file and not settings.keystore:
        server_context(settings)  # gRPC would not say what is wrong with them.
        files = (settings.private_key_file, settings.certificate_file)
        return b"\n".join(file.read_bytes() for file in files)
    return _made_pem(settings)


def _made_pem(settings: Settings) -> bytes:
    if settings.keystore:
        return _from_keystore(settings.keystore, settings.keystore_pass)
    return _self_signed()


def _from_keystore(keystore: Path, password: str) -> bytes:
    try:
        key, leaf, chain = pkcs12.load_key_and_certificates(
            keystore.read_bytes(), password.encode()
        )
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot open the keystore {keystore}: {error}. It must be PKCS12; check keystore_pass."
        ) from error
    if key is None or leaf is None:
        raise ConfigError(f"The keystore {keystore} needs a private key and its certificate.")
    return _pem(key, [leaf, *chain])


@functools.cache
def _self_signed() -> bytes:
    log.warning("Using a self-signed certificate. Set certificate_file and private_key_file.")
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(days=365)
    ).add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    return _pem(key, [builder.sign(key, hashes.SHA256())])


def _pem(key: PrivateKeyTypes, certificates: list[x509.Certificate]) -> bytes:
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private + b"".join(each.public_bytes(Encoding.PEM) for each in certificates)
