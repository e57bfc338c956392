"""One connection to the broker. The publisher's thread drives it, so its callbacks need no locks."""

import hashlib
import json
import ssl
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge.config.mqtt import MqttConfig

KEEPALIVE_S = 10  # the broker publishes the will after 1.5 times this
RESPONSE_TIMEOUT_S = 20.0
MAX_IN_FLIGHT = 20
OFFLINE_STATUS = {"online": False}


class BrokerError(Exception):
    """The broker refused the connection or a message, or the connection ended."""


@dataclass(frozen=True)
class ConnectionSettings:
    config: MqttConfig
    topic: str
    credentials: tuple[str, str | None] | None
    tls_context: ssl.SSLContext | None


@dataclass
class _Publication:
    subtopic: str
    sent_s: float
    on_acknowledged: Callable[[], None] | None
    result: ReasonCode | None = None


class Session:
    """Connects on construction. The session is clean, so the broker keeps no command for a line that is offline."""

    def __init__(self, settings: ConnectionSettings) -> None:
        self._topic = settings.topic
        self._config = config = settings.config
        self._is_version_5 = config.version == "5"
        self._in_flight: dict[int, _Publication] = {}  # by packet identifier, in the order sent
        self._max_in_flight = MAX_IN_FLIGHT
        self._refusal: str | None = None
        self._was_accepted = False
        self.command_messages: deque[paho.MQTTMessage] = deque(maxlen=MAX_IN_FLIGHT)
        # A stable identifier ends the previous connection at once, so that its will cannot follow the new status.
        client_id = "edge" + hashlib.sha256(settings.topic.encode()).hexdigest()[:19]
        protocol = paho.MQTTv5 if self._is_version_5 else paho.MQTTv311
        client = paho.Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False)
        self._client = client
        if settings.credentials:
            client.username_pw_set(*settings.credentials)
        if settings.tls_context:
            client.tls_set_context(settings.tls_context)
        client.will_set(f"{self._topic}/status", json.dumps(OFFLINE_STATUS), qos=1, retain=True)
        client.on_connect = self._handle_connect
        client.on_publish = self._handle_publish
        client.on_subscribe = self._handle_subscribe
        client.on_message = lambda _client, _data, message: self.command_messages.append(message)
        try:
            client.connect(config.host, config.broker_port, KEEPALIVE_S)
            while not client.is_connected():  # the keepalive limits this wait
                self.poll_network(0.1)
        except BaseException:
            self.close()
            raise

    @property
    def can_publish(self) -> bool:
        return len(self._in_flight) < self._max_in_flight

    @property
    def is_idle(self) -> bool:
        return not self._in_flight

    def publish_message(
        self, subtopic: str, payload: dict[str, Any], on_acknowledged: Callable[[], None] | None = None
    ) -> None:
        """Publish at QoS 1. `on_acknowledged` runs once the broker has accepted this message and all before it."""
        text = json.dumps(payload, separators=(",", ":"))
        info = self._client.publish(f"{self._topic}/{subtopic}", text, qos=1, retain=subtopic == "status")
        self._in_flight[info.mid] = _Publication(subtopic, time.monotonic(), on_acknowledged)

    def poll_network(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for a packet, and handle it. Raise BrokerError if the session cannot continue."""
        error_code = self._client.loop(timeout_s)
        for packet_id, publication in list(self._in_flight.items()):
            if publication.result is None:
                if time.monotonic() - publication.sent_s > RESPONSE_TIMEOUT_S:
                    raise BrokerError(f"it acknowledged nothing for {RESPONSE_TIMEOUT_S:g} s")
                break
            if publication.result.is_failure:
                raise BrokerError(
                    f"it refused a message on {self._topic}/{publication.subtopic} ({publication.result}). Check its "
                    "access list"
                )
            del self._in_flight[packet_id]
            if publication.on_acknowledged:
                publication.on_acknowledged()
        if self._refusal or error_code:
            hint = "that no other line uses this mqtt.topic" if self._was_accepted else "mqtt.tls and mqtt.version"
            raise BrokerError(self._refusal or f"the connection ended. Check the broker, and {hint}")

    def disconnect(self) -> None:
        """End the session in order, so that the broker discards the will."""
        self._client.disconnect()

    def close(self) -> None:
        """Close the socket. Without `disconnect`, the broker publishes the will."""
        if connection := self._client.socket():
            connection.close()
        # The callbacks form a reference cycle, which would keep paho's wake-up sockets open until a collection.
        self._client.on_connect = self._client.on_publish = self._client.on_subscribe = self._client.on_message = None

    def _handle_connect(
        self, client: paho.Client, _data: Any, _flags: Any, result: ReasonCode, properties: Any
    ) -> None:
        if result.is_failure:
            self._refusal = f"it refused the connection ({result}). Check mqtt.credentials_file and mqtt.version"
            return
        self._was_accepted = True
        self._max_in_flight = min(getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT), MAX_IN_FLIGHT)
        if self._config.commands:
            topic = f"{self._topic}/command/+"
            if self._is_version_5:
                client.subscribe(topic, options=SubscribeOptions(qos=1, retainAsPublished=True))
            else:
                client.subscribe(topic, qos=1)

    def _handle_publish(self, _client: paho.Client, _data: Any, packet_id: int, result: ReasonCode, _: Any) -> None:
        self._in_flight[packet_id].result = result

    def _handle_subscribe(self, _client: paho.Client, _data: Any, _id: int, results: list[ReasonCode], _: Any) -> None:
        if results[0].is_failure:
            self._refusal = f"it refused the subscription to {self._topic}/command/+. Check its access list"
