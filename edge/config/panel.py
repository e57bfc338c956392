"""The `panel` section: the listening address and access tokens of the operator panel."""

import re
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from pydantic import Field

from edge.config.fields import ConfigSection, Names
from edge.config.yaml_source import ConfigProblem
from edge.core.errors import InputError

MIN_TOKEN_LENGTH = 16
MAX_TOKEN_LENGTH = 256


class PanelConfig(ConfigSection):
    host: str = "127.0.0.1"
    """The IP address to listen on. Any but a loopback address requires `token_file`."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8321
    """The TCP port."""
    names: Names = ()
    """Host names to accept, such as a proxy's. They require `token_file`. Off loopback, the panel also accepts any IP
    address, the board's host name and `NAME.local`."""
    token_file: Path | None = None
    """A file whose first line is the operator's token, of 16 to 256 ASCII characters. An optional second line is a
    token for `/metrics` and `/health` only. Tokens are not config values, because a config is printed and
    journalled."""

    @property
    def address(self) -> str:
        return "127.0.0.1" if self.host.lower() == "localhost" else self.host

    @property
    def is_local(self) -> bool:
        """Whether only this computer can connect. An entry in `names` implies remote requests, as from a proxy."""
        return ip_address(self.address).is_loopback and not self.names

    def read_tokens(self) -> list[str]:
        """Return the operator's token, then the optional monitoring token for /metrics and /health."""
        if self.token_file is None:
            return []
        remedy = f"Make one with: (umask 077; openssl rand -hex 16 > {self.token_file})"
        try:
            with self.token_file.open(encoding="utf-8-sig", errors="replace") as file:
                tokens = [line.strip() for line in file.read(8 * MAX_TOKEN_LENGTH).splitlines() if line.strip()]
        except OSError as error:
            raise InputError(
                f"Cannot read the panel's token from {self.token_file}: {error.strerror}. {remedy}"
            ) from error
        pattern = f"[!-~]{{{MIN_TOKEN_LENGTH},{MAX_TOKEN_LENGTH}}}"
        if not (tokens and all(re.fullmatch(pattern, token) for token in tokens)):
            raise InputError(
                f"{self.token_file} must hold a token of {MIN_TOKEN_LENGTH} to {MAX_TOKEN_LENGTH} ASCII characters, "
                f"with no spaces. {remedy}"
            )
        if len(tokens) > 2 or len(set(tokens)) < len(tokens):
            raise InputError(
                f"{self.token_file} may hold two different tokens at most: the operator's, then one for monitoring. "
                "Remove the rest."
            )
        return tokens


def find_panel_problems(panel: PanelConfig) -> Iterator[ConfigProblem]:
    """Yield a problem for an invalid host or name, and for remote access without a token."""
    for index, name in enumerate(panel.names):
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            yield ConfigProblem(
                ("panel", "names", index), f"{name!r} is not a host's name. Leave out http:// and the port."
            )
    try:
        if not panel.is_local and panel.token_file is None:
            yield ConfigProblem(
                ("panel", "names" if panel.names else "host"),
                "lets other computers command the line, so it needs a token. Add token_file.",
            )
    except ValueError:
        yield ConfigProblem(
            ("panel", "host"),
            f"{panel.host!r} is not an IP address. Use 127.0.0.1 for this board alone, or 0.0.0.0 for its networks.",
        )
