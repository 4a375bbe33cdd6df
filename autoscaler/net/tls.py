import os
import ssl
from pathlib import Path

from attrs import frozen


class TlsError(Exception):
    """A certificate or key file that cannot be used. `key` is the config key that names it."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key}: {cause}")
        self.key = key


@frozen(kw_only=True)
class Tls:
    """A client's TLS settings."""

    ca_cert: str = ""
    ca_path: str = ""
    client_cert: str = ""
    client_key: str = ""
    skip_verify: bool = False

    def names_files(self) -> bool:
        return bool(self.ca_cert or self.ca_path or self.client_cert or self.client_key)

    def load(self) -> ssl.SSLContext:
        """Read the files, which blocks."""
        # Not create_default_context: from Python 3.13 it refuses CAs that Nomad itself accepts.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.skip_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if self.ca_cert:
            _trust(context, "ca_cert", _existing("ca_cert", self.ca_cert))
        elif self.ca_path:
            # OpenSSL's own capath wants files named by hash. Nomad takes any name.
            found = os.walk(self.ca_path)
            paths = sorted(Path(folder, name) for folder, _, names in found for name in names)
            if not paths:
                raise TlsError("ca_path", f"there are no certificates in {self.ca_path}")
            for path in paths:
                _trust(context, "ca_path", _existing("ca_path", str(path)))
        else:
            context.load_default_certs()
        if self.client_cert or self.client_key:
            self._identify(context)
        return context

    def _identify(self, context: ssl.SSLContext) -> None:
        if not (self.client_cert and self.client_key):
            key = "client_cert" if self.client_cert else "client_key"
            raise TlsError(key, "client_cert and client_key must be set together")
        cert = _existing("client_cert", self.client_cert)
        private = _existing("client_key", self.client_key)
        try:
            # With no password given, OpenSSL would wait for one on the terminal.
            context.load_cert_chain(cert, private, password=b"")
        except OSError as error:
            cause = f"{cert} and {private} are not a certificate and its unencrypted key ({error})"
            raise TlsError("client_cert", cause) from None


def _existing(key: str, name: str) -> Path:
    if "-----BEGIN" in name:
        raise TlsError(key, "it takes the path of a file, not the file's contents")
    try:
        if Path(name).is_file():
            return Path(name)
    except OSError as error:
        raise TlsError(key, f"cannot read {name}: {error.strerror}") from None
    raise TlsError(key, f"there is no file {name}")


def _trust(context: ssl.SSLContext, key: str, path: Path) -> None:
    try:
        context.load_verify_locations(cafile=path)
    except OSError as error:
        raise TlsError(key, f"cannot load a PEM certificate from {path} ({error})") from None
