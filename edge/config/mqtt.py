"""The `mqtt` section: the broker to which a line publishes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from edge.config.fields import ConfigSection, ScalarAsList
from edge.config.yaml_source import ConfigProblem

PLAIN_PORT = 1883
TLS_PORT = 8883
TLS_FILE_KEYS = ("ca_file", "certificate_file", "key_file")
FILE_KEYS = ("credentials_file", *TLS_FILE_KEYS)
CommandName = Literal["start", "stop", "reset", "speed", "recipe", "lot"]


class MqttConfig(ConfigSection):
    host: str
    """The broker's host name or IP address."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The broker's TCP port. Default: 8883 with TLS, otherwise 1883."""
    topic: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The prefix of the line's topics, which no other line may share. Default: `edge-grader/HOSTNAME`."""
    version: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] = "5"
    """The protocol version. Under 3.1.1, a broker acknowledges even the messages that it refuses."""
    credentials_file: Path | None = None
    """A file with the user name on its first line and the password on its second. They are not config values, because
    a config is printed and journalled."""
    tls: bool | None = None
    """Encrypt the connection and verify the broker. Default: on with port 8883, with any of the three files below, or
    with credentials for another computer."""
    ca_file: Path | None = None
    """The PEM certificate of the authority that signed the broker's. Default: the system's authorities."""
    certificate_file: Path | None = None
    """The line's own PEM certificate, for a broker that requires one."""
    key_file: Path | None = None
    """That certificate's private key, without a passphrase. Default: in `certificate_file`."""
    commands: Annotated[tuple[CommandName, ...], ScalarAsList] = ()
    """The [commands](integration.md#commands-over-mqtt) to accept from whoever may publish to the broker."""

    @property
    def uses_tls(self) -> bool:
        if self.tls is not None:
            return self.tls
        exposes_password = self.credentials_file is not None and not _is_loopback(self.host)
        return self.port == TLS_PORT or exposes_password or any(getattr(self, key) for key in TLS_FILE_KEYS)

    @property
    def broker_port(self) -> int:
        return self.port or (TLS_PORT if self.uses_tls else PLAIN_PORT)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def is_valid_host(host: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(host))
    return bool(re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", host, re.ASCII))


def find_mqtt_problems(mqtt: MqttConfig | None) -> Iterator[ConfigProblem]:
    if mqtt is None:
        return
    if not is_valid_host(mqtt.host):  # not quoted, because a URL may contain a password
        yield ConfigProblem(
            ("mqtt", "host"), "is not a host name or IP address. Leave out mqtt://, the port and any credentials."
        )
    if mqtt.topic and (re.search(r"[+#]|^\$|/$", mqtt.topic) or not mqtt.topic.isprintable()):
        yield ConfigProblem(("mqtt", "topic"), "may not contain + or #, start with $ or end with /. Use plant/line-1.")
    if mqtt.key_file and not mqtt.certificate_file:
        yield ConfigProblem(("mqtt", "key_file"), "has no certificate. Add certificate_file.")
    if mqtt.tls is False and any(getattr(mqtt, key) for key in TLS_FILE_KEYS):
        yield ConfigProblem(("mqtt", "tls"), "is off, so the certificates would not be used. Remove it, or them.")
