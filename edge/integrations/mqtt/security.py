"""Loads the broker's credentials and the TLS certificates. No message here quotes a file's content."""

import ssl
from pathlib import Path

from edge.config.mqtt import MqttConfig
from edge.core.errors import InputError

MAX_CREDENTIALS_BYTES = 16_384


def read_credentials(path: Path) -> tuple[str, str | None]:
    """Return the user name and the password, which is None for a broker that takes a token as the user name."""
    remedy = "Put the user name on its first line and the password on its second."
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CREDENTIALS_BYTES + 1)
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read mqtt.credentials_file {path}: {error.strerror}. {remedy}") from error
    except UnicodeError:
        raise InputError(f"mqtt.credentials_file {path} is not text. Save it as UTF-8.") from None
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) not in (1, 2) or len(data) > MAX_CREDENTIALS_BYTES:
        raise InputError(f"mqtt.credentials_file {path} is empty or too long. {remedy}")
    return lines[0], lines[1] if len(lines) == 2 else None


def create_tls_context(config: MqttConfig) -> ssl.SSLContext:
    """Return a context that verifies the broker's certificate and host name."""
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
    except OSError as error:
        raise InputError(f"Cannot load mqtt.ca_file {config.ca_file}: {error.strerror}. Give a PEM file.") from error
    if config.certificate_file:
        try:
            # Without a password argument, OpenSSL would prompt on the terminal for an encrypted key.
            context.load_cert_chain(config.certificate_file, config.key_file, password="")
        except OSError as error:
            raise InputError(
                f"Cannot load mqtt.certificate_file {config.certificate_file} with its key: {error.strerror}. Give "
                "matching PEM files, and a key without a passphrase."
            ) from error
    return context


def load_security_settings(config: MqttConfig) -> tuple[tuple[str, str | None] | None, ssl.SSLContext | None]:
    """Return the credentials and the TLS context. Each is None unless `config` asks for it."""
    credentials = read_credentials(config.credentials_file) if config.credentials_file else None
    return credentials, create_tls_context(config) if config.uses_tls else None
