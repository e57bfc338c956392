"""Parse a network camera's URL, and keep its credentials out of all text."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote

from edge.core.errors import InputError

SCHEMES = ("rtsp", "rtsps", "http", "https")
MAX_URL_LENGTH = 2000
_HOST = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"
_URL = re.compile(rf"(?P<scheme>\w+)://(?:(?P<credentials>.*)@)?(?P<host>{_HOST})(?P<path>[/?#].*)?", re.ASCII)
_STANDARD_AUTHORITY = re.compile(rf"\w+://(?:[^/?#]*@)?{_HOST}[/?#]", re.ASCII)
# pathlib collapses the two slashes of a URL that was passed as a file name.
_URL_IN_TEXT = re.compile(rf"\b({'|'.join(SCHEMES)}):/+(\S*[^\s.,:'\"])", re.IGNORECASE)


@dataclass(frozen=True)
class StreamUrl:
    scheme: str
    host: str  # with the port, if any
    full_url: str = field(repr=False)  # for FFmpeg only

    def __str__(self) -> str:
        """Return the scheme and host only, because many cameras take a password in the path or the query."""
        return f"{self.scheme}://{self.host}"


def is_url(text: str) -> bool:
    return re.match(r"\s*[A-Za-z][\w+]+://", text) is not None


def parse_stream_url(text: str) -> StreamUrl:
    """Parse `text`, and percent-encode its credentials. Raise InputError with a message that does not quote it."""
    text = text.strip()
    match = _URL.fullmatch(text) if len(text) <= MAX_URL_LENGTH and text.isprintable() else None
    authority = _STANDARD_AUTHORITY.match(text)
    if authority and "@" in text[authority.end() :]:
        raise InputError(
            "The URL's host is ambiguous. Write @ as %40 except before the host, and in a password "
            "write / as %2F, ? as %3F and # as %23."
        )
    if match is None or match["scheme"].lower() not in SCHEMES:
        raise InputError(
            f"The URL is not valid. Write it as rtsp://USER:PASSWORD@HOST:PORT/PATH, with one of {', '.join(SCHEMES)}."
        )
    scheme = match["scheme"].lower()
    credentials = re.sub("%(?![0-9A-Fa-f]{2})", "%25", match["credentials"] or "")
    prefix = quote(credentials, safe=":%") + "@" if credentials else ""
    path = quote(match["path"] or "", safe="%/?#:&=+,;!$'()*[]")
    return StreamUrl(scheme, match["host"], f"{scheme}://{prefix}{match['host']}{path}")


def redact_url(text: str) -> str:
    """Return the scheme and host of a URL, or a placeholder if it does not parse."""
    try:
        return str(parse_stream_url(text))
    except InputError:
        return "(not stored)"


def redact_urls_in_text(text: str) -> str:
    """Redact the URLs in a message that may hold credentials: those with a user or a parameter."""
    return _URL_IN_TEXT.sub(
        lambda match: redact_url(f"{match[1]}://{match[2]}") if re.search(r"[@=]|:\d*[^\d/]", match[2]) else match[0],
        text,
    )
