"""Binds a server's port before the line is built, so that a config error leaves no lot behind."""

import errno
import socket

from edge.core.errors import InputError


def create_listener(address: str, port: int, server_name: str, port_options: str, host_key: str) -> socket.socket:
    """Return a listening socket. The last three arguments are for the InputError that a failure raises."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except (OSError, ValueError) as error:
        reasons = {
            errno.EADDRINUSE: f"it is in use. Close what is using it, or choose another with {port_options}",
            errno.EACCES: f"permission denied. Choose a port above 1023 with {port_options}, or use `edge service`",
        }
        reason = reasons.get(getattr(error, "errno", 0), f"this board has no such address. Check {host_key}")
        raise InputError(f"{server_name} cannot listen on port {port} of {address}: {reason}.") from error
