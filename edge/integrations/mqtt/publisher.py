"""Publishes a line's status and journal to an MQTT broker, on a thread of its own. A failure never stops the line."""

import logging
import socket
import sqlite3
import ssl
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import closing
from datetime import datetime
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from paho.mqtt.client import MQTTMessage

from edge.config.mqtt import MqttConfig
from edge.config.schema import MovingMachine
from edge.core.errors import InputError
from edge.integrations.mqtt.backlog import Backlog, Cursor, Message, get_cursor_path, read_cursor
from edge.integrations.mqtt.security import load_security_settings
from edge.integrations.mqtt.session import OFFLINE_STATUS, BrokerError, ConnectionSettings, Session
from edge.integrations.panel.api import parse_command, serialise_status
from edge.runtime.service import LineService

POLL_INTERVAL_S = 0.05
JOURNAL_POLL_INTERVAL_S = 0.2
MESSAGE_INTERVAL_S = 0.001  # limits catching up to 1,000 messages a second, so that it leaves vision its CPU
MAX_CREDIT_S = 0.005
STATUS_INTERVAL_S = 1.0
CURSOR_SAVE_INTERVAL_S = 5.0
MIN_RETRY_DELAY_S = 0.5
MAX_RETRY_DELAY_S = 10.0
DRAIN_TIMEOUT_S = 5.0
MAX_COMMAND_BYTES = 4096
MAX_PENDING_RESULTS = 100
_PAGE_ONLY_FIELDS = ("valves", "stages", "sizes", "histogram")
logger = logging.getLogger(__name__)


