"""The panel's web server. A failure in it never stops the line."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address

from aiohttp import web

from edge.config.schema import Machine
from edge.core.detections import Detector
from edge.integrations.listener import create_listener
from edge.integrations.panel.access import AccessMiddleware
from edge.integrations.panel.context import PanelContext
from edge.integrations.panel.routes import Routes
from edge.runtime.service import LineService

MAX_CONNECTIONS = 64
POLL_INTERVAL_S = 0.25
RESTART_DELAY_S = 1.0
RECENT_VIEWER_S = 30.0  # since the last poll; long, because a fatal stall may also have delayed the polls
SHUTDOWN_GRACE_S = 1.2  # two of a page's polls
# aiohttp would log a malformed request, including its token.
_SILENT_LOGGER = logging.Logger("panel", logging.CRITICAL + 1)


class PanelServer:
    """Reads the tokens and binds the port on construction, so that config errors surface before the line is built."""

    def __init__(self, title: str, config: Machine, detector: Detector, port: int | None = None) -> None:
        self._title = title
        self._detector = detector
        self._access_middleware = AccessMiddleware(config.panel)
        self._listener = create_listener(
            config.panel.address,
            config.panel.port if port is None else port,
            "The panel",
            "--port or panel.port",
            "panel.host",
        )
        address = ip_address(config.panel.address)
        host = socket.gethostname() if address.is_unspecified else f"[{address}]" if address.version == 6 else address
        self.url = f"http://{host}:{self._listener.getsockname()[1]}/"

    def close(self) -> None:
        self._listener.close()

    @contextmanager
    def serve_line(self, service: LineService) -> Iterator[PanelContext]:
        """Serve `service` from a background thread. Enter the context before the line runs."""
        line = service.line
        closed = threading.Event()
        line.set_fault_reset_allowed(True)
        with closing(PanelContext(self._title, service, self._detector)) as context:
            # Not at a lower priority: preempted while holding the GIL, it would block the control thread.
            thread = threading.Thread(
                target=self._serve_with_restart, args=(context, closed), name="panel", daemon=True
            )
            thread.start()
            try:
                yield context
            finally:
                # The outputs are off by now. Give an open page time to poll that, and any client the fault.
                last_poll_s = context.last_poll_s if line.fault else context.last_page_poll_s
                if line.stop_event.is_set() and line.clock() - last_poll_s < RECENT_VIEWER_S:
                    time.sleep(SHUTDOWN_GRACE_S)
                closed.set()
                thread.join(4 * POLL_INTERVAL_S)

    def _serve_with_restart(self, context: PanelContext, closed: threading.Event) -> None:
        while not closed.is_set():
            try:
                asyncio.run(self._serve_until_closed(context, closed))
            except Exception as error:
                context.log_error(error)
                closed.wait(RESTART_DELAY_S)

    async def _serve_until_closed(self, context: PanelContext, closed: threading.Event) -> None:
        runner = web.AppRunner(
            Routes(context).create_application(self._access_middleware),
            access_log=None,
            logger=_SILENT_LOGGER,
            auto_decompress=False,
            shutdown_timeout=POLL_INTERVAL_S / 5,
        )
        await runner.setup()
        server = runner.server
        assert server

        def abort_old_connections(*, keep_count: int) -> None:
            for connection in server.connections[::-1][keep_count:]:
                if connection.transport:
                    connection.transport.abort()

        def accept_connection() -> asyncio.Protocol:
            # Abort the oldest: rejecting the newest could reject a stop command.
            abort_old_connections(keep_count=MAX_CONNECTIONS - 1)
            return server()

        tcp_server = await asyncio.get_running_loop().create_server(
            accept_connection, sock=self._listener.dup(), backlog=32
        )
        try:
            while not closed.is_set():
                await asyncio.sleep(POLL_INTERVAL_S)
        finally:
            tcp_server.close()
            abort_old_connections(keep_count=0)
            with suppress(Exception):
                await runner.cleanup()
