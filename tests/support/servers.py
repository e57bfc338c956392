"""Starts real Mosquitto and Prometheus servers on loopback, for the tests in tests/plant and the benchmarks."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import closing, contextmanager

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from support.panel_server import wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server(command, port, log_path):
    """Yield the process once it listens on `port`."""
    program = shutil.which(command[0], path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, f"{command[0]} is not installed"
    with (
        log_path.open("a") as log,
        subprocess.Popen([program, *map(str, command[1:])], stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, log_path.read_text()
            yield process
        finally:
            process.kill()


def run_mosquitto(directory, port, settings="allow_anonymous true"):
    config_path = directory / "mosquitto.conf"
    config_path.write_text(
        f"user {getpass.getuser()}\nper_listener_settings true\nmax_queued_messages 0\n"
        f"listener {port} 127.0.0.1\n{settings}\n"
    )
    return run_server(["mosquitto", "-c", config_path], port, directory / "mosquitto.log")


class Subscriber:
    """Collects the JSON messages under `topic`."""

    def __init__(self, port, topic):
        self.topic = topic
        self.messages = []
        self.client = paho.Client(CallbackAPIVersion.VERSION2)
        is_subscribed = threading.Event()
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.on_subscribe = lambda *_: is_subscribed.set()
        self.client.connect("127.0.0.1", port)
        self.client.subscribe(f"{topic}/+", qos=1)
        self.client.loop_start()
        assert is_subscribed.wait(30)

    def list_payloads(self, subtopic):
        topic = f"{self.topic}/{subtopic}"
        return [json.loads(message.payload) for message in self.messages.copy() if message.topic == topic]

    def wait_for_payloads(self, subtopic, count=1):
        wait_until(lambda: len(self.list_payloads(subtopic)) >= count)
        return self.list_payloads(subtopic)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


def subscribe_topic(port, topic):
    return closing(Subscriber(port, topic))