class MqttPublisher:
    """Reads its files on construction, and publishes from `serve_line` until `close`."""

    def __init__(self, config: MqttConfig, journal_path: Path, *, is_simulated: bool) -> None:
        topic = config.topic or f"edge-grader/{socket.gethostname()}"
        self.topic = f"simulated/{topic}" if is_simulated else topic
        self.broker = f"{config.host}:{config.broker_port}"
        self._settings = ConnectionSettings(config, self.topic, *load_security_settings(config))
        self._stored_cursor = read_cursor(get_cursor_path(journal_path, is_simulated=is_simulated))
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._results: deque[dict[str, Any]] = deque(maxlen=MAX_PENDING_RESULTS)
        self._problem: str | None = None
        self._is_drained = False

    def serve_line(self, service: LineService) -> None:
        self._service = service
        has_items = isinstance(service.config, MovingMachine)
        self._backlog = Backlog(service.line.journal, self._stored_cursor, has_items=has_items)
        self._backlog.save_cursor()  # before any item, so that a run that never reaches the broker is caught up later
        self._thread = threading.Thread(target=self._publish_with_retry, name="mqtt", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Publish the remaining rows for up to `DRAIN_TIMEOUT_S`. Call it once the line has closed."""
        self._drain_deadline_s = time.monotonic() + DRAIN_TIMEOUT_S
        self._closed.set()
        if self._thread:
            self._thread.join(DRAIN_TIMEOUT_S + 1)
            if not self._is_drained:
                logger.warning("MQTT has not published everything. The next run with this journal sends the rest.")

    def _publish_with_retry(self) -> None:
        delay_s = MIN_RETRY_DELAY_S
        while True:
            is_last_attempt = self._closed.is_set()
            started_s = time.monotonic()
            try:
                with closing(Session(self._settings)) as session:
                    try:
                        self._publish_until_closed(session)
                    finally:
                        self._backlog.save_cursor()
                return
            except Exception as error:
                self._report_problem(_describe_error(error))
            if is_last_attempt:
                return
            was_stable = time.monotonic() - started_s > MAX_RETRY_DELAY_S
            delay_s = MIN_RETRY_DELAY_S if was_stable else min(2 * delay_s, MAX_RETRY_DELAY_S)
            self._closed.wait(delay_s)

    def _publish_until_closed(self, session: Session) -> None:
        backlog = self._backlog
        cursor = backlog.cursor  # of the last message read, which is ahead of the acknowledged `backlog.cursor`
        messages: deque[Message] = deque()
        status_due_s = read_due_s = send_due_s = -inf
        connected_s = save_due_s = time.monotonic()
        published_state = None
        while not (self._closed.is_set() and time.monotonic() > self._drain_deadline_s):
            is_closing = self._closed.is_set()
            now_s = time.monotonic()
            if not messages and (now_s >= read_due_s or is_closing):
                messages.extend(backlog.read_messages(cursor))
                cursor = messages[-1].cursor if messages else cursor
                read_due_s = now_s if messages else now_s + JOURNAL_POLL_INTERVAL_S
                if is_closing and not messages and session.is_idle:
                    self._is_drained = True
                    break
            state = self._service.get_state()
            if session.can_publish and (now_s >= status_due_s or state != published_state):
                session.publish_message("status", self._build_status())
                status_due_s, published_state = now_s + STATUS_INTERVAL_S, state
            while session.command_messages:
                self._execute_command(session.command_messages.popleft())
            while self._results and session.can_publish:
                session.publish_message("result", self._results.popleft())
            while messages and session.can_publish and now_s >= send_due_s:
                message = messages.popleft()
                session.publish_message(
                    message.subtopic, message.payload, partial(self._advance_cursor, message.cursor)
                )
                send_due_s = max(send_due_s, now_s - MAX_CREDIT_S) + MESSAGE_INTERVAL_S
            session.poll_network(MAX_CREDIT_S if messages or now_s >= read_due_s else POLL_INTERVAL_S)
            if now_s >= save_due_s:
                backlog.save_cursor()
                save_due_s = now_s + CURSOR_SAVE_INTERVAL_S
            if self._problem and now_s - connected_s > STATUS_INTERVAL_S:  # by now, a refusal would have arrived
                self._report_problem(None)
        if self._is_drained:  # otherwise the will marks the line offline
            session.publish_message("status", self._build_status() | OFFLINE_STATUS)
            while not session.is_idle:
                session.poll_network(POLL_INTERVAL_S)
            session.disconnect()

    def _advance_cursor(self, cursor: Cursor) -> None:
        self._backlog.cursor = cursor

    def _build_status(self) -> dict[str, Any]:
        fields = serialise_status(self._service.get_status())
        return {
            "online": True,
            "time": datetime.now().astimezone().isoformat(timespec="milliseconds"),
            **{name: value for name, value in fields.items() if name not in _PAGE_ONLY_FIELDS},
        }

    def _execute_command(self, message: MQTTMessage) -> None:
        name = message.topic.rpartition("/")[2]

        def queue_result(error: BaseException | None) -> None:
            self._results.append({"command": name, "ok": error is None, "error": error and str(error)})

        def handle_completion(future: Future[None]) -> None:
            queue_result(future.exception())

        try:
            if name not in self._settings.config.commands:
                raise InputError(f"mqtt.commands allows only: {', '.join(self._settings.config.commands)}.")
            if message.retain:
                raise InputError("A retained command would repeat at every connection. Publish it without retain.")
            if len(message.payload) > MAX_COMMAND_BYTES:
                raise InputError(f"A command is at most {MAX_COMMAND_BYTES} bytes of JSON.")
            command, issued_at_s = parse_command(name, b"" if name == "stop" else bytes(message.payload))
        except InputError as error:
            queue_result(error)
        else:
            self._service.submit_command(command, "mqtt", issued_at_s).add_done_callback(handle_completion)

    def _report_problem(self, problem: str | None) -> None:
        """Show `problem` to the operator, or clear it. Only a change is logged."""
        if problem == self._problem:
            return
        line = self._service.line
        warning = problem and f"MQTT cannot publish to {self.broker}: {problem}. Items wait in the journal."
        self._service.set_warning("mqtt", warning)
        if warning:
            line.journal.log_event(line.clock(), "mqtt_offline", message=warning)
            logger.warning("%s", warning)
        else:
            line.journal.log_event(line.clock(), "mqtt_online")
        self._problem = problem


def _describe_error(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was refused ({error.verify_message.rstrip('.')}). Check mqtt.ca_file and mqtt.host"
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return f"the connection failed ({error.strerror}). Check mqtt.tls, mqtt.port and the certificates"
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
        return f"{cause}: {error.filename}" if error.filename else f"{cause}. Check the broker and the network"
    return str(error).rstrip(".") if isinstance(error, BrokerError | InputError | sqlite3.Error) else repr(error)
