"""A federation's TLS certificate and its sites' secret tokens, and the addresses that need them."""

import datetime
import hashlib
import ipaddress
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from riskcert.data.files import read_text
from riskcert.errors import InputError
from riskcert.theory.record import Record

SERVER_FILE = "server.json"
_DAYS = 365


class ServerCredentials(Record):
    """The server's secret file: its TLS certificate and key, and a hash of each site's token."""

    format_version: Literal[1]
    certificate: str
    key: str
    token_hashes: dict[str, str]

    def admits(self, name: str, token: str) -> bool:
        return secrets.compare_digest(self.token_hashes.get(name, ""), _hashed(token))


class SiteCredentials(Record):
    """A site's secret file: the server's TLS certificate, and its own name and token."""

    format_version: Literal[1]
    certificate: str
    name: str
    token: str


_Kind = TypeVar("_Kind", ServerCredentials, SiteCredentials)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, text: str, *, has_credentials: bool) -> "Address":
        """Parse HOST:PORT. Without credentials, only a loopback address is allowed."""
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
        if match is None or int(match[3]) > 65535:
            raise InputError(f"The address is {text!r}. Give HOST:PORT, such as 127.0.0.1:9092.")
        # Never look this name up, since it could resolve to another machine.
        host = "127.0.0.1" if match[2] == "localhost" else match[1] or match[2]
        if not has_credentials and not ((number := _as_ip(host)) and number.is_loopback):
            raise InputError(
                f"{text} is not a loopback address, so it needs TLS and authenticated sites. Make their "
                "files with `riskcert federate credentials`, and pass --credentials FILE."
            )
        return cls(host, int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_site_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name) is not None


def require_site_name(name: str) -> None:
    if not is_site_name(name):
        raise InputError(
            f"A site is named {name!r}. Use up to 64 letters, digits, dots, dashes or underscores."
        )


def make_credentials(hosts: Sequence[str], sites: Sequence[str]) -> dict[str, Record]:
    """Make the server's and each site's credentials, by file name.

    The sites trust this one certificate, and no authority.
    """
    for name in sites:
        require_site_name(name)
    if len({name.casefold() for name in sites}) < len(sites):
        raise InputError("Two sites have one name. Give each its own.")
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "riskcert federation")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=_DAYS))
        .add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
        .decode()
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    tokens = {name: secrets.token_hex(32) for name in sites}
    hashed = {name: _hashed(token) for name, token in tokens.items()}
    return {
        SERVER_FILE: ServerCredentials(
            format_version=1, certificate=certificate, key=secret.decode(), token_hashes=hashed
        ),
        **{
            f"site-{name}.json": SiteCredentials(
                format_version=1, certificate=certificate, name=name, token=token
            )
            for name, token in tokens.items()
        },
    }


def read_credentials(path: Path, kind: type[_Kind]) -> _Kind:
    """Read a credentials file, and refuse one that is damaged, of the other kind, or expired."""
    wanted = SERVER_FILE if kind is ServerCredentials else "site-NAME.json"
    text = read_text(path)
    try:
        credentials = kind.model_validate_json(text)
        expiry = x509.load_pem_x509_certificate(credentials.certificate.encode()).not_valid_after_utc
        if isinstance(credentials, ServerCredentials):
            serialization.load_pem_private_key(credentials.key.encode(), None)
        elif not (is_site_name(credentials.name) and re.fullmatch("[0-9a-f]+", credentials.token)):
            raise ValueError
    except ValueError:
        raise InputError(
            f"{path} is damaged, or is another kind of file. Give the {wanted} that `riskcert federate "
            "credentials` wrote."
        ) from None
    if expiry < datetime.datetime.now(datetime.UTC):
        raise InputError(f"{path} expired on {expiry:%Y-%m-%d}. Make new credentials.")
    return credentials


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _host_name(host: str) -> x509.GeneralName:
    if (number := _as_ip("127.0.0.1" if host == "localhost" else host)) is not None:
        return x509.IPAddress(number)
    if not re.fullmatch(r"[A-Za-z0-9.-]+", host):
        raise InputError(f"The host is {host!r}. Give the server's name or IP address, with no port.")
    return x509.DNSName(host)
