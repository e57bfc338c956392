"""The panel's HTTP request handlers. docs/panel.md lists the routes."""

import asyncio
from importlib import resources
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from edge.core.errors import InputError
from edge.integrations.panel import api, metrics
from edge.integrations.panel.access import AccessMiddleware, create_error_response
from edge.integrations.panel.context import PanelContext
from edge.runtime.commands import CommandRejectedError

MAX_BODY_BYTES = 4096
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Routes:
    def __init__(self, context: PanelContext) -> None:
        self._context = context
        page_directory = resources.files("edge.integrations.panel") / "page"
        self._files = {
            file.name: file.read_bytes()
            for file in page_directory.iterdir()
            if PurePath(file.name).suffix in _CONTENT_TYPES
        }

    def create_application(self, access_middleware: AccessMiddleware) -> web.Application:
        """Create the application. A route's name is its access class; only the unnamed route needs no token."""
        application = web.Application(
            middlewares=[access_middleware.handle_request, self._handle_errors], client_max_size=MAX_BODY_BYTES
        )
        application.add_routes(
            [
                web.get("/api/state", self._handle_state, name="state"),
                web.get("/api/view", self._handle_view, name="view"),
                web.post("/api/forecast", self._handle_forecast, name="forecast"),
                web.post("/api/{command}", self._handle_command, name="command"),
                web.get("/{endpoint:metrics|health}", self._handle_monitoring, name="monitoring"),
                web.get("/{file:[a-z.]*}", self._handle_static_file),
            ]
        )
        return application

    @web.middleware
    async def _handle_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except InputError as error:
            return create_error_response(400, str(error))
        except CommandRejectedError as error:
            return create_error_response(409, str(error))
        except web.HTTPException:
            raise
        except Exception as error:
            self._context.log_error(error)
            return create_error_response(
                500, "Internal panel error. The journal records the cause. The line is not affected."
            )

    async def _handle_static_file(self, request: web.Request) -> web.Response:
        name = request.match_info["file"] or "index.html"
        if name not in self._files:
            raise web.HTTPNotFound
        return web.Response(body=self._files[name], content_type=_CONTENT_TYPES[PurePath(name).suffix], charset="utf-8")

    async def _handle_state(self, request: web.Request) -> web.Response:
        self._context.last_poll_s = self._context.line.clock()
        if request.query.get("viewer") == "page":
            self._context.last_page_poll_s = self._context.last_poll_s
        return web.json_response(self._context.get_state_json())

    async def _handle_view(self, request: web.Request) -> web.Response:
        encoding = self._context.encoder.encode_preview(
            request.query.get("plane", "camera"), request.query.get("after")
        )
        # Shielded from cancellation, because other viewers await the same future.
        body = await asyncio.shield(asyncio.wrap_future(encoding)) if encoding else None
        return web.Response(body=body, content_type="application/json") if body else web.Response(status=204)

    async def _handle_forecast(self, request: web.Request) -> web.Response:
        body = api.parse_body(api.ForecastBody, await _read_body(request))
        return web.json_response(await asyncio.wrap_future(self._context.submit_forecast(body)))

    async def _handle_command(self, request: web.Request) -> web.Response:
        name = request.match_info["command"]
        arrived_s = self._context.line.clock()
        body = b"" if name == "stop" else await _read_body(request)  # a stop must not wait for a slow body
        command, as_of_s = api.parse_command(name, body)
        result = self._context.service.submit_command(command, f"panel {request.remote}", min(as_of_s, arrived_s))
        await asyncio.wrap_future(result)
        return await self._handle_state(request)

    async def _handle_monitoring(self, request: web.Request) -> web.Response:
        if request.match_info["endpoint"] == "metrics":
            return web.Response(
                body=metrics.render_metrics(self._context), headers={"Content-Type": metrics.CONTENT_TYPE}
            )
        health = api.serialise_health(self._context.service.get_status())
        return web.json_response(health, status=200 if health["ok"] else 503)


async def _read_body(request: web.Request) -> bytes:
    try:
        return await request.read()
    except (ConnectionError, web.RequestPayloadError):
        raise web.HTTPBadRequest from None
