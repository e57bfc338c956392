"""The Modbus TCP server, on a thread of its own. pymodbus decodes the requests, and `RegisterMap` answers them."""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import SimData, SimDevice
from pymodbus.simulator.simcore import SimCore

from edge.config.modbus import ModbusConfig
from edge.integrations.listener import create_listener
from edge.integrations.modbus.register_map import Client, Coil, HoldingRegister, RegisterMap
from edge.runtime.service import LineService

MAX_CONNECTIONS = 16
MAX_BURST_BYTES = 1024  # of requests that are sent without waiting for a response
REQUEST_COST_S = 0.001  # limits all clients together to 1,000 requests a second, after `MAX_CREDIT_S` of them
MAX_CREDIT_S = 0.05
MIN_REQUEST_BYTES = 12
POLL_INTERVAL_S = 0.1
_READ_COILS, _READ_DISCRETE_INPUTS, _READ_HOLDING, _READ_INPUTS, _READ_WRITE_HOLDING = 1, 2, 3, 4, 23
_WRITE_COIL_CODES = (5, 15)
_WRITE_HOLDING_CODES = (6, 16)


@dataclass
class _Request:
    client: Client
    written_values: Sequence[int] = ()


_request: ContextVar[_Request] = ContextVar("request")  # pymodbus does not pass the connection to its datastore


class _Datastore(SimCore):
    """Answers for every unit identifier."""

    def __init__(self, register_map: RegisterMap) -> None:
        super().__init__(SimDevice(0, [SimData(0)]))
        self._map = register_map

    async def async_getValues(self, device_id: int, func_code: int, address: int, count: int = 1) -> Any:
        request = _request.get()
        values: Sequence[int]
        if func_code in (*_WRITE_COIL_CODES, *_WRITE_HOLDING_CODES):  # the response to a write echoes the request
            return list(request.written_values)
        if func_code == _READ_INPUTS:
            return self._map.read_input_registers(request.client, address, count)
        if func_code == _READ_COILS:
            values = self._map.read_coils()
        elif func_code == _READ_DISCRETE_INPUTS:
            values = self._map.read_discrete_inputs()
        elif func_code in (_READ_HOLDING, _READ_WRITE_HOLDING):
            values = self._map.read_holding_registers()
        else:
            return ExcCodes.ILLEGAL_FUNCTION
        return values[address : address + count] if address + count <= len(values) else ExcCodes.ILLEGAL_ADDRESS

    async def async_setValues(
        self, device_id: int, func_code: int, address: int, values: Sequence[int] | Sequence[bool]
    ) -> ExcCodes | None:
        request = _request.get()
        request.written_values = values
        if func_code in _WRITE_COIL_CODES:
            return await self._map.write_values(request.client, Coil, address, values)
        if func_code in (*_WRITE_HOLDING_CODES, _READ_WRITE_HOLDING):
            return await self._map.write_values(request.client, HoldingRegister, address, values)
        return ExcCodes.ILLEGAL_FUNCTION


class _ConnectionPool:
    """Bounds the number of connections, and the share of the GIL that their requests take."""

    def __init__(self) -> None:
        self.connections: dict[_Connection, None] = {}  # least recently active first
        self._busy_until_s = 0.0

    def mark_active(self, connection: "_Connection") -> None:
        """Evict an idle connection rather than refuse a new one: a PLC that restarts leaves its old one half open."""
        self.connections.pop(connection, None)
        self.connections[connection] = None
        if len(self.connections) > MAX_CONNECTIONS:
            min(self.connections, key=lambda other: other.client.can_write).abort()

    def charge_requests(self, request_count: float) -> float:
        """Return how many seconds the sender must wait before its next request."""
        now_s = time.monotonic()
        self._busy_until_s = max(self._busy_until_s, now_s - MAX_CREDIT_S) + request_count * REQUEST_COST_S
        return self._busy_until_s - now_s


class _Connection(ServerRequestHandler):
    def __init__(self, server: ModbusTcpServer, config: ModbusConfig, pool: _ConnectionPool) -> None:
        super().__init__(server, None, None, None)
        self._config = config
        self._pool = pool
        self._order_lock = asyncio.Lock()  # a request waits for the commands before it

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._stream = cast(asyncio.Transport, transport)
        peer = transport.get_extra_info("peername")  # None if it has already disconnected
        self.client = Client(peer[0], self._config.is_write_allowed(peer[0])) if peer else Client("", False)
        self._pool.mark_active(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.connections.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # A non-zero protocol identifier is another protocol, such as HTTP from a browser, whose body must not be run.
        if any((self.recv_buffer + data)[2:4]) or len(data) > MAX_BURST_BYTES:
            self.abort()
            return
        self._pool.mark_active(self)
        super().data_received(data)
        if (delay_s := self._pool.charge_requests(max(len(data) / MIN_REQUEST_BYTES, 1))) > 0:
            self._stream.pause_reading()
            asyncio.get_running_loop().call_later(delay_s, self._stream.resume_reading)

    def pause_writing(self) -> None:
        """Drop a client that does not read its responses."""
        self.abort()

    def abort(self) -> None:
        self._pool.connections.pop(self, None)
        self._stream.abort()

    async def handle_request(self, pdu: Any, addr: tuple[Any, ...] | None = None) -> None:
        _request.set(_Request(self.client))
        async with self._order_lock:
            await super().handle_request(pdu, addr)

    def server_send(self, pdu: Any, addr: tuple[Any, ...] | None) -> None:
        if not self._stream.is_closing():
            super().server_send(pdu, addr)


class ModbusServer:
    """Binds the port on construction, and serves from `serve_line` until `close`."""

    def __init__(self, config: ModbusConfig) -> None:
        self._config = config
        self._listener = create_listener(
            config.address, config.port, "The Modbus server", "--modbus or modbus.port", "modbus.host"
        )
        self.port: int = self._listener.getsockname()[1]
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def serve_line(self, service: LineService) -> None:
        """Call it before the line runs."""
        serve = self._serve_until_closed(RegisterMap(service, self._config))
        self._thread = threading.Thread(target=asyncio.run, args=(serve,), name="modbus", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join(10 * POLL_INTERVAL_S)
        self._listener.close()

    async def _serve_until_closed(self, register_map: RegisterMap) -> None:
        server = ModbusTcpServer(SimDevice(0, [SimData(0)]))
        server.context = _Datastore(register_map)
        pool = _ConnectionPool()
        with suppress(OSError):  # `close` may have given up waiting for this thread, and closed the listener
            tcp_server = await asyncio.get_running_loop().create_server(
                lambda: _Connection(server, self._config, pool), sock=self._listener.dup()
            )
            while not self._closed.is_set():
                await asyncio.sleep(POLL_INTERVAL_S)
            tcp_server.close()
            for connection in list(pool.connections):
                connection.abort()
