"""The body of an HTTP stream, as a file for FFmpeg.

FFmpeg's own client would not tell when each frame arrived, which is the only time that an MJPEG frame has.
"""

from collections import deque
from http.client import HTTPException, IncompleteRead
from time import monotonic
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from edge.config.stream_url import StreamUrl
from edge.sources.stream_error import FORMAT_REMEDY, StreamError

MAX_RETAINED_READS = 100_000


class HttpBody:
    """A read error ends the body, so that the demuxer flushes its last frame, and is stored in `failure`."""

    def __init__(self, url: StreamUrl, timeout_s: float) -> None:
        parts = urlsplit(url.full_url)
        passwords = request.HTTPPasswordMgrWithDefaultRealm()
        if parts.username is not None:
            passwords.add_password(None, str(url), unquote(parts.username), unquote(parts.password or ""))
        opener = request.build_opener(
            request.ProxyHandler({}),  # a camera is on the local network
            request.HTTPDigestAuthHandler(passwords),
            request.HTTPBasicAuthHandler(passwords),
        )
        try:
            self._response = opener.open(parts._replace(netloc=url.host).geturl(), timeout=timeout_s)
        except (OSError, HTTPException, ValueError) as error:
            raise _describe_error(error) from None
        self.media_type: str = self._response.headers.get_content_type()
        self.failure: StreamError | None = None
        self._byte_count = 0
        self._reads: deque[tuple[int, float]] = deque(maxlen=MAX_RETAINED_READS)  # end offset and time

    def read(self, size: int, /) -> bytes:
        """Return the bytes that have arrived, up to `size`. Block only if there are none."""
        data = b""
        try:
            data = b"" if self.failure else self._response.read1(size)
        except IncompleteRead:
            pass  # an endless chunked response has no final chunk
        except (OSError, HTTPException) as error:
            self.failure = _describe_error(error)
        self._byte_count += len(data)
        self._reads.append((self._byte_count, monotonic()))
        return data

    def get_arrival_time_s(self, offset: int) -> float:
        """Return when the byte at `offset` arrived. Earlier times are discarded."""
        while len(self._reads) > 1 and self._reads[0][0] <= offset:
            self._reads.popleft()
        return self._reads[0][1]

    def close(self) -> None:
        self._response.close()


def _describe_error(error: Exception) -> StreamError:
    """Describe `error` without its text, which may quote the URL."""
    if isinstance(error, HTTPError):
        return StreamError.from_status(error.code)
    cause = error.reason if isinstance(error, URLError) else error
    if message := getattr(cause, "verify_message", None):
        return StreamError(message, "To trust the camera's certificate, set SSL_CERT_FILE to a copy of it.")
    if isinstance(cause, OSError):
        return StreamError(cause.strerror or ("timed out" if isinstance(cause, TimeoutError) else "no response"))
    return StreamError("its response is not understood", FORMAT_REMEDY)
