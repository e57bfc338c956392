"""The `modbus` section: the Modbus TCP server that a PLC polls."""

from collections.abc import Iterator, Mapping
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Annotated, Any

from pydantic import Field

from edge.config.fields import ConfigSection, Names
from edge.config.yaml_source import ConfigProblem, KeyPath


class ModbusConfig(ConfigSection):
    host: str = "127.0.0.1"
    """The IP address to listen on. Whoever can reach it can read every register."""
    port: Annotated[int, Field(ge=0, le=65535)] = 502
    """The TCP port. `--modbus PORT` overrides it."""
    clients: Names = ("127.0.0.0/8", "::1")
    """The IP addresses or networks that may write, which includes every command. Default: this computer only."""
    heartbeat_timeout_ms: Annotated[float, Field(ge=100, le=600_000)] | None = None
    """While the line runs, the PLC must change its heartbeat register this often, or the line faults."""

    @property
    def address(self) -> str:
        return "127.0.0.1" if self.host.lower() == "localhost" else self.host

    def is_write_allowed(self, client_address: str) -> bool:
        address = ip_address(client_address)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return any(address in ip_network(client) for client in self.clients)


def find_modbus_problems(modbus: ModbusConfig | None) -> Iterator[ConfigProblem]:
    if modbus is None:
        return
    try:
        ip_address(modbus.address)
    except ValueError:
        yield ConfigProblem(
            ("modbus", "host"),
            f"{modbus.host!r} is not an IP address. Use this board's address on the PLC's network, or 0.0.0.0.",
        )
    for index, client in enumerate(modbus.clients):
        try:
            message = None if ip_network(client).prefixlen else "lets every computer command the line"
        except ValueError:
            message = "is not an IP address or network"
        if message:
            yield ConfigProblem(
                ("modbus", "clients", index), f"{client!r} {message}. Write it as 192.168.1.10 or 192.168.1.0/28."
            )
    if modbus.heartbeat_timeout_ms and not modbus.clients:
        yield ConfigProblem(("modbus", "clients"), "is empty, so no heartbeat could be written. List the PLC.")


def list_plc_outlets(sections: Mapping[str, Any]) -> list[KeyPath]:
    """Return the keys of the gates and channels without pins, at which a PLC ejects."""
    return [
        *(("gates", index) for index, gate in enumerate(sections.get("gates", ())) if not gate.pins),
        *(("channels", index) for index, channel in enumerate(sections.get("channels", ())) if channel.pin is None),
    ]


def find_plc_outlet_problems(sections: Mapping[str, Any]) -> Iterator[ConfigProblem]:
    """Require a heartbeat for outlets without pins: otherwise, a PLC that fails would let every item pass."""
    if "modbus" in sections and not (sections["modbus"] and sections["modbus"].heartbeat_timeout_ms):
        for key in list_plc_outlets(sections):
            yield ConfigProblem(
                key, "has no output pin. Add its pins or, if a PLC ejects here, set modbus.heartbeat_timeout_ms."
            )
