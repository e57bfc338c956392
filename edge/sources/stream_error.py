"""The error of a live stream, which a reader or a driver turns into an InputError or a MachineFault."""

FORMAT_REMEDY = "Use the URL of the camera's video stream, not of its web page."
_CREDENTIALS_REMEDY = "Check the user name and the password."
_STATUS_REMEDIES = {401: _CREDENTIALS_REMEDY, 403: _CREDENTIALS_REMEDY}


class StreamError(Exception):
    """A stream could not be opened or read. The message has no credentials."""

    def __init__(self, cause: str, remedy: str = "Check its address, cable and power.") -> None:
        super().__init__(cause)
        self.remedy = remedy

    @classmethod
    def from_status(cls, status: int) -> "StreamError":
        """Describe an HTTP or RTSP status code."""
        remedy = _STATUS_REMEDIES.get(status, "Check the URL in the camera's manual, and its limit on viewers.")
        return cls(f"status {status}", remedy)
