"""Access control and rate limiting for every panel request."""

import asyncio
import hmac
import socket
from contextlib import suppress
from ipaddress import ip_address
from time import monotonic

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from edge.config.panel import PanelConfig

STOP_PATH = "/api/stop"
REJECTION_DELAY_S = 0.2  # throttles a client that retries in a tight loop
MAX_REQUESTS_PER_S = {"page": 50, "view": 100, "state": 50, "monitoring": 20, "command": 10, "forecast": 20}
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "edge-grader",
}


def create_error_response(status: int, reason: str) -> web.Response:
    return web.json_response({"error": reason}, status=status)


class TokenBucket:
    """A rate limiter whose burst size is one second's tokens."""

    def __init__(self, rate_per_s: float) -> None:
        self._rate_per_s = self._token_count = rate_per_s
        self._refilled_s = monotonic()

    def consume_token(self) -> bool:
        """Consume a token if there is one, and return whether there was."""
        now_s = monotonic()
        refill_count = (now_s - self._refilled_s) * self._rate_per_s
        self._token_count = min(self._token_count + refill_count, self._rate_per_s)
        self._refilled_s = now_s
        if self._token_count < 1:
            return False
        self._token_count -= 1
        return True


class AccessMiddleware:
    def __init__(self, config: PanelConfig) -> None:
        self._tokens = [token.encode() for token in config.read_tokens()]
        self._is_local = config.is_local
        host_names = [] if config.is_local else [socket.gethostname(), f"{socket.gethostname()}.local"]
        self._allowed_names = {name.lower().rstrip(".") for name in ("localhost", *host_names, *config.names)}
        self._buckets = {kind: TokenBucket(rate_per_s) for kind, rate_per_s in MAX_REQUESTS_PER_S.items()}

    @web.middleware
    async def handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        response: web.StreamResponse | None = self._check_request(request)
        if response is None:
            try:
                response = await handler(request)
            except web.HTTPException as error:
                response = create_error_response(error.status, f"{error.reason}.")
        else:
            await asyncio.sleep(REJECTION_DELAY_S)
        response.headers.update(RESPONSE_HEADERS)
        return response

    def _check_request(self, request: web.Request) -> web.Response | None:
        """Return an error response if the request must be rejected, else None."""
        kind = request.match_info.route.name or "page"
        host = request.headers.get("Host", "").lower()
        if not self._is_allowed_host(host):
            return create_error_response(
                403, "This host name is not allowed. Use the panel's IP address, or add the name to panel.names."
            )
        is_cross_site = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and kind != "page"
        if is_cross_site or request.headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
            return create_error_response(403, "Cross-site requests are not allowed. Open the panel's own address.")
        accepted_tokens = self._tokens if kind == "monitoring" else self._tokens[:1]  # the second token is read-only
        if kind != "page" and not _has_token(request, accepted_tokens):
            response = create_error_response(401, "The panel is locked, and needs its token.")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if request.method == "POST" and request.content_type != "application/json":  # an HTML form cannot send it
            return create_error_response(415, "Send a command with `Content-Type: application/json`.")
        if (kind, request.path) != ("command", STOP_PATH) and not self._buckets[kind].consume_token():
            return create_error_response(429, "Too many requests. Close some panel windows, and try again.")
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Check the Host header. DNS rebinding needs an attacker's domain name, so an IP address is safe."""
        with suppress(ValueError):
            name = (URL(f"//{host}").host or "").rstrip(".")
            return name in self._allowed_names or ip_address(name).is_loopback or not self._is_local
        return False


def _has_token(request: web.Request, tokens: list[bytes]) -> bool:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    presented = credentials.strip().encode(errors="replace")
    return not tokens or (scheme.lower() == "bearer" and any(hmac.compare_digest(presented, token) for token in tokens))
